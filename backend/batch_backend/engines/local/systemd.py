"""Whether systemd will end the daemon and its tasks when their owner logs out."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_LINGER = "`loginctl enable-linger`"
_OWN_SCOPE = "`batch-tui daemon stop; systemd-run --user --scope batch-tui daemon start`"


def _ask_logind(path: str, interface: str, name: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["busctl", "get-property", _LOGIND[0], path, interface, name]
        return subprocess.run(command, capture_output=True, text=True, timeout=2, check=True).stdout.strip()
    return ""


def warning(membership: Path = Path("/proc/self/cgroup")) -> str | None:
    """A login session's scope is killed if logind is set to; a user's own manager, unless they linger."""
    groups = membership.read_text() if membership.exists() else ""
    if not (place := re.search(r"/user-(\d+)\.slice/(session-|user@)", groups)):
        return None
    uid = place[1]
    if place[2] == "user@":
        if _ask_logind(f"{_LOGIND[1]}/user/_{uid}", f"{_LOGIND[0]}.User", "Linger") == "b false":
            return f"systemd will end running tasks at your last logout. To keep them, run {_LINGER}."
    elif uid != "0" and _ask_logind(*_LOGIND[1:], "KillUserProcesses") == "b true":  # it spares root
        return (
            f"systemd will end running tasks when this login ends. To keep them, run {_LINGER} and, "
            f"while no task runs, {_OWN_SCOPE}."
        )
    return None
