"""This module tells the paths that are on this machine's own disks, which cannot hang as a mount can."""

import os
import re
from collections.abc import Iterable

_LOCAL_TYPES = b"bcachefs btrfs erofs ext2 ext3 ext4 f2fs overlay ramfs rootfs squashfs tmpfs xfs zfs".split()
_ESCAPE = re.compile(rb"\\([0-7]{3})")


def _other_mount_points() -> tuple[bytes, ...]:
    """Return where every other kind of file system is mounted, each with a slash at its end."""
    with open("/proc/self/mounts", "rb") as mounts:
        rows = [line.split(b" ") for line in mounts]
    points = (_ESCAPE.sub(_unescaped, row[1]) for row in rows if row[2] not in _LOCAL_TYPES)
    return tuple(point.rstrip(b"/") + b"/" for point in points)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8)])


def are_local(paths: Iterable[str]) -> bool:
    """Return whether all the paths are known to be local. This follows links, so it may itself hang."""
    try:
        others = _other_mount_points()
    except OSError:
        return False
    spellings = (spell(os.fsencode(path)) for path in paths for spell in (os.path.abspath, os.path.realpath))
    return not any((spelling + b"/").startswith(others) for spelling in spellings)
