"""This module fills a task's values into the argument lists of a plan."""

from collections.abc import Mapping

from batch_backend.runner.protocol import Plan, Step


def filled(plan: Plan, variables: Mapping[str, str]) -> Plan:
    """Return the plan as it is for the attempt that was granted these variables."""
    if not any("templates" in step for step in plan["steps"]):
        return plan
    return {**plan, "steps": [_filled_step(step, variables) for step in plan["steps"]]}


def _filled_step(step: Step, variables: Mapping[str, str]) -> Step:
    step = step.copy()
    if templates := step.pop("templates", None):
        step["words"] = [
            "".join(piece if isinstance(piece, str) else variables[piece["variable"]] for piece in template)
            for template in templates
        ]
    return step
