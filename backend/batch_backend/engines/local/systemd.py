"""This module finds out whether systemd will end the daemon and its tasks when their owner logs out."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

_LOGIND = "org.freedesktop.login1"
_LOGIND_PATH = "/org/freedesktop/login1"
_LINGER = "`loginctl enable-linger`"
_OWN_SCOPE = "`batch-tui daemon stop; systemd-run --user --scope batch-tui daemon start`"


def _ask_logind(path: str, interface: str, name: str) -> str:
    """Return a property of logind as busctl prints it, or "" if it cannot be read."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["busctl", "get-property", _LOGIND, path, f"{_LOGIND}.{interface}", name]
        return subprocess.run(command, capture_output=True, text=True, timeout=2, check=True).stdout.strip()
    return ""


def logout_warning(membership: Path = Path("/proc/self/cgroup")) -> str | None:
    """Return a warning if logging out would end running tasks.

    systemd kills a login session's scope if logind is set to, and a user's own manager unless they linger.
    """
    groups = membership.read_text() if membership.exists() else ""
    found = re.search(r"/user-(\d+)\.slice/(session-|user@)", groups)
    if not found:
        return None
    uid, unit = found.groups()
    if unit == "user@":
        if _ask_logind(f"{_LOGIND_PATH}/user/_{uid}", "User", "Linger") == "b false":
            return f"systemd will end running tasks at your last logout. To keep them, run {_LINGER}."
    elif (
        uid != "0" and _ask_logind(_LOGIND_PATH, "Manager", "KillUserProcesses") == "b true"
    ):  # it spares root
        return (
            f"systemd will end running tasks when this login ends. To keep them, run {_LINGER} and, "
            f"while no task runs, {_OWN_SCOPE}."
        )
    return None
