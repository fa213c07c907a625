"""This module works out retries, launch limits and time limits from a submit file's policy commands."""

from contextlib import suppress
from typing import Any

from batch_backend.formats.htcondor import expressions
from batch_backend.formats.htcondor.expressions import Value
from batch_backend.formats.htcondor.procs import Proc
from batch_backend.formats.htcondor.words import Fault

_DEFAULT_RETRIES = 2
_MAX_LAUNCHES_TRIED = 100
_IDLE = 1
"""The JobStatus of a job that waits."""


def policy_fields(proc: Proc) -> dict[str, Any]:
    """Return the fields of the `JobSpec` that the policy commands set."""
    success = proc.whole_number("success_exit_code", 0, 255)
    retries = proc.whole_number("max_retries", 0)
    if retries is None and (success is not None or proc.text("retry_until")):
        retries = _DEFAULT_RETRIES
    durations = [proc.whole_number(name, 0) for name in ("allowed_execute_duration", "allowed_job_duration")]
    return {
        "retries": retries or 0,
        "success_exit": success or 0,
        "unless_exit": proc.read("retry_until", _codes_that_end_retries),
        "checkpoint_exit": proc.whole_number("checkpoint_exit_code", 1, 255),
        "max_launches": min(launch_limits(proc).values(), default=None),
        "timeout": min((seconds for seconds in durations if seconds), default=None),
        "parallelism": proc.whole_number("max_materialize", 1),
        "priority": proc.whole_number("priority") or 0,
    }


def _codes_that_end_retries(text: str) -> list[int]:
    """Read `retry_until`, which is an exit code or an expression. An expression is tried on every code."""
    if not text:
        return []
    if type(plain := expressions.evaluate(text)) is int:
        return [plain] if 0 <= plain < 256 else []
    ads: list[dict[str, Value]] = [{"exitcode": code, "exitbysignal": False} for code in range(256)]
    return [code for code, ad in enumerate(ads) if expressions.evaluate(text, ad.get)]


def launch_limits(proc: Proc) -> dict[str, int]:
    """Return, for each command that stops an idle job after some number of starts, that number."""
    found = {}
    for command, stopping_value in (
        ("periodic_hold", True),
        ("periodic_remove", True),
        ("requirements", False),
    ):
        if "numjobstarts" not in (proc.macros.raw(command) or "").lower():
            continue
        with suppress(Fault):  # what cannot be worked out is kept for a pool, like other expressions
            text = proc.text(command)
            for starts in range(_MAX_LAUNCHES_TRIED + 1):
                if (
                    expressions.evaluate(text, {"jobstatus": _IDLE, "numjobstarts": starts}.get)
                    is stopping_value
                ):
                    if starts:
                        found[command] = starts
                    break
    return found
