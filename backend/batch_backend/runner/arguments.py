"""This module makes the plan of one attempt from that of its job."""

from collections.abc import Mapping

from batch_backend.runner.protocol import Grant, Plan, Step


def plan_of(job_plan: Plan, grant: Grant) -> Plan:
    """Return the plan with the grant's time and memory, and its variables filled into the argument lists."""
    plan = grant.get("plan", job_plan)
    if "timeout" in grant:
        plan = {**plan, "timeout": grant["timeout"]}
    if "memory_mib" in grant:
        plan = {**plan, "memory_mib": grant["memory_mib"]}
    if any("templates" in step for step in plan["steps"]):
        plan = {**plan, "steps": [_filled_step(step, grant["variables"]) for step in plan["steps"]]}
    return plan


def _filled_step(step: Step, variables: Mapping[str, str]) -> Step:
    step = step.copy()
    if templates := step.pop("templates", None):
        step["words"] = [
            "".join(piece if isinstance(piece, str) else variables[piece["variable"]] for piece in template)
            for template in templates
        ]
    return step
