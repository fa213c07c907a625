"""This module finds and reads `config.toml`."""

import os.path
import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from batch_backend.formats.document import Document, Place, decode, paste_fault, read_file, refusal
from batch_backend.formats.validation import validate
from batch_backend.model.settings import Settings

_MAX_LINES_LOCATED = 2000


@dataclass(frozen=True)
class _TomlDocument(Document):
    """This finds a value's line, which tomllib does not tell, as that from which on the file has it."""

    lines: Sequence[str] = ()

    def locate(self, place: Place) -> tuple[str, int | None]:
        path, _ = super().locate(place)
        if not path or len(self.lines) > _MAX_LINES_LOCATED:
            return path, None
        depth = _depth(self.data, place)
        counts = range(len(self.lines) + 1)
        return path, bisect_left(counts, True, key=lambda count: _depth(self._start(count), place) == depth)

    def _start(self, count: int) -> object:
        """Return the data of the first `count` lines, and of those that it takes to end their last value."""
        for end in range(count, len(self.lines)):
            with suppress(ValueError):
                return tomllib.loads("\n".join(self.lines[:end]) + "\n")
        return self.data


def _depth(data: Any, place: Place) -> int:
    """Return how many of the place's keys and indexes can be followed in the data."""
    for depth, part in enumerate(place):
        try:
            data = data[part]
        except (LookupError, TypeError):
            return depth
    return len(place)


def settings_file(home: Path) -> Path | None:
    """Return the settings file in `home`, else the one in the platform's config folder, if either exists."""
    for folder in (home, platformdirs.user_config_path("batch-tui")):
        if os.path.exists(path := folder / "config.toml"):
            return path
    return None


def read_settings(home: Path) -> Settings:
    """Return what the settings file says, or the defaults if there is none."""
    path = settings_file(home)
    return parse_settings(read_file(path), str(path)) if path else Settings()


def parse_settings(data: bytes, source: str) -> Settings:
    """Return the settings in the bytes of a file, which messages call `source`."""
    return validate(Settings, _parse(data, source))


def _parse(data: bytes, source: str) -> Document:
    text = decode(data, source)
    try:
        return _TomlDocument(source, tomllib.loads(text), lines=text.split("\n"))
    except (ValueError, RecursionError) as error:
        fix = 'write each setting once, as name = value, with text in quotes: kill_grace = "30s"'
        raise paste_fault(text, source) or refusal(source, f"not valid TOML: {error}; {fix}") from None
