"""One attempt: its runnables in order, their time limits, and the end of every process they began."""

import os
import signal
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from batch_backend.logs.layout import LogPaths
from batch_backend.model.states import TIME_LIMIT_EXIT
from batch_backend.model.units import format_duration, format_size
from batch_backend.runner import commands, containers, submit_file
from batch_backend.runner.barrier import Barriers
from batch_backend.runner.capture import Capture
from batch_backend.runner.cleanup import CleanupCommand, CleanupQueue
from batch_backend.runner.loop import Callback, Loop, Timer
from batch_backend.runner.processes import Exit, Sessions, signal_group
from batch_backend.runner.protocol import MARKER, ContainerStep, Ending, Grant, Plan, Result

LINGER = 2.0
"""How long processes that a runnable left behind get to finish, such as the `tee` of `> >(tee log)`."""
_POLL = 0.05
_RESUME_SPACING = 0.1
_REMOVAL_PATIENCE = 60.0
_EXPORT_PATIENCE = 3600.0


class Host(Protocol):
    """What an attempt needs from the runner."""

    loop: Loop
    sessions: Sessions

    def spawned(self, attempt: "RunningAttempt", pid: int) -> None: ...
    def resumed(self, attempt: "RunningAttempt") -> None: ...
    def note(self, attempt: "RunningAttempt", level: str, text: str) -> None: ...
    def ended(self, attempt: "RunningAttempt", result: Result) -> None: ...


class _Verdict(NamedTuple):
    outcome: Ending
    exit_code: int | None = None
    signal: int | None = None
    detail: str | None = None


@dataclass
class _Leader:
    step: int
    began: float
    timer: Timer | None = None
    timed_out: bool = False
    dismissed: bool = False
    """We ended it, so how it exits says nothing about the task."""


class RunningAttempt:
    def __init__(self, host: Host, plan: Plan, grant: Grant, barriers: Barriers | None) -> None:
        self.id = grant["id"]
        self.plan, self.grant, self.barriers = plan, grant, barriers
        self.sessions: list[int] = []
        self._host = host
        self._began = time.monotonic()
        self._next_step = 0
        self._leaders: dict[int, _Leader] = {}
        self._groups: dict[int, int] = {}
        """The session of each process group that may still have members."""
        self._timers: list[Timer] = []
        self._verdict: _Verdict | None = None
        """The first thing that went wrong. A stop overrules it."""
        self._last_status: int | None = None
        self._winding_down = self._polling = self._over = False
        self._cpu_seconds = self._peak_memory_mib = 0.0
        paths = LogPaths.of(plan["logs"], grant["task"], grant["attempt"])
        self._capture = Capture(host.loop, paths, plan["log_cap"])
        self._chores = CleanupQueue(host.loop, self._capture.writers, self._chore_spawned, self._chore_failed)
        self._container: ContainerStep | None = None
        """Set while any container may be left."""
        self._to_export: list[str] = []

    def begin(self) -> None:
        if limit := self.plan["timeout"]:
            detail = f"ran over its time limit of {format_duration(limit)}"
            self._later(limit, partial(self._halt, _Verdict("FAILED", TIME_LIMIT_EXIT, None, detail)))
        self._advance()

    def stop(self, outcome: Ending, detail: str | None = None) -> None:
        self._halt(_Verdict(outcome, detail=detail))

    def reaped(self, child: Exit) -> None:
        """Take the exit of a runnable, or of an orphan that one left."""
        if child.pid == self._chores.pid:
            return self._chores.reaped(child.status)
        self._cpu_seconds += child.cpu_seconds
        self._peak_memory_mib = max(self._peak_memory_mib, child.peak_memory_mib)
        leader = self._leaders.pop(child.pid, None)
        self._forget_empty_groups()
        if leader:
            if leader.timer:
                leader.timer.cancel()
            self._last_status = child.status
            if not leader.dismissed:
                self._conclude(leader, child.status)
        return self._finish_if_empty()

    def leads(self, pid: int) -> bool:
        return pid in self._leaders or pid == self._chores.pid

    # Running the steps

    def _advance(self) -> None:
        steps = self.plan["steps"]
        while self._next_step < len(steps) and not self._winding_down:
            number, step = self._next_step, steps[self._next_step]
            self._next_step += 1
            if self._verdict and (step["kind"] == "barrier" or not step["always_run"]):
                continue
            if step["kind"] == "barrier":
                assert self.barriers
                self._host.note(self, "info", f"waiting for the other tasks at {step['label']}")
                return self.barriers.arrive(self.grant["task"], partial(self._on_barrier, step["label"]))
            if self._launch(number) and not step["background"]:
                return None
        return self._wind_down()

    def _on_barrier(self, label: str, missing: int | None) -> None:
        if missing is not None:
            self._fail(_Verdict("FAILED", 1, None, f"task {missing} ended before it reached {label}"))
        self._later(0, self._advance)

    def _launch(self, number: int) -> bool:
        plan, step = self.plan, self.plan["steps"][number]
        environment = plan["environment"] | self.grant["variables"] | step["variables"]
        try:
            os.chdir(plan["folder"])
            argv = commands.arguments(plan, number, self.grant["item"], environment.get("PATH", os.defpath))
            for path, text in plan.get("files", {}).items():
                os.chmod(commands.saved(path, text), 0o644)  # a container may run as any user
            if "export" in plan:
                self._to_export.append(f"{number}={self._capture.catch_up()}")
            if container := step.get("container"):
                granted = self.grant["variables"] | step["variables"]
                argv = containers.arguments(container, number, argv, granted)
                environment, self._container = container["environment"] | {MARKER: granted[MARKER]}, container
            else:
                argv = [*plan.get("wrapper", ()), *argv]
            if launch := plan.get("launch"):
                argv, environment = (
                    submit_file.command(launch, argv, environment),
                    {MARKER: environment[MARKER]},
                )
            ours = os.umask(plan["umask"])
            try:
                pid = commands.spawn(argv, environment, self._capture.writers)
            finally:
                os.umask(ours)
        except commands.CannotExecute as error:
            self._step_failed(number, _Verdict("FAILED", error.exit_code, None, str(error)))
            return False
        except (OSError, ValueError) as error:
            self._halt(_Verdict("HELD", detail=f"{step['label']} could not be started: {error}"))
            return False
        leader = self._leaders[pid] = _Leader(number, time.monotonic())
        if step["timeout"]:
            leader.timer = self._later(step["timeout"], partial(self._on_step_timeout, pid))
        self._groups[pid] = pid
        self.sessions.append(pid)
        self._host.spawned(self, pid)
        return True

    def _conclude(self, leader: _Leader, status: int) -> None:
        """If a container's client was killed, the container goes on; the next step must not meet it."""
        if (container := self.plan["steps"][leader.step].get("container")) and (
            status < 0 or leader.timed_out
        ):
            self._remove(container, leader.step, partial(self._judge_if_wanted, leader, status))
        else:
            self._judge(leader, status)

    def _judge_if_wanted(self, leader: _Leader, status: int) -> None:
        if not self._winding_down:
            self._judge(leader, status)
        self._finish_if_empty()

    def _judge(self, leader: _Leader, status: int) -> None:
        step = self.plan["steps"][leader.step]
        if "launch" in self.plan and (held := submit_file.hold_reason(self.plan["launch"])):
            self._halt(_Verdict("HELD", held[0], None, held[1]))
        elif leader.timed_out:
            detail = f"{step['label']} ran over its time limit of {format_duration(step['timeout'] or 0)}"
            self._step_failed(leader.step, _Verdict("FAILED", TIME_LIMIT_EXIT, None, detail))
        elif status == self.plan["checkpoint_exit"]:
            pause = leader.began + _RESUME_SPACING - time.monotonic()
            self._later(pause, partial(self._resume, leader.step))
            return
        elif status:
            self._step_failed(leader.step, _Verdict("FAILED", *_code_and_signal(status)))
        if not step["background"]:
            self._advance()

    def _resume(self, number: int) -> None:
        if not self._winding_down:
            self._host.resumed(self)
            if not self._launch(number) and not self.plan["steps"][number]["background"]:
                self._advance()

    def _step_failed(self, number: int, verdict: _Verdict) -> None:
        step = self.plan["steps"][number]
        what = verdict.detail or f"{step['label']} exited with {verdict.exit_code}"
        if step["ignore_exit_status"]:
            self._host.note(self, "warning", f"{what}, which is ignored")
            return
        if len(self.plan["steps"]) > 1:
            self._host.note(self, "error", what)
        self._fail(verdict)

    def _fail(self, verdict: _Verdict) -> None:
        self._verdict = self._verdict or verdict

    def _on_step_timeout(self, pid: int) -> None:
        self._leaders[pid].timed_out = True
        self._terminate([pid])

    # Ending

    def _halt(self, verdict: _Verdict) -> None:
        """Run no more steps and end what is running. If the steps were already over, their result stands."""
        if self._over:
            return
        if not self._winding_down:
            self._verdict = (self._verdict or verdict) if verdict.outcome == "FAILED" else verdict
        self._winding_down = True
        for leader in self._leaders.values():
            leader.dismissed = True
        self._terminate(self.sessions[:])
        self._finish_if_empty()

    def _wind_down(self) -> None:
        if self._winding_down:
            return
        self._winding_down = True
        for leader in self._leaders.values():
            leader.dismissed = True
        self._terminate(list(self._leaders))
        self._finish_if_empty()
        if not self._over:
            self._later(LINGER, self._end_leftovers)

    def _end_leftovers(self) -> None:
        self._forget_empty_groups()
        if self._groups and not self._leaders and not (self._verdict and self._verdict.outcome != "FAILED"):
            self._host.note(self, "warning", "stopping the processes that it left running")
        self._terminate(self.sessions[:])

    def _terminate(self, sessions: list[int]) -> None:
        if sessions and self._signal(sessions, signal.SIGTERM):
            self._later(self.plan["kill_grace"], partial(self._kill, sessions))

    def _kill(self, sessions: list[int]) -> None:
        if self._signal(sessions, signal.SIGKILL):
            grace = format_duration(self.plan["kill_grace"])
            self._host.note(self, "warning", f"still running {grace} after TERM, so it was sent KILL")

    def _signal(self, sessions: list[int], number: int) -> bool:
        # Only a session with a live group is searched: the number of a dead one may be in new use.
        self._forget_empty_groups()
        for session in set(self._groups.values()).intersection(sessions):
            self._groups |= dict.fromkeys(self._host.sessions.groups_in(session), session)
        reached = [signal_group(group, number) for group, of in self._groups.items() if of in sessions]
        return any(reached)

    def _forget_empty_groups(self) -> None:
        self._groups = {group: of for group, of in self._groups.items() if signal_group(group, 0)}

    def _finish_if_empty(self) -> None:
        if not self._winding_down or self._over:
            return
        if not self._leaders and not self._groups:
            self._tidy_up()
        elif not self._polling:
            self._polling = True
            self._later(_POLL, self._poll)

    def _poll(self) -> None:
        self._polling = False
        self._forget_empty_groups()
        self._finish_if_empty()

    def _tidy_up(self) -> None:
        if self._chores.busy:
            return
        if container := self._container:
            self._container = None
            self._remove(container, None, self._finish_if_empty)
        elif steps := self._to_export:
            self._to_export = []
            self._capture.catch_up()
            task, attempt = self.grant["task"], self.grant["attempt"]
            which = [LogPaths.of(self.plan["logs"], task, attempt).stem, str(task), str(attempt)]
            arguments = [*self.plan["export"], *which, *steps]
            chore = CleanupCommand(
                "copy the output to logsPath", arguments, dict(os.environ), _EXPORT_PATIENCE
            )
            self._chores.add(chore, self._finish_if_empty)
        else:
            self._finish()

    def _remove(self, container: ContainerStep, step: int | None, then: Callback) -> None:
        label = containers.label(self.grant["variables"][MARKER], step)
        arguments = containers.removal(container["runtime"], [label])
        what = f"make sure that no container with the label {label} is left"
        self._chores.add(CleanupCommand(what, arguments, container["environment"], _REMOVAL_PATIENCE), then)

    def _chore_spawned(self, pid: int) -> None:
        self.sessions.append(pid)
        self._host.spawned(self, pid)

    def _chore_failed(self, text: str) -> None:
        self._host.note(self, "warning", text)

    def _finish(self) -> None:
        self._over = True
        for timer in self._timers:
            timer.cancel()
        self._capture.close()
        if capped := self._capture.capped:
            self._host.note(self, "warning", f"over the log cap: {format_size(capped)} cut from the middle")
        if lost := self._capture.lost:
            self._host.note(self, "error", f"the disk was full: {format_size(lost)} of output is missing")
        verdict = self._verdict or _Verdict("SUCCEEDED", 0)
        if verdict.outcome == "CANCELLED" and self._last_status is not None:
            verdict = _Verdict("CANCELLED", *_code_and_signal(self._last_status))
        result = Result(
            outcome=verdict.outcome,
            exit_code=verdict.exit_code,
            signal=verdict.signal,
            detail=verdict.detail,
            seconds=round(time.monotonic() - self._began, 4),
            cpu_seconds=round(self._cpu_seconds, 4),
            peak_memory_mib=round(self._peak_memory_mib, 1),
            log_bytes=self._capture.stored,
        )
        self._host.ended(self, result)

    def _later(self, seconds: float, callback: Callback) -> Timer:
        self._timers = [timer for timer in self._timers if timer.callback]
        self._timers.append(timer := self._host.loop.later(seconds, callback))
        return timer


def _code_and_signal(status: int) -> tuple[int, int | None]:
    return (status, None) if status >= 0 else (128 - status, -status)
