"""This module finds and reads `config.toml`."""

import os.path
import tomllib
from pathlib import Path

import platformdirs

from batch_backend.formats.document import Document, decode, paste_fault, read_file, refusal
from batch_backend.formats.validation import validate
from batch_backend.model.settings import Settings


def read_settings(home: Path) -> Settings:
    """Return the settings in `home`, else those in the platform's config folder, else the defaults."""
    for folder in (home, platformdirs.user_config_path("batch-tui")):
        path = folder / "config.toml"
        if os.path.exists(path):
            return validate(Settings, _parse(read_file(path), str(path)))
    return Settings()


def _parse(data: bytes, source: str) -> Document:
    text = decode(data, source)
    try:
        return Document(source, tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        fix = 'write each setting once, as name = value, with text in quotes: kill_grace = "30s"'
        raise paste_fault(text, source) or refusal(source, f"not valid TOML: {error}; {fix}") from None
