"""This module has the daemon started at boot, by a systemd unit of the user's own.

The unit runs the same short-lived starter as a client does, and kills nothing when it stops. So the daemon
can be replaced, and revived by the runner, as ever, and all of them live outside any login session.
"""

import os
import shlex
import sys
import zlib
from contextlib import suppress
from pathlib import Path

from batch_backend.home import Home
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.text import one_line
from batch_backend.programs import failure_of

_KEPT_VARIABLES = ("PATH", "XDG_CONFIG_HOME", "SLURM_CONF", "CONDOR_CONFIG", "CUDA_VISIBLE_DEVICES")
"""The daemon finds its settings, the clusters' tools and the GPUs by these."""


def unit_name(home: Home) -> str:
    """Return the name of the unit. Each home has its own."""
    return f"batch-tui-{zlib.crc32(bytes(home.path)):08x}.service"


def unit_path(home: Home) -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "systemd", "user", unit_name(home))


def _starter(home: Home) -> list[str]:
    return _checked([sys.executable, "-m", "batch_backend.server", str(home.path)])


def _assignments() -> list[str]:
    return _checked([f"{name}={os.environ[name]}" for name in _KEPT_VARIABLES if name in os.environ])


def _checked(words: list[str]) -> list[str]:
    for word in words:
        if not word.isprintable():
            raise BadInput(f"{one_line(word)} holds a character that a service cannot be given")
    return words


def _unit_word(word: str) -> str:
    """Quote a word for a unit file."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def unit_text(home: Home) -> str:
    """Return the unit file for a home."""
    program, *arguments = _starter(home)
    command = " ".join([_unit_word(program), *(_unit_word(word).replace("$", "$$") for word in arguments)])
    lines = [
        "[Unit]",
        "Description=batch-tui daemon",
        "",
        "[Service]",
        "Type=oneshot",
        "RemainAfterExit=yes",
        f"ExecStart={command}",
        f"ExecReload={command}",
        *(f"Environment={_unit_word(assignment)}" for assignment in _assignments()),
        "KillMode=process",
        "OOMPolicy=continue",
        "TasksMax=infinity",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def crontab_line(home: Home) -> str:
    """Return the line of a crontab that starts the daemon at boot."""
    return "@reboot " + shlex.join(["env", *_assignments(), *_starter(home)]).replace("%", "\\%")


def is_installed(home: Home) -> bool:
    return os.path.exists(unit_path(home))


def install(home: Home) -> list[str]:
    """Install and start the unit, and return notes for the user. Raise `BatchError` if systemd cannot."""
    text = unit_text(home)
    if cause := failure_of("systemctl", "--user", "daemon-reload"):
        raise BatchError(
            f"systemd cannot run a service for you ({cause}). To start the daemon at boot, run "
            f"`crontab -e` and add this line:\n{crontab_line(home)}"
        )
    path = unit_path(home)
    try:
        home.create()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise BatchError(one_line(f"cannot write {error.filename}: {error.strerror}")) from None
    if cause := failure_of("systemctl", "--user", "enable", "--now", path.name):
        path.unlink()
        raise BatchError(f"systemd refused the service: {cause}")
    if cause := failure_of("loginctl", "--no-ask-password", "enable-linger"):
        return [
            f"it runs only while you are logged in, as lingering could not be turned on ({cause}). "
            "Ask an administrator to run `loginctl enable-linger` for your account."
        ]
    return []


def uninstall(home: Home) -> bool:
    """Remove the unit, and return whether there was one. The daemon and its tasks go on."""
    if not is_installed(home):
        return False
    failure_of("systemctl", "--user", "disable", unit_name(home))
    with suppress(FileNotFoundError):
        unit_path(home).unlink()
    failure_of("systemctl", "--user", "daemon-reload")
    return True


def start_if_installed(home: Home) -> None:
    """Have systemd start the daemon, so that it does not belong to the caller's login session."""
    if is_installed(home):
        failure_of("systemctl", "--user", "reload-or-restart", unit_name(home))
