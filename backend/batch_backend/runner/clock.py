"""This module holds the clock of one attempt, which stands still while the attempt is frozen."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from batch_backend.runner.loop import Callback, Loop, Timer


@dataclass
class _Alarm:
    """An alarm ties a timer of the clock to the timer of the loop that will fire it."""

    due: float
    timer: Timer
    in_loop: Timer | None = None


class Clock:
    """A clock counts the seconds for which an attempt has run, and has timers that run on those seconds."""

    def __init__(self, loop: Loop, call: Callable[[Callback], None]) -> None:
        """Start the clock. The callbacks of its timers are called through `call`."""
        self._call = call
        self._loop = loop
        self._zero = time.monotonic()
        self._stopped_at: float | None = None
        self._alarms: list[_Alarm] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero if self._stopped_at is None else self._stopped_at

    @property
    def is_stopped(self) -> bool:
        return self._stopped_at is not None

    def later(self, seconds: float, callback: Callback) -> Timer:
        for alarm in self._alarms:
            if alarm.in_loop and not alarm.timer.pending:
                alarm.in_loop.cancel()
        self._alarms = [alarm for alarm in self._alarms if alarm.timer.pending]
        alarm = _Alarm(due=self.seconds + seconds, timer=Timer(callback))
        self._alarms.append(alarm)
        if not self.is_stopped:
            self._arm(alarm)
        return alarm.timer

    def stop(self) -> None:
        self._stopped_at = self.seconds
        for alarm in self._alarms:
            if alarm.in_loop:
                alarm.in_loop.cancel()

    def go_on(self) -> None:
        if self._stopped_at is not None:
            self._zero = time.monotonic() - self._stopped_at
            self._stopped_at = None
            for alarm in self._alarms:
                self._arm(alarm)

    def set_back(self, seconds: float) -> None:
        """Take so many seconds off a running clock, and put off its timers by as much."""
        self.stop()
        self._stopped_at = self.seconds - seconds
        self.go_on()

    def _arm(self, alarm: _Alarm) -> None:
        alarm.in_loop = self._loop.later(alarm.due - self.seconds, partial(self._fire, alarm.timer))

    def _fire(self, timer: Timer) -> None:
        if callback := timer.callback:
            timer.cancel()
            self._call(callback)
