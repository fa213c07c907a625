"""This module prepares an attempt's folder and outputs before it starts, and judges them when it ends."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from batch_backend.runner.claims import Claims, InUse, Settlement
from batch_backend.runner.loop import Loop
from batch_backend.runner.output_paths import make_folder
from batch_backend.runner.protocol import Grant, Plan, Result
from batch_backend.runner.workers import Workers


class Preparation(NamedTuple):
    """A `Preparation` says whether an attempt may start. All but `in use` are final."""

    verdict: Literal["ready", "outputs exist", "in use", "impossible"]
    detail: str = ""
    """This is the path that another attempt is writing, or why it is impossible."""


class _Request(NamedTuple):
    """This is an attempt that is being prepared."""

    plan: Plan
    grant: Grant
    then: Callable[[Preparation], None]


def _error_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


class TaskFiles:
    """`TaskFiles` is the loop's side of `Claims`. Its methods return at once, and call back later."""

    def __init__(self, loop: Loop, claims_folder: Path) -> None:
        self.workers = Workers(loop)
        self._claims = Claims(claims_folder)
        self._requests: dict[int, _Request] = {}
        self._awaited: dict[int, str] = {}
        """This has the path that each of some requests waits for, by attempt."""
        self._claimed: dict[int, list[str]] = {}

    def prepare(self, plan: Plan, grant: Grant, then: Callable[[Preparation], None]) -> None:
        """Claim the attempt's outputs and make its folders. Wait for any attempt that writes the same."""
        request = self._requests[grant["id"]] = _Request(plan, grant, then)
        self.workers.run(partial(self._prepare_in_thread, plan, grant), partial(self._on_prepared, request))

    def _prepare_in_thread(self, plan: Plan, grant: Grant) -> list[str] | None:
        os.stat(plan["folder"])  # if the job's own folder has gone, it is not for us to make
        claimed: list[str] | None = []
        if "creates" in grant:
            claimed = self._claims.claim(grant["creates"], force=grant.get("force", False))
        if claimed is None:
            return None
        try:
            for folder in (grant.get("folder", plan["folder"]), *map(os.path.dirname, claimed)):
                make_folder(folder, plan["umask"])
        except Exception:
            self._claims.settle(claimed, succeeded=False)
            raise
        return claimed

    def _on_prepared(self, request: _Request, result: list[str] | Exception | None) -> None:
        attempt_id = request.grant["id"]
        if result and isinstance(result, list):
            self._claimed[attempt_id] = result
        if attempt_id not in self._requests:
            self.drop(attempt_id)
        elif isinstance(result, InUse):
            self._awaited[attempt_id] = result.path
            request.then(Preparation("in use", result.path))
        else:
            del self._requests[attempt_id]
            if isinstance(result, Exception):
                why = f"its folder or outputs could not be prepared: {_error_words(result)}"
                request.then(Preparation("impossible", why))
            else:
                request.then(Preparation("outputs exist" if result is None else "ready"))
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        woken = set()
        for attempt_id, path in list(self._awaited.items()):
            if path not in woken and not self._claims.is_in_use(path):
                woken.add(path)  # one at a time: the end of its preparation wakes the next
                del self._awaited[attempt_id]
                self.prepare(*self._requests[attempt_id])

    def drop(self, attempt_id: int) -> None:
        """Forget an attempt that will not start, however far its preparation has come."""
        self._requests.pop(attempt_id, None)
        self._awaited.pop(attempt_id, None)
        if paths := self._claimed.pop(attempt_id, None):
            settle = partial(self._claims.settle, paths, succeeded=False)
            self.workers.run(settle, lambda _: self._wake_waiters())

    def conclude(
        self, plan: Plan, attempt_id: int, result: Result, then: Callable[[Result, list[str]], None]
    ) -> None:
        """Settle the outputs of an attempt that has ended. `then` gets its final result, and any notes."""
        paths = self._claimed.pop(attempt_id, None)
        if not paths:
            then(result, [])
            return
        exited = result["outcome"] in ("SUCCEEDED", "FAILED") and "code" not in result
        succeeded = exited and result["exit_code"] == plan.get("success_exit", 0)

        def on_settled(settlement: Settlement | Exception) -> None:
            fault = None
            if isinstance(settlement, Exception):
                fault = f"its outputs could not be checked: {_error_words(settlement)}"
            elif settlement.missing:
                names = [path.removeprefix(f"{plan['folder']}/") for path in settlement.missing]
                fault = f"it did not create {', '.join(names)}"
            if fault and succeeded:
                result.update({"outcome": "FAILED", "detail": fault, "code": "not-created"})
            then(result, [fault or ""] if isinstance(settlement, Exception) else settlement.notes)
            self._wake_waiters()

        self.workers.run(partial(self._claims.settle, paths, succeeded=succeeded), on_settled)
