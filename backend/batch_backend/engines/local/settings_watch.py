"""This module notices when the settings file has changed, and reads it again."""

import logging
from contextlib import suppress

from batch_backend.formats.document import read_file
from batch_backend.formats.settings import parse_settings, settings_file
from batch_backend.home import Home
from batch_backend.model.errors import BatchError
from batch_backend.model.settings import Settings
from batch_backend.model.text import one_line

log = logging.getLogger(__name__)


def first_settings(home: Home) -> Settings:
    """Return the settings for a new daemon. If the file is wrong, they are the last good ones, if any."""
    try:
        return _read_and_keep(home)
    except BatchError:
        with suppress(BatchError):
            return parse_settings(read_file(home.last_good_settings), home.last_good_settings.name)
        raise


def _read_and_keep(home: Home) -> Settings:
    """Return what the settings file says, and keep a copy of it for a daemon that finds it wrong."""
    path = settings_file(home.path)
    data = read_file(path) if path else b""
    settings = parse_settings(data, str(path)) if path else Settings()
    copy = home.last_good_settings
    with suppress(OSError):  # the disk may be full
        if not copy.exists() or copy.read_bytes() != data:
            fresh = copy.with_suffix(".new")
            fresh.write_bytes(data)
            fresh.replace(copy)
    return settings


class SettingsWatch:
    """A `SettingsWatch` has the last good settings, and what is wrong with the file since, if anything."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self._home = home
        self._stamp: object = "not read yet"
        self.settings = settings
        self.error: str | None = None

    def check(self) -> bool:
        """Read the file if it has been touched. Return whether `settings` or `error` changed."""
        stamp = self._stamp_of_file()
        if stamp == self._stamp:
            return False
        self._stamp = stamp
        before = (self.settings, self.error)
        try:
            self.settings = _read_and_keep(self._home)
            self.error = None
        except BatchError as error:
            self.error = one_line(" ".join(str(error).split("\n")))
            log.warning("the settings stay as they were: %s", self.error)
        return (self.settings, self.error) != before

    def _stamp_of_file(self) -> object:
        with suppress(OSError):
            if path := settings_file(self._home.path):
                status = path.stat()
                return path, status.st_ino, status.st_size, status.st_ctime_ns
        return None
