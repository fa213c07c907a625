"""This module checks what can go wrong around batch-tui, and words a remedy for each.

It changes nothing, and never starts the daemon. Every check has a thread and a deadline, so none can hang it.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from batch_backend import __version__, processes, service
from batch_backend.client import Client
from batch_backend.engines.local import machine, systemd
from batch_backend.engines.local.launch import containers
from batch_backend.formats.settings import read_settings, settings_file
from batch_backend.home import Home
from batch_backend.model.base import Model
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.settings import Settings
from batch_backend.model.text import one_line
from batch_backend.model.units import format_size, plural
from batch_backend.programs import failure_of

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


def _found(status: Status, text: str, remedy: str = "") -> Check:
    """Return a `Check`, which `run_checks` then names."""
    return Check(name="", status=status, text=one_line(text), remedy=one_line(remedy))


def _settings(home: Home) -> Settings:
    """Return the settings, or the defaults if they are wrong, which a check of its own reports."""
    try:
        return read_settings(home.path)
    except BadInput:
        return Settings()


def _check_home(home: Home) -> Check:
    elsewhere = "Name another with BATCH_TUI_HOME."
    if not os.path.lexists(home.path):
        return _found("ok", f"{home.path} will be made by the first job")
    if not home.path.is_dir():
        return _found("problem", f"{home.path} is not a folder", elsewhere)
    for path in (home.path, home.database, home.path / "logs"):
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            return _found("problem", f"you cannot read and write {path}", "Mend its owner or permissions.")
    if not home.database.exists() and (home.path / "logs").exists():
        return _found(
            "problem", f"{home.database} is missing, though there are logs", "Restore it if you can."
        )
    return _found("ok", str(home.path))


def _check_settings(home: Home) -> Check:
    try:
        read_settings(home.path)
    except BadInput as error:
        return _found("problem", str(error), "Mend the file; it is read again by itself.")
    return _found("ok", str(settings_file(home.path) or "the defaults"))


def _check_disk(home: Home) -> Check:
    free = shutil.disk_usage(next(path for path in (home.path, *home.path.parents) if path.exists())).free
    remedy = "Free some, for instance with `batch-tui prune --max-size 1G`."
    if free < _settings(home).min_free_disk:
        return _found("problem", f"{format_size(free)} free, so no task starts", remedy)
    if free < _LOW_DISK:
        return _found("warning", f"only {format_size(free)} free", remedy)
    return _found("ok", f"{format_size(free)} free")


def _check_daemon(home: Home) -> Check:
    with Client(home.path, autostart=False) as client:
        status = client.daemon_status()
    if status.problem:
        return _found("problem", status.problem)
    if not status.running:
        if home.database.exists():
            return _found(
                "warning", "not running, so queued jobs wait", "`batch-tui daemon start` starts it."
            )
        return _found("ok", "not running; the first command starts it")
    text = f"pid {status.pid}, version {status.version}"
    if status.version != __version__:
        remedy = "`batch-tui daemon stop` lets the next command start its own; running tasks go on."
        return _found("warning", f"{text}, but this command is {__version__}", remedy)
    return _found("ok", text)


def _check_runner(home: Home) -> Check:
    owner = home.runner_lock.holder()
    if not owner:
        return _found("ok", "not running; the daemon starts it")
    if processes.is_suspended(owner.pid):
        return _found(
            "problem", f"a signal has stopped it (pid {owner.pid})", f"Run `kill -CONT {owner.pid}`."
        )
    with Client(home.path, autostart=False) as client:
        status = client.daemon_status()
    if status.runner_problem:
        return _found("problem", status.runner_problem)
    if status.runner_is_outdated:
        text = f"pid {owner.pid}, of an older version, which lacks some features"
        return _found("warning", text, "It is replaced as soon as no task is running.")
    return _found("ok", f"pid {owner.pid}")


def _check_logout(home: Home) -> Check:
    owner = home.daemon_lock.holder()
    if warning := systemd.logout_warning(Path(f"/proc/{owner.pid if owner else 'self'}/cgroup")):
        return _found("warning", warning)
    return _found("ok", "nothing is set to end tasks when you log out")


def _check_boot(home: Home) -> Check:
    if service.is_installed(home):
        return _found("ok", f"{service.unit_name(home)} starts the daemon")
    text = "no systemd unit starts the daemon, so after a restart the queue may wait for a command"
    return _found("warning", text, "Run `batch-tui daemon install`, unless your crontab does it.")


def _check_gpus(home: Home) -> Check:
    if (stated := _settings(home).gpus) is not None:
        return _found("ok", f"{plural(len(stated), 'GPU')} in the settings")
    if not shutil.which("nvidia-smi"):
        return _found("ok", "none, as there is no nvidia-smi")
    if cause := failure_of("nvidia-smi", "--list-gpus", timeout=DEADLINE - 1):
        return _found("problem", f"nvidia-smi fails: {cause}", "Mend the driver, or set `gpus`.")
    return _found("ok", plural(len(machine.find_gpus()), "GPU"))


def _check_containers(home: Home) -> Check:
    settings = _settings(home)
    runtime = containers.runtime(settings, os.environ)
    if runtime is None:
        if named := settings.container_runtime:
            return _found("problem", f"{named} is not there", "Mend `container_runtime` in the settings.")
        return _found("ok", "neither podman nor docker is installed; only jobs with an image need one")
    if cause := failure_of(runtime, "info", timeout=DEADLINE - 1):
        return _found("warning", f"{runtime} fails: {cause}", f"`{runtime} info` must work for you.")
    return _found("ok", runtime)


def _check_cluster_tools(home: Home) -> Check:
    named = {section.kind or name for name, section in _settings(home).engines.items()}
    found = []
    for kind, tools in _CLUSTER_TOOLS.items():
        missing = [tool for tool in tools if not shutil.which(tool)]
        if not missing:
            found.append(kind)
        elif kind in named or len(missing) < len(tools):
            remedy = "Put them on the PATH, and run `batch-tui daemon stop` so that a new daemon finds them."
            return _found(
                "problem" if kind in named else "warning", f"{kind} lacks {', '.join(missing)}", remedy
            )
    return _found("ok", f"{' and '.join(found)} on the PATH" if found else "none on the PATH")


_CHECKS: dict[str, Callable[[Home], Check]] = {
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
    unanswered = _found(
        "problem", f"no answer in {seconds:g}s", "A file system or a program that it uses hangs."
    )
    findings = dict.fromkeys(_CHECKS, unanswered)

    def run(name: str) -> None:
        try:
            findings[name] = _CHECKS[name](Home(home))
        except (OSError, BatchError) as error:
            findings[name] = _found("problem", str(error))

    threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in _CHECKS]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return [check.model_copy(update={"name": name}) for name, check in findings.items()]
