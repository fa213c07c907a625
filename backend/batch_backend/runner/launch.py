"""This module starts the process of a step, without the runner ever waiting on a user's file system.

Entering a folder, searching PATH, reading a script and loading a program can each hang. So the runner
forks, and the child does all that, takes on the submitter's limits and niceness, and becomes the program.
A child also reports whether all that it touched was on local disks. If so, and if it had nothing to take on,
its job's next attempts take a shortcut through `posix_spawn`, which is several times quicker.
"""

import json
import os
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

from batch_backend import attributes
from batch_backend.runner import commands, containers, local_paths, processes, submit_file
from batch_backend.runner.loop import Loop
from batch_backend.runner.protocol import MARKER, Plan, Step

_TRUSTED_FOR = 2.0
"""What a child has found is relied on for this long."""
_MAX_REMEMBERED = 1000


class Request(NamedTuple):
    """A request is one step of one attempt, with the variables of its grant and the pipes for its output."""

    plan: Plan
    number: int
    granted: dict[str, str]
    outputs: tuple[int, int]

    @property
    def step(self) -> Step:
        return self.plan["steps"][self.number]

    @property
    def own_variables(self) -> dict[str, str]:
        return self.granted | self.step["variables"]

    @property
    def environment(self) -> dict[str, str]:
        return self.plan["environment"] | self.own_variables

    @property
    def is_plain(self) -> bool:
        """Return whether the step's own program is what runs, and is the same file for every attempt."""
        has_helper = self.plan.get("wrapper") or "launch" in self.plan
        return not has_helper and self.step["kind"] in ("command", "shell", "script")

    @property
    def key(self) -> tuple[object, ...]:
        """Return all that decides which program it runs."""
        search_path = self.own_variables.get("PATH") or self.plan["environment"].get("PATH")
        return self.plan["job"], self.number, self.plan["folder"], search_path, self.step["words"][0]


class Fault(NamedTuple):
    """A fault is why a step's program never ran. It has no exit code if the program is not to blame."""

    exit_code: int | None
    text: str


class _Shortcut(NamedTuple):
    """This is a program on a local disk, with the arguments that stand for a step's first word."""

    program: str
    first_arguments: list[str]
    good_until: float


class Launch:
    """A launch is a step's process, with what it says until it has become the step's program."""

    def __init__(self, loop: Loop, pid: int, reader: int | None, on_news: Callable[[str, Any], None]) -> None:
        self.pid = pid
        self._loop = loop
        self._reader = reader
        self._on_news = on_news
        self._unread = b""
        self.fault: Fault | None = None
        """This is why the program never ran, if it did not. It is final after `conclude`."""
        if reader is not None:
            os.set_blocking(reader, False)
            loop.watch(reader, self._read)

    def conclude(self) -> None:
        """Take in the last that the process said, now that it has ended."""
        self._read()
        self._close()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            while self._reader is not None:
                if not (data := os.read(self._reader, 2**16)):
                    self._close()
                *lines, self._unread = (self._unread + data).split(b"\n")
                for kind, value in map(json.loads, lines):
                    if kind == "fault":
                        self.fault = Fault(*value)
                    else:
                        self._on_news(kind, value)

    def _close(self) -> None:
        if self._reader is not None:
            self._loop.unwatch(self._reader)
            os.close(self._reader)
            self._reader = None
            self._on_news("waits", None)


class Launcher:
    """The launcher starts steps, and remembers for a moment what its children found to be local."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._shortcuts: dict[tuple[object, ...], _Shortcut] = {}
        self._local_until: dict[str, float] = {}
        self._file_limit = processes.FileLimit()
        self._oom_score = processes.OomScore()

    def is_local(self, folder: str) -> bool:
        return time.monotonic() < self._local_until.get(folder, 0)

    def make_room_for(self, attempts: int) -> None:
        if self._file_limit.fit(attempts):
            self._shortcuts.clear()  # they would pass on a limit that their jobs did not have

    def launch(self, request: Request, on_wait: Callable[[str | None], None]) -> Launch:
        """Start the step in a session of its own. `on_wait` is told what it waits for, and at last None."""
        commands.write_files(request.plan, request.number)
        on_news = partial(self._on_news, request, on_wait)
        shortcut = self._shortcuts.get(request.key)
        with self._oom_score:
            if shortcut and time.monotonic() < shortcut.good_until:
                with suppress(OSError, ValueError):  # then a child finds out what is wrong
                    return Launch(self._loop, _spawn(request, shortcut), None, on_news)
            pid, reader = _fork(request)
        return Launch(self._loop, pid, reader, on_news)

    def _on_news(
        self, request: Request, on_wait: Callable[[str | None], None], kind: str, value: Any
    ) -> None:
        if kind == "waits":
            on_wait(value)
            return
        if len(self._shortcuts) > _MAX_REMEMBERED:
            self._shortcuts.clear()
            self._local_until.clear()
        program, first_arguments = value
        good_until = time.monotonic() + _TRUSTED_FOR
        self._shortcuts[request.key] = _Shortcut(program, first_arguments, good_until)
        self._local_until[request.plan["folder"]] = good_until


def _spawn(request: Request, shortcut: _Shortcut) -> int:
    """Take the shortcut. The child inherits a folder, umask and signals that the runner has just for that."""
    plan = request.plan
    ignored = attributes.ignored_signals(plan["attributes"]) if "attributes" in plan else []
    arguments = [*shortcut.first_arguments, *request.step["words"][1:]]
    os.chdir(plan["folder"])
    runner_umask = os.umask(plan["umask"])
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in ignored}
    try:
        return commands.spawn(shortcut.program, arguments, request.environment, request.outputs)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.umask(runner_umask)
        os.chdir("/")  # keep no folder busy


def _fork(request: Request) -> tuple[int, int]:
    """Return the pid of a child that is ready for signals, and the pipe on which it reports."""
    reader, writer = os.pipe()
    try:
        with warnings.catch_warnings(action="ignore"):  # of our threads, whose locks the child never takes
            pid = os.fork()
        if not pid:
            _be_the_child(request, writer)
    except BaseException:
        os.close(reader)
        raise
    finally:
        os.close(writer)
    os.read(reader, 1)  # the space before its first line
    return pid, reader


def _be_the_child(request: Request, pipe: int) -> NoReturn:
    def tell(kind: str, value: object) -> None:
        os.write(pipe, f" {json.dumps([kind, value])}\n".encode())

    try:
        processes.leave_the_runner(request.outputs, keep=pipe)
        _become_the_program(request, tell)
    except commands.CannotExecute as error:
        tell("fault", Fault(error.exit_code, str(error)))
    except BaseException as error:
        tell("fault", Fault(None, f"{request.step['label']} could not be started: {error}"))
    finally:
        os._exit(127)


def _become_the_program(request: Request, tell: Callable[[str, object], None]) -> NoReturn:
    plan = request.plan
    environment = request.environment
    tell("waits", f"its folder {plan['folder']}")
    os.chdir(plan["folder"])
    os.umask(plan["umask"])
    is_script = request.step["kind"] == "script_path"
    tell("waits", f"its script {request.step['words'][0]}" if is_script else "the folders of its PATH")
    arguments = commands.arguments(plan, request.number, environment.get("PATH", os.defpath))
    if container := request.step.get("container"):
        tell("waits", container["runtime"])
        arguments = containers.arguments(container, request.number, arguments, request.own_variables)
        environment = container["environment"] | {MARKER: environment[MARKER]}
    else:
        arguments = [*plan.get("wrapper", ()), *arguments]
    if run := plan.get("launch"):
        arguments = submit_file.starter_command(run, arguments, environment)
        environment = {MARKER: environment[MARKER]}
    search_path = environment.get("PATH", os.defpath)
    tell(
        "waits", f"its program {arguments[0]}" + ("" if "/" in arguments[0] else ", or a folder of its PATH")
    )
    program = commands.find(arguments[0], search_path)
    wanted = plan.get("attributes")
    may_be_shortcut = request.is_plain and not (wanted and attributes.differ(wanted))
    if may_be_shortcut and local_paths.are_local([plan["folder"], *commands.files_loaded_for(program)]):
        tell("shortcut", [program, arguments[: len(arguments) - len(request.step["words"]) + 1]])
    if wanted:
        attributes.adopt(wanted)
    commands.execute(program, arguments, environment)
