"""This program runs a command with local folders mounted at the paths of its volumes.

Its usage is `mounts.py MOUNTS COMMAND...`, where MOUNTS is a JSON list of [path, folder, read-only].
The mounts exist in a namespace of the command's own, so no privilege is needed and two jobs may have
different folders at one path. It is run as a file, in an isolated interpreter, so it imports nothing of ours.
"""

import ctypes
import json
import os
import signal
import stat
import sys

# Flags of unshare(2) and mount(2).
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_RDONLY = 0x1
_MS_NOSUID = 0x2
_MS_NODEV = 0x4
_MS_NOEXEC = 0x8
_MS_REMOUNT = 0x20
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_LOCKED_FLAGS = _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
"""A user namespace may not drop these when it mounts again."""
_CANNOT_MOUNT = 125


def _call_libc(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    _call_libc("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)


def _make_read_only(path: str) -> None:
    locked = os.statvfs(path).f_flag & _LOCKED_FLAGS
    _mount("", path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked)


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call_libc("unshare", _CLONE_NEWNS)
    except PermissionError:
        _call_libc("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("", "/", _MS_REC | _MS_SLAVE)


def _shadow(folder: str) -> None:
    """Cover the folder with a copy in memory that has the same entries, so that more can be added."""
    below = f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}"
    entries = list(os.scandir(below))
    _mount("tmpfs", folder, 0, b"tmpfs")
    cover = "/.." if folder == "/" else folder  # our root is still what lies under the cover
    os.chmod(cover, 0o755)
    for entry in entries:
        target = f"{cover}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry), target)
            continue
        if entry.is_dir():
            os.mkdir(target)
        else:
            os.mknod(target)
        _mount(entry.path, target, _MS_BIND | _MS_REC)
    if folder == "/":
        os.chroot(cover)


def _is_writable_by_users(folder: str) -> bool:
    """Return whether tasks may write in the folder.

    Such a folder gets a real mount point and is not shadowed, as what a task writes there must not vanish.
    """
    deep_or_shared = folder.count("/") > 1 or os.stat(folder).st_mode & stat.S_IWOTH
    return bool(deep_or_shared) and os.access(folder, os.W_OK)


def _mount_all(mounts: list[tuple[str, str, bool]]) -> None:
    mounts = [mount for mount in mounts if os.path.realpath(mount[0]) != os.path.realpath(mount[1])]
    if not mounts:
        return
    here = os.getcwd()
    _enter_namespace()
    sources = {folder: os.open(folder, os.O_RDONLY) for _, folder, _ in mounts}
    shadowed: list[str] = []
    for path, folder, _ in sorted(mounts):
        path = os.path.realpath(path)
        nearest = path
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if nearest != path and nearest not in shadowed and not _is_writable_by_users(nearest):
            _shadow(nearest)
            shadowed.append(nearest)
        os.makedirs(path, exist_ok=True)
        _mount(f"/proc/self/fd/{sources[folder]}", path, _MS_BIND | _MS_REC)
    for path in shadowed + [path for path, _, read_only in mounts if read_only]:
        _make_read_only(path)
    os.chdir(here)


def main() -> int:
    # Not os.environ, to which the interpreter may have added a locale.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0") if entry]
    environment = {name: value for name, _, value in entries}
    try:
        _mount_all(json.loads(sys.argv[1]))
    except OSError as error:
        print(f"error: the job's volumes cannot be mounted: {error}", file=sys.stderr)
        return _CANNOT_MOUNT
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(sys.argv[2], sys.argv[2:], environment)
    except OSError as error:
        print(f"error: cannot execute {sys.argv[2]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(main())
