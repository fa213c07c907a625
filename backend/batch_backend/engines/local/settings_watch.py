"""This module notices when the settings file has changed, and reads it again."""

import logging
from contextlib import suppress
from pathlib import Path

from batch_backend.formats.settings import read_settings, settings_file
from batch_backend.model.errors import BatchError
from batch_backend.model.settings import Settings
from batch_backend.model.text import one_line

log = logging.getLogger(__name__)


class SettingsWatch:
    """A `SettingsWatch` has the last good settings, and what is wrong with the file since, if anything."""

    def __init__(self, home: Path, settings: Settings) -> None:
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
            self.settings = read_settings(self._home)
            self.error = None
        except BatchError as error:
            self.error = one_line(" ".join(str(error).split("\n")))
            log.warning("the settings stay as they were: %s", self.error)
        return (self.settings, self.error) != before

    def _stamp_of_file(self) -> object:
        with suppress(OSError):
            if path := settings_file(self._home):
                status = path.stat()
                return path, status.st_ino, status.st_size, status.st_ctime_ns
        return None
