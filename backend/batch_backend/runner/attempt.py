"""This module runs one attempt: its steps in order, their time limits, and the end of all their processes."""

import signal
import time
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from batch_backend.logs.layout import LogPaths
from batch_backend.model.units import format_duration, format_size
from batch_backend.runner import cleanup, containers, endings, submit_file
from batch_backend.runner.barrier import Barriers
from batch_backend.runner.capture import Capture
from batch_backend.runner.cleanup import CleanupQueue
from batch_backend.runner.clock import Clock
from batch_backend.runner.endings import Ending, exited
from batch_backend.runner.launch import Launch, Launcher, Request
from batch_backend.runner.line_watch import MAX_SEARCH_SECONDS, LineWatch
from batch_backend.runner.live_container import LiveContainer
from batch_backend.runner.loop import Callback, Loop, Timer, log_exception
from batch_backend.runner.members import Members
from batch_backend.runner.processes import Exit, Sessions
from batch_backend.runner.protocol import MARKER, ContainerStep, Grant, OutcomeName, Plan, Result

_LINGER = 2.0
"""How long processes that a runnable left behind get to finish, such as the `tee` of `> >(tee log)`."""
_POLL_INTERVAL = 0.05
_MIN_RESUME_INTERVAL = 0.1
_MIN_TIME_TO_EXPORT = 2.0
_MIN_UNSEEN_SECONDS = 2.0


class Host(Protocol):
    """This is what an attempt needs from the runner."""

    loop: Loop
    sessions: Sessions
    launcher: Launcher

    def spawned(self, attempt: "RunningAttempt", pid: int) -> None: ...
    def resumed(self, attempt: "RunningAttempt") -> None: ...
    def note(self, attempt: "RunningAttempt", level: str, text: str) -> None: ...
    def waits(self, attempt_id: int, what: str | None) -> None: ...
    def ended(self, attempt: "RunningAttempt", result: Result) -> None: ...


@dataclass
class _Leader:
    """A leader is the first process of a step, which leads a session of its own."""

    step: int
    launch: Launch
    began: float
    timer: Timer | None = None
    timed_out: bool = False
    stopped_by_us: bool = False
    """We ended it, so how it exits says nothing about the task."""


class RunningAttempt:
    """A running attempt starts its steps in order, and ends only when none of its processes is left.

    After the last step, or a stop, it winds down: its processes get TERM and then KILL, the cleanup
    commands run, and the result goes to the runner. All its timers run on its own clock, which stands still
    while it is frozen.
    """

    def __init__(self, host: Host, plan: Plan, grant: Grant, barriers: Barriers | None) -> None:
        self.id = grant["id"]
        self.plan = plan
        self.grant = grant
        self.barriers = barriers
        self.sessions: list[int] = []
        self.began = time.monotonic()
        self.clock = Clock(host.loop, self.call)
        self.members = Members(host.loop, host.sessions)
        self.log_paths = LogPaths.of(plan["logs"], grant["task"], grant["attempt"])
        self.reaped_cpu_seconds = 0.0
        self.unseen_seconds = 0.0
        """Its latest step may have ended this long before the runner, which was stopped, could see that."""
        self.finished = False
        self.result: Result | None = None
        self._host = host
        self._next_step = 0
        self._leaders: dict[int, _Leader] = {}
        self._time_limit: Timer | None = None
        self._ending: Ending | None = None
        """The first thing that went wrong. A stop overrules it."""
        self._last_status: int | None = None
        self._winding_down = False
        self._polling = False
        self._peak_memory_mib = 0.0
        self._capture = Capture(host.loop, self.log_paths, plan["log_cap"])
        self.waits = partial(host.waits, self.id)
        self._cleanup = CleanupQueue(host.loop, self._capture.writers, self._track, self._warn, self.waits)
        self._container: ContainerStep | None = None
        """Set while any container may be left."""
        self._export_offsets: list[str] = []
        """Where each step's output begins, as the `STEP=OFFSET` arguments of the export command."""
        self._watch: LineWatch | None = None
        if pattern := plan.get("fail_on"):
            self._watch = LineWatch(pattern, self._on_fatal_line, self._on_slow_pattern)
            self._capture.on_output = self._watch.feed

    @property
    def printed(self) -> int:
        """Return a count of bytes that rises whenever the attempt prints."""
        return self._capture.stored + self._capture.capped + self._capture.lost

    @property
    def can_stall(self) -> bool:
        """Return whether a step is meant to be working now, in processes that can all be measured."""
        in_foreground = (
            not self.plan["steps"][leader.step]["background"] for leader in self._leaders.values()
        )
        return any(in_foreground) and self.members.are_all_visible

    def call(self, work: Callback) -> None:
        """Do some work on the attempt. If that raises, its processes are killed and its task is held."""
        try:
            work()
        except Exception as error:
            log_exception()
            if not self.finished:
                self._ending = Ending(
                    "HELD", detail=f"the runner failed on it with {error!r}; see daemon.log"
                )
                self._watch = self._capture.on_output = None
                self._export_offsets = []
                self._stop_running_steps()
                self.members.signal(self.sessions, signal.SIGKILL)
                self._finish_if_empty()

    def begin(self) -> None:
        self.set_time_limit(self.grant.get("timeout", self.plan["timeout"]))
        self._run_next_steps()

    def stop(self, outcome: OutcomeName, detail: str | None = None) -> None:
        self._abort(Ending(outcome, detail=detail))

    def stop_by_guard(self, ending: Ending) -> None:
        """Fail the attempt, by the signal that the ending names."""
        if not self._winding_down:
            self._abort(ending)
            if ending.signal == signal.SIGKILL:
                self.members.signal(self.sessions, signal.SIGKILL)

    def set_time_limit(self, limit: float | None) -> None:
        """Replace the time limit, which counts from the attempt's start."""
        if self._time_limit:
            self._time_limit.cancel()
        if limit and not self.finished:
            ending = endings.timed_out(limit)
            self._time_limit = self.clock.later(limit - self.clock.seconds, partial(self._abort, ending))

    def freeze(self) -> None:
        """Stop its processes and its clock. One that is already ending is left to end."""
        if not self.clock.is_stopped and not self._winding_down:
            self.clock.stop()
            self.members.freeze()

    def thaw(self) -> None:
        if self.clock.is_stopped and not self.finished:
            self.clock.go_on()
            self.members.thaw()

    def reaped(self, child: Exit, unseen_seconds: float) -> None:
        """Take the exit of a runnable, or of an orphan that one left, which may be `unseen_seconds` old."""
        if child.pid == self._cleanup.pid:
            self._cleanup.reaped(child.status)
            return
        self.reaped_cpu_seconds += child.cpu_seconds
        self._peak_memory_mib = max(self._peak_memory_mib, child.peak_memory_mib)
        leader = self._leaders.pop(child.pid, None)
        self.members.forget_empty()
        if leader:
            if leader.timer:
                leader.timer.cancel()
            leader.launch.conclude()
            if unseen_seconds:
                self._discount(leader, unseen_seconds)
            self._last_status = child.status
            if not leader.stopped_by_us:
                self._on_step_exit(leader, child.status)
        self._finish_if_empty()

    def _discount(self, leader: _Leader, seconds: float) -> None:
        """Count a step only until it was last seen running, as the kernel does not say when it ended."""
        seconds = min(seconds, self.clock.seconds - leader.began)
        in_background = self.plan["steps"][leader.step]["background"]
        if seconds >= _MIN_UNSEEN_SECONDS and not in_background and not self.clock.is_stopped:
            self.clock.set_back(seconds)
            self.unseen_seconds = seconds
            gap = format_duration(seconds)
            self._warn(
                f"it ended while the runner was stopped, so it may have run up to {gap} longer than shown"
            )

    def leads(self, pid: int) -> bool:
        """Return whether the process is one that this attempt spawned, and so leads a session."""
        return pid in self._leaders or pid == self._cleanup.pid

    # Running the steps

    def _run_next_steps(self) -> None:
        """Start steps until one has to be waited for. After a failure, only `always_run` steps start."""
        steps = self.plan["steps"]
        while self._next_step < len(steps) and not self._winding_down:
            if self.clock.is_stopped:
                self.clock.later(0, self._run_next_steps)
                return
            number = self._next_step
            step = steps[number]
            self._next_step += 1
            if self._ending and (step["kind"] == "barrier" or not step["always_run"]):
                continue
            if step["kind"] == "barrier":
                assert self.barriers
                self._host.note(self, "info", f"waiting for the other tasks at {step['label']}")
                self.barriers.arrive(self.grant["task"], partial(self._on_barrier, step["label"]))
                return
            if self._start_step(number) and not step["background"]:
                return
        self._wind_down()

    def _on_barrier(self, label: str, missing: int | None) -> None:
        if missing is not None:
            self._fail(Ending("FAILED", 1, detail=f"task {missing} ended before it reached {label}"))
        self.clock.later(0, self._run_next_steps)

    def _start_step(self, number: int) -> bool:
        """Start the step, and return whether it is now running."""
        step = self.plan["steps"][number]
        self.unseen_seconds = 0.0
        if "export" in self.plan:
            self._export_offsets.append(f"{number}={self._capture.catch_up()}")
        request = Request(self.plan, number, self.grant["variables"], self._capture.writers)
        try:
            launch = self._host.launcher.launch(request, self.waits)
        except (OSError, ValueError) as error:
            self._abort(Ending("HELD", detail=f"{step['label']} could not be started: {error}"))
            return False
        pid = launch.pid
        leader = _Leader(step=number, launch=launch, began=self.clock.seconds)
        self._leaders[pid] = leader
        live_container = None
        if container := step.get("container"):
            self._container = container
            label = containers.label(self.grant["variables"][MARKER], number)
            live_container = LiveContainer(self._host.loop, container, label, self._warn)
        self.members.add(pid, live_container)
        self._track(pid)
        if step["timeout"]:
            leader.timer = self.clock.later(step["timeout"], partial(self._on_step_timeout, pid))
        return True

    def _on_step_exit(self, leader: _Leader, status: int) -> None:
        container = self.plan["steps"][leader.step].get("container")
        if container and (status < 0 or leader.timed_out):
            # The container outlives a client that was killed, and the next step must not meet it.
            self._remove_containers(
                container, leader.step, partial(self._on_container_removed, leader, status)
            )
        else:
            self._apply_exit(leader, status)

    def _on_container_removed(self, leader: _Leader, status: int) -> None:
        if not self._winding_down:
            self._apply_exit(leader, status)
        self._finish_if_empty()

    def _apply_exit(self, leader: _Leader, status: int) -> None:
        step = self.plan["steps"][leader.step]
        if fault := leader.launch.fault:
            if fault.exit_code is None:
                self._abort(Ending("HELD", detail=fault.text))
            else:
                self._step_failed(leader.step, Ending("FAILED", fault.exit_code, detail=fault.text))
        elif "launch" in self.plan and (held := submit_file.take_hold(self.plan["launch"])):
            self._abort(Ending("HELD", held.exit_code, detail=held.reason, code=held.code))
        elif leader.timed_out:
            self._step_failed(leader.step, endings.timed_out(step["timeout"] or 0, step["label"]))
        elif status == self.plan["checkpoint_exit"]:
            pause = leader.began + _MIN_RESUME_INTERVAL - self.clock.seconds
            self.clock.later(pause, partial(self._resume, leader.step))
            return
        elif status:
            self._step_failed(leader.step, exited("FAILED", status))
        if not step["background"]:
            self._run_next_steps()

    def _resume(self, number: int) -> None:
        if not self._winding_down:
            self._host.resumed(self)
            if not self._start_step(number) and not self.plan["steps"][number]["background"]:
                self._run_next_steps()

    def _step_failed(self, number: int, ending: Ending) -> None:
        step = self.plan["steps"][number]
        what = ending.detail or f"{step['label']} exited with {ending.exit_code}"
        if step["ignore_exit_status"]:
            self._warn(f"{what}, which is ignored")
            return
        if len(self.plan["steps"]) > 1:
            self._host.note(self, "error", what)
        self._fail(ending)

    def _fail(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def _on_step_timeout(self, pid: int) -> None:
        self._leaders[pid].timed_out = True
        self._terminate([pid])

    def _on_fatal_line(self, line: str) -> None:
        self._host.note(self, "error", "it printed a line that matches --fail-on")
        self._overrule(Ending("FAILED", 1, detail=line or "it printed an empty line", code="fail-on"))

    def _on_slow_pattern(self) -> None:
        limit = format_duration(MAX_SEARCH_SECONDS)
        detail = f"the pattern of --fail-on took over {limit} to search its output, and needs to be simpler"
        self._overrule(Ending("HELD", detail=detail))

    def _overrule(self, ending: Ending) -> None:
        """End for what the output holds, even if the steps have exited since. An earlier stop stands."""
        if not self._ending or self._ending.is_own_failure:
            self._ending = ending
            self._host.loop.later(0, partial(self._abort, ending))  # not now, as a pipe is being read

    # Ending

    def _abort(self, ending: Ending) -> None:
        """Run no more steps and end what is running. If the steps were already over, their result stands."""
        if self.finished:
            return
        self._cleanup.hurry(max(self.plan["kill_grace"], _MIN_TIME_TO_EXPORT))
        if not self._winding_down:
            if ending.outcome == "FAILED":
                self._fail(ending)
            else:
                self._ending = ending
        self._stop_running_steps()
        self._terminate(self.sessions[:])
        self._finish_if_empty()

    def _stop_running_steps(self) -> None:
        self.thaw()
        self._winding_down = True
        for leader in self._leaders.values():
            leader.stopped_by_us = True

    def _wind_down(self) -> None:
        """End the background steps, as the others are over. Leftover processes get a moment to finish."""
        if self._winding_down:
            return
        self._stop_running_steps()
        self._terminate(list(self._leaders))
        self._finish_if_empty()
        if not self.finished:
            self.clock.later(_LINGER, self._end_leftovers)

    def _end_leftovers(self) -> None:
        self.members.forget_empty()
        ended_by_itself = self._ending is None or self._ending.outcome == "FAILED"
        if ended_by_itself and self.members.are_left and not self._leaders:
            self._warn("stopping the processes that it left running")
        self._terminate(self.sessions[:])

    def _terminate(self, sessions: list[int]) -> None:
        if sessions and self.members.signal(sessions, signal.SIGTERM):
            self.clock.later(self.plan["kill_grace"], partial(self._kill, sessions))

    def _kill(self, sessions: list[int]) -> None:
        if self.members.signal(sessions, signal.SIGKILL):
            grace = format_duration(self.plan["kill_grace"])
            self._warn(f"still running {grace} after TERM, so it was sent KILL")

    def _finish_if_empty(self) -> None:
        if not self._winding_down or self.finished:
            return
        if not self._leaders and not self.members.are_left:
            self._clean_up()
        elif not self._polling:
            self._polling = True
            self.clock.later(_POLL_INTERVAL, self._poll)

    def _poll(self) -> None:
        self._polling = False
        self.members.forget_empty()
        self._finish_if_empty()

    def _clean_up(self) -> None:
        """Start the next cleanup command, or finish if none is left. This is called again after each."""
        if self._cleanup.busy:
            return
        if self._watch:
            self._capture.catch_up()
            self._watch.close()
        if container := self._container:
            self._container = None
            self._remove_containers(container, None, self._finish_if_empty)
        elif self._export_offsets:
            self._export_output()
        else:
            self._finish()

    def _export_output(self) -> None:
        self._capture.catch_up()
        which_log = [self.log_paths.stem, str(self.grant["task"]), str(self.grant["attempt"])]
        export = cleanup.export(self.plan["export"], [*which_log, *self._export_offsets])
        self._export_offsets = []
        self._cleanup.add(export, self._finish_if_empty)

    def _remove_containers(self, container: ContainerStep, step: int | None, then: Callback) -> None:
        label = containers.label(self.grant["variables"][MARKER], step)
        self._cleanup.add(cleanup.container_removal(container, label), then)

    def _track(self, pid: int) -> None:
        self.sessions.append(pid)
        self._host.spawned(self, pid)

    def _warn(self, text: str) -> None:
        self._host.note(self, "warning", text)

    def _finish(self) -> None:
        self.finished = True
        self.clock.stop()
        self._capture.close()
        if capped := self._capture.capped:
            self._warn(f"over the log cap: {format_size(capped)} cut from the middle")
        if lost := self._capture.lost:
            self._host.note(
                self, "error", f"{self._capture.cause_of_loss}: {format_size(lost)} of output is missing"
            )
        if self._capture.was_put_back:
            self._warn("its log was removed while it ran, and has been put back")
        ending = self._ending or Ending("SUCCEEDED", 0)
        if ending.outcome == "CANCELLED" and self._last_status is not None:
            ending = exited("CANCELLED", self._last_status)
        self.result = result = Result(
            outcome=ending.outcome,
            exit_code=ending.exit_code,
            signal=ending.signal,
            detail=ending.detail,
            seconds=round(self.clock.seconds, 4),
            cpu_seconds=round(self.reaped_cpu_seconds, 4),
            peak_memory_mib=round(self._peak_memory_mib, 1),
            log_bytes=self._capture.stored,
        )
        if ending.code:
            result["code"] = ending.code
        self._host.ended(self, result)
