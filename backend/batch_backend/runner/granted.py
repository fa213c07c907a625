"""This module describes an attempt that has yet to start, and finds what would keep it from starting."""

import os
from typing import NamedTuple

from batch_backend.runner import submit_file
from batch_backend.runner.barrier import Barriers
from batch_backend.runner.protocol import Grant, Plan, Result
from batch_backend.runner.submit_file import HoldRequest


class Granted(NamedTuple):
    """This is an attempt that the runner has been given and has not yet started."""

    plan: Plan
    grant: Grant
    barriers: Barriers | None


def find_obstacle(plan: Plan, grant: Grant) -> HoldRequest | None:
    """Return why the attempt cannot be started, if that can be seen beforehand. This may hang."""
    if refusal := grant.get("refusal"):
        return HoldRequest(None, refusal)
    try:
        os.stat(f"{plan['folder']}/.")
    except OSError as error:
        return HoldRequest(None, f"its folder {plan['folder']} cannot be entered: {error.strerror}")
    if grant["item"] is not None:
        return HoldRequest(None, "it was granted by an older daemon, which the next command replaces")
    return submit_file.missing_file(plan["launch"]) if "launch" in plan else None


def not_started(error: Exception) -> HoldRequest:
    cause = error.strerror if isinstance(error, OSError) else repr(error)
    return HoldRequest(None, f"it could not be started: {cause}")


def held_result(hold: HoldRequest) -> Result:
    result = Result(
        outcome="HELD",
        exit_code=None,
        signal=None,
        detail=hold.reason,
        seconds=0,
        cpu_seconds=0,
        peak_memory_mib=0,
        log_bytes=0,
    )
    if hold.code:
        result["code"] = hold.code
    return result
