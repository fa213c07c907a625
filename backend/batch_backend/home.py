"""A home is the folder that holds one daemon's state: its files, locks and sockets.

This module uses only the standard library, as the runner imports it.
"""

import fcntl
import json
import os
import socket
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_MAX_SOCKET_PATH = 100


class Owner(NamedTuple):
    """An `Owner` is the process that holds a lock."""

    host: str
    pid: int


class FileIdentity(NamedTuple):
    """A `FileIdentity` tells a file from another that has taken its name, while the first is open."""

    device: int
    inode: int


def identity(file: str | Path | int) -> FileIdentity | None:
    """Return the identity of the file with this path or descriptor, or None if there is none."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileIdentity(device=status.st_dev, inode=status.st_ino)


class Tenancy(NamedTuple):
    """A `Tenancy` has the two descriptors by which a daemon holds its home."""

    folder: int
    lock: int


def _locked(descriptor: int) -> int | None:
    """Lock the descriptor and return it. If another process has the lock, close it and return None."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


class Lock:
    """A `Lock` is a file lock. The kernel drops it when its last holder dies, however that happens."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire(self) -> int | None:
        """Return the descriptor that holds the lock, or None if another process has it."""
        return _locked(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600))

    def is_held(self) -> bool:
        """Return whether any process holds the lock."""
        if not self.path.exists():
            return False
        descriptor = self.acquire()
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is None

    def holder(self) -> Owner | None:
        """Return who holds the lock, or None if nobody does."""
        return self.owner() if self.is_held() else None

    @staticmethod
    def sign(descriptor: int) -> None:
        """Record this process as the owner. The file is written in place, which works on a full disk too."""
        signature = json.dumps(Owner(socket.gethostname(), os.getpid()))
        os.pwrite(descriptor, signature.ljust(300).encode(), 0)  # the padding covers an earlier signature

    def owner(self) -> Owner | None:
        """Return who signed last. That means something only while the lock is held."""
        try:
            return Owner(*json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None


class Home:
    """A `Home` knows the path of everything in the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.database = self.path / "state.db"
        self.ballast = self.path / "ballast"
        self.journal = self.path / "runner.journal"
        self.claims = self.path / "claims"
        self.job_folders = self.path / "jobs"
        self.diagnostics = self.path / "daemon.log"
        self.last_good_settings = self.path / "config.last-good"
        self.stop_marker = self.path / "daemon.stopped"
        """This file exists after the daemon was stopped on purpose, so that the runner does not revive it."""
        self.daemon_lock = Lock(self.path / "daemon.lock")
        self.runner_lock = Lock(self.path / "runner.lock")

    def create(self) -> None:
        """Create the folder, and make it private: it holds the socket of an API that runs commands."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)

    def occupy(self) -> int | None:
        """Lock the folder itself and return the descriptor, or None if a daemon on this host has done so.

        Unlike the daemon's lock file, this cannot be removed from under it.
        """
        return _locked(os.open(self.path, os.O_RDONLY | os.O_DIRECTORY))

    def logs(self, job: int) -> Path:
        """Return the folder of a job's logs."""
        # Two levels, because a folder slows down, or is refused, past some thousands of subfolders.
        return self.path / "logs" / str(job // 1000) / str(job)

    @property
    def daemon_socket(self) -> str:
        return f"{self._socket_folder}/daemon.sock"

    @property
    def runner_socket(self) -> str:
        return f"{self._socket_folder}/runner.sock"

    @cached_property
    def _socket_folder(self) -> str:
        """Return a short path to the home, as a socket's path is limited to about 100 bytes.

        A deep home is reached through a descriptor.
        """
        if len(bytes(self.path / "daemon.sock")) <= _MAX_SOCKET_PATH:
            return str(self.path)
        return f"/proc/self/fd/{os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)}"


def listen(address: str) -> socket.socket:
    """Bind a private socket. The caller holds the lock that makes a leftover one safe to remove."""
    Path(address).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    os.chmod(address, 0o600)
    listener.listen(1024)
    return listener
