"""This module checks what can go wrong around batch-tui, and words a remedy for each.

It changes nothing, and never starts the daemon. Every check has a thread and a deadline, so none can hang it.
"""

import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from batch_backend import __version__, processes, service
from batch_backend.client import Client
from batch_backend.engines.local import machine, systemd
from batch_backend.engines.local.launch import containers
from batch_backend.formats.settings import read_settings, settings_file
from batch_backend.home import Home
from batch_backend.model.base import Model
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.settings import Settings
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_size, plural

Status = Literal["ok", "warning", "problem"]

DEADLINE = 10.0
"""All checks together get this many seconds."""
_LOW_DISK = 2**30
_CLUSTER_TOOLS = {
    "slurm": ("squeue", "sbatch", "scancel", "scontrol", "sinfo", "sacct"),
    "htcondor": ("condor_q", "condor_submit", "condor_rm", "condor_hold", "condor_release", "condor_history"),
}


class Check(Model):
    """A `Check` is the result of looking at one thing."""

    name: str
    status: Status
    text: str
    remedy: str = ""


class _Finding(NamedTuple):
    """A `_Finding` is a `Check` without its name."""

    status: Status
    text: str
    remedy: str = ""


def _settings(home: Home) -> Settings:
    """Return the settings, or the defaults if they are wrong, which a check of its own reports."""
    try:
        return read_settings(home.path)
    except BadInput:
        return Settings()


def _failure_of(*command: str) -> str | None:
    """Run a command. Return None if it succeeds, and otherwise the last line of its complaint."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=DEADLINE - 1,
    )
    if not done.returncode:
        return None
    return clip((done.stderr + done.stdout).strip().rpartition("\n")[2], 200) or f"exit {done.returncode}"


def _check_home(home: Home) -> _Finding:
    elsewhere = "Name another with BATCH_TUI_HOME."
    if not os.path.lexists(home.path):
        return _Finding("ok", f"{home.path} will be made by the first job")
    if not home.path.is_dir():
        return _Finding("problem", f"{home.path} is not a folder", elsewhere)
    for path in (home.path, home.database, home.path / "logs"):
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            return _Finding("problem", f"you cannot read and write {path}", "Mend its owner or permissions.")
    if not home.database.exists() and (home.path / "logs").exists():
        return _Finding(
            "problem", f"{home.database} is missing, though there are logs", "Restore it if you can."
        )
    return _Finding("ok", str(home.path))


def _check_settings(home: Home) -> _Finding:
    try:
        read_settings(home.path)
    except BadInput as error:
        return _Finding("problem", str(error), "Mend the file; it is read again by itself.")
    return _Finding("ok", str(settings_file(home.path) or "the defaults"))


def _check_disk(home: Home) -> _Finding:
    free = shutil.disk_usage(next(path for path in (home.path, *home.path.parents) if path.exists())).free
    remedy = "Free some, for instance with `batch-tui prune --max-size 1G`."
    if free < _settings(home).min_free_disk:
        return _Finding("problem", f"{format_size(free)} free, so no task starts", remedy)
    if free < _LOW_DISK:
        return _Finding("warning", f"only {format_size(free)} free", remedy)
    return _Finding("ok", f"{format_size(free)} free")


def _check_daemon(home: Home) -> _Finding:
    with Client(home.path, autostart=False) as client:
        status = client.daemon_status()
    if status.problem:
        return _Finding("problem", status.problem)
    if not status.running:
        if home.database.exists():
            return _Finding(
                "warning", "not running, so queued jobs wait", "`batch-tui daemon start` starts it."
            )
        return _Finding("ok", "not running; the first command starts it")
    text = f"pid {status.pid}, version {status.version}"
    if status.version != __version__:
        remedy = "`batch-tui daemon stop` lets the next command start its own; running tasks go on."
        return _Finding("warning", f"{text}, but this command is {__version__}", remedy)
    return _Finding("ok", text)


def _check_runner(home: Home) -> _Finding:
    owner = home.runner_lock.holder()
    if not owner:
        return _Finding("ok", "not running; the daemon starts it")
    if processes.is_suspended(owner.pid):
        return _Finding(
            "problem", f"a signal has stopped it (pid {owner.pid})", f"Run `kill -CONT {owner.pid}`."
        )
    with Client(home.path, autostart=False) as client:
        status = client.daemon_status()
    if status.runner_problem:
        return _Finding("problem", status.runner_problem)
    if status.runner_is_outdated:
        text = f"pid {owner.pid}, of an older version, which lacks some features"
        return _Finding("warning", text, "It is replaced as soon as no task is running.")
    return _Finding("ok", f"pid {owner.pid}")


def _check_logout(home: Home) -> _Finding:
    owner = home.daemon_lock.holder()
    if warning := systemd.logout_warning(Path(f"/proc/{owner.pid if owner else 'self'}/cgroup")):
        return _Finding("warning", warning)
    return _Finding("ok", "nothing is set to end tasks when you log out")


def _check_boot(home: Home) -> _Finding:
    if service.is_installed(home):
        return _Finding("ok", f"{service.unit_name(home)} starts the daemon")
    text = "no systemd unit starts the daemon, so after a restart the queue may wait for a command"
    return _Finding("warning", text, "Run `batch-tui daemon install`, unless your crontab does it.")


def _check_gpus(home: Home) -> _Finding:
    if (stated := _settings(home).gpus) is not None:
        return _Finding("ok", f"{plural(len(stated), 'GPU')} in the settings")
    if not shutil.which("nvidia-smi"):
        return _Finding("ok", "none, as there is no nvidia-smi")
    if cause := _failure_of("nvidia-smi", "--list-gpus"):
        return _Finding("problem", f"nvidia-smi fails: {cause}", "Mend the driver, or set `gpus`.")
    return _Finding("ok", plural(len(machine.find_gpus()), "GPU"))


def _check_containers(home: Home) -> _Finding:
    settings = _settings(home)
    runtime = containers.runtime(settings, os.environ)
    if runtime is None:
        if named := settings.container_runtime:
            return _Finding("problem", f"{named} is not there", "Mend `container_runtime` in the settings.")
        return _Finding("ok", "neither podman nor docker is installed; only jobs with an image need one")
    if cause := _failure_of(runtime, "info"):
        return _Finding("warning", f"{runtime} fails: {cause}", f"`{runtime} info` must work for you.")
    return _Finding("ok", runtime)


def _check_cluster_tools(home: Home) -> _Finding:
    named = {section.kind or name for name, section in _settings(home).engines.items()}
    found = []
    for kind, tools in _CLUSTER_TOOLS.items():
        missing = [tool for tool in tools if not shutil.which(tool)]
        if not missing:
            found.append(kind)
        elif kind in named or len(missing) < len(tools):
            remedy = "Put them on the PATH, and run `batch-tui daemon stop` so that a new daemon finds them."
            return _Finding(
                "problem" if kind in named else "warning", f"{kind} lacks {', '.join(missing)}", remedy
            )
    return _Finding("ok", f"{' and '.join(found)} on the PATH" if found else "none on the PATH")


_CHECKS: dict[str, Callable[[Home], _Finding]] = {
    "state folder": _check_home,
    "settings": _check_settings,
    "disk": _check_disk,
    "daemon": _check_daemon,
    "runner": _check_runner,
    "logout": _check_logout,
    "boot": _check_boot,
    "GPUs": _check_gpus,
    "containers": _check_containers,
    "cluster tools": _check_cluster_tools,
}


def run_checks(home: Path, seconds: float = DEADLINE) -> list[Check]:
    """Return the result of every check, within about so many seconds."""
    unanswered = _Finding(
        "problem", f"no answer in {seconds:g}s", "A file system or a program that it uses hangs."
    )
    findings = dict.fromkeys(_CHECKS, unanswered)

    def run(name: str) -> None:
        try:
            findings[name] = _CHECKS[name](Home(home))
        except (OSError, BatchError) as error:
            findings[name] = _Finding("problem", str(error))
        except subprocess.TimeoutExpired:
            pass

    threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in _CHECKS]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return [
        Check(name=name, status=finding.status, text=one_line(finding.text), remedy=one_line(finding.remedy))
        for name, finding in findings.items()
    ]
