"""This module looks at, and acts on, what lies at a path of `--creates`: a file, or a whole folder."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from batch_backend.model.inputs import INCOMPLETE_SUFFIX

Stamps = dict[str, list[int]]
"""These tell whether anything was written. The key of the path itself is "", and others are relative to it.

There are none if nothing is there.
"""


def real_path(path: str) -> str:
    """Return the one spelling of the path that all its spellings share. A final link is not followed."""
    folder, name = os.path.split(path.rstrip("/"))
    if name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def stamps(path: str) -> Stamps:
    """Return the stamps of the path, and of everything under it."""
    return dict(_stamps_under(path, ""))


def _stamps_under(path: str, key: str) -> Iterator[tuple[str, list[int]]]:
    try:
        status = os.lstat(path)
    except OSError:
        return
    if stat.S_ISDIR(status.st_mode):
        yield key, []  # a folder has changed only if what it holds has
        with suppress(OSError):
            for name in os.listdir(path):
                yield from _stamps_under(os.path.join(path, name), os.path.join(key, name))
    elif stat.S_ISREG(status.st_mode):
        yield key, [status.st_mtime_ns, status.st_size, status.st_ino]
    elif stat.S_ISLNK(status.st_mode):
        with suppress(OSError):
            if stat.S_ISREG((target := os.stat(path)).st_mode):
                status = target  # it may have been written through the link
        yield key, [status.st_mtime_ns, status.st_size, status.st_ino]


def set_aside(path: str, before: Stamps, now: Stamps) -> None:
    """Move what has been written at the path to PATH.incomplete.

    In a folder that was there before, the files that were not written stay where they are.
    """
    written = [key for key, stamp in now.items() if before.get(key) != stamp]
    if not written:
        return
    incomplete = path + INCOMPLETE_SUFFIX
    _remove(incomplete)
    moved: set[str] = set()
    for key in written:  # a folder comes before what it holds
        if not key:
            os.rename(path, incomplete)
            break
        if os.path.dirname(key) not in moved:
            os.makedirs(os.path.dirname(os.path.join(incomplete, key)), exist_ok=True)
            os.rename(os.path.join(path, key), os.path.join(incomplete, key))
        moved.add(key)
    sync(os.path.dirname(path))


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil  # slow to import, and seldom needed

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def sync(path: str) -> None:
    """Make a file, or a folder's list of names, outlast a power cut, as far as its file system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(path: str, umask: int) -> None:
    """Make the folder and its parents, with the mode that a task with this umask would give them."""
    if os.path.isdir(path):
        return
    make_folder(os.path.dirname(path), umask)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
        return
    # All threads share one umask, so the mode is set afterwards. Some file systems have no modes.
    with suppress(OSError):
        os.chmod(path, (0o777 & ~umask) | (os.stat(path).st_mode & stat.S_ISGID))
