"""This module lets the protocol grow, although a runner outlives upgrades of the daemon.

A feature is an op, or a key of a plan, step or grant. The runner lists its features in `Hello`, and the
daemon sends it nothing else. A key or op that is added to `protocol` becomes a feature by itself. Set a
new key only for the jobs that use it, so that an older runner can still run all the others.
"""

from typing import get_args

from batch_backend.runner.arguments import plan_of
from batch_backend.runner.protocol import Grant, Hello, Op, Order, Plan, Start, Step

FEATURES = frozenset(
    [
        "skips-unknown-ops",
        *get_args(Op),
        *(f"plan.{key}" for key in Plan.__annotations__),
        *(f"step.{key}" for key in Step.__annotations__),
        *(f"grant.{key}" for key in Grant.__annotations__),
    ]
)
"""These are the features of this version's runner."""

_FEATURES_OF_0_1_0 = """
    start promote withdraw stop ack
    plan.job plan.steps plan.folder plan.umask plan.environment plan.timeout plan.checkpoint_exit
    plan.kill_grace plan.logs plan.log_cap plan.wrapper plan.export plan.files plan.launch
    step.label step.kind step.words step.container step.variables step.ignore_exit_status
    step.background step.always_run step.timeout
    grant.id grant.task grant.attempt grant.variables grant.item grant.plan grant.refusal
"""

_DISPENSABLE = frozenset({"plan.cpus", "plan.memory_mib", "grant.memory_mib", "plan.attributes"})
"""A runner that ignores these keys still runs the job as it always has."""

_TOO_OLD = (
    "the running tasks belong to the runner of an older batch-tui, which cannot run this job. "
    "That runner is replaced when they have ended"
)


def features_of(hello: Hello) -> frozenset[str]:
    """Return the features of the runner that sent this. The runner of 0.1.0 lists none."""
    return frozenset(hello.get("features", _FEATURES_OF_0_1_0.split()))


def restrict(order: Order, features: frozenset[str]) -> Order | None:
    """Return the order in a form that a runner with these features can obey, or None if there is none.

    A runner would ignore a key that it does not know, and run the job wrongly. So such attempts are
    refused instead, which holds their tasks with the reason.
    """
    if order["op"] not in features:
        return None
    if order["op"] != "start":
        return order
    if {"step.templates", "grant.timeout"} & (_needed_features(order) - features):
        order = _with_a_plan_for_each_grant(order)
    if _needed_features(order) <= features:
        return order
    refused = [
        Grant(
            id=grant["id"],
            task=grant["task"],
            attempt=grant["attempt"],
            variables={},
            item=None,
            refusal=_TOO_OLD,
        )
        for grant in order["grants"]
    ]
    return Start(op="start", mode=order["mode"], plan=_empty_plan(order["plan"]), grants=refused)


def _with_a_plan_for_each_grant(order: Start) -> Start:
    """Return the order with each attempt's own plan, which is longer but needs nothing new of a runner."""
    grants = [grant.copy() for grant in order["grants"]]
    for grant in grants:
        grant["plan"] = plan_of(order["plan"], grant)
        grant.pop("timeout", None)
    return Start(op="start", mode=order["mode"], plan=_empty_plan(order["plan"]), grants=grants)


def _needed_features(order: Start) -> set[str]:
    needed = {f"grant.{key}" for grant in order["grants"] for key in grant}
    plans = [order["plan"]] + [grant["plan"] for grant in order["grants"] if "plan" in grant]
    for plan in plans:
        needed |= {f"plan.{key}" for key in plan}
        needed |= {f"step.{key}" for step in plan["steps"] for key in step}
    return needed - _DISPENSABLE


def _empty_plan(plan: Plan) -> Plan:
    """Return a plan of the same job that runs nothing, and that every runner understands."""
    return Plan(
        job=plan["job"],
        steps=[],
        folder="/",
        umask=plan["umask"],
        environment={},
        timeout=None,
        checkpoint_exit=None,
        kill_grace=plan["kill_grace"],
        logs=plan["logs"],
        log_cap=plan["log_cap"],
    )
