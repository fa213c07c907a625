"""This module puts back the files of a running daemon that someone has removed from its home."""

import logging
import os
from collections.abc import Awaitable, Callable

from batch_backend.home import Home, Lock, Tenancy, identity
from batch_backend.store.database import Database

log = logging.getLogger(__name__)


class HomeKeeper:
    """The `HomeKeeper` notices that the lock, the socket or the database has gone, and mends that."""

    def __init__(
        self, home: Home, tenancy: Tenancy, database: Database, listen_again: Callable[[], Awaitable[None]]
    ) -> None:
        """The daemon's socket must be bound by now."""
        self._home = home
        self._folder = tenancy.folder
        self._lock = tenancy.lock
        self._database = database
        self._listen_again = listen_again
        self._socket = identity(home.daemon_socket)

    @property
    def has_home(self) -> bool:
        """Return whether the home's path still leads to our folder."""
        return identity(self._home.path) == identity(self._folder)

    @property
    def is_home_deleted(self) -> bool:
        """Return whether the whole folder was deleted, and not just moved."""
        return not self.has_home and not os.fstat(self._lock).st_nlink

    @property
    def _has_lock(self) -> bool:
        return identity(self._home.daemon_lock.path) == identity(self._lock)

    @property
    def _has_socket(self) -> bool:
        return self._socket is not None and identity(self._home.daemon_socket) == self._socket

    @property
    def is_whole(self) -> bool:
        return self._has_lock and self._has_socket and self._database.is_in_place

    async def mend(self) -> None:
        """Put back whatever is missing."""
        if not self._has_lock and (lock := self._home.daemon_lock.acquire()) is not None:
            Lock.sign(lock)
            os.close(self._lock)
            self._lock = lock
            log.warning("%s was removed, and has been made again", self._home.daemon_lock.path)
        if not self._has_socket:
            await self._listen_again()
            self._socket = identity(self._home.daemon_socket)
            log.warning("the daemon's socket was removed, and has been made again")
        self.mend_database()

    def mend_database(self) -> None:
        if self._database.is_in_place:
            return
        kept = self._database.put_back()
        log.warning("%s was removed or replaced, and has been written again", self._home.database)
        if kept:
            log.warning("the file that was in its place is now %s", kept)
