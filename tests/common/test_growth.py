"""These tests keep the way open for new spec fields, actions and states."""

import importlib
import pkgutil
from datetime import UTC, datetime
from enum import Enum

import pytest
from pydantic import ValidationError

import batch_backend
import batch_tui
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.states import JOBS_BY_URGENCY, TASKS_BY_URGENCY, Action, State
from batch_backend.model.views import EngineInfo, JobDetail

KNOWN_SPEC = {
    "name": "job",
    "folder": "/",
    "runnables": [{"container": {"image": "busybox"}, "secrets": {"KEY": {"name": "key"}}}],
    "labels": {"newer": "a label, not a field"},
}
NEWER_SPEC = KNOWN_SPEC | {
    "newer": 1,
    "runnables": [
        {
            "newer": 2,
            "container": {"image": "busybox", "newer": {"deep": 3}},
            "secrets": {"KEY": {"name": "key", "newer": 4}},
        }
    ],
}
JOB_STATES = {state.for_job for state in State}
TASK_STATES = {state.for_task for state in State}


def job_detail(spec):
    return JobDetail(
        id="1",
        name="job",
        state=State.QUEUED,
        counts={},
        why=None,
        reason="QUOTA",
        note="",
        task_count=1,
        priority=0,
        create_time=datetime.now(UTC),
        uid="j1",
        spec=spec,
        needs={},
        captured_variables=0,
        has_items=False,
        events=[],
        reasons=[],
        failures=[],
        log_bytes=0,
    )


def test_a_client_ignores_unknown_keys_in_a_spec():
    assert job_detail(NEWER_SPEC).spec == JobSpec.model_validate(KNOWN_SPEC)


def test_a_client_still_refuses_a_spec_that_is_wrong():
    with pytest.raises(ValidationError, match="absolute path"):
        job_detail(NEWER_SPEC | {"folder": "relative"})


def test_a_submission_refuses_unknown_keys():
    with pytest.raises(ValidationError) as refusal:
        Submission.model_validate({"spec": NEWER_SPEC})
    assert [fault["type"] for fault in refusal.value.errors()] == ["extra_forbidden"] * 4


def test_a_client_ignores_unknown_actions():
    info = EngineInfo(name="local", host="here", actions=["cancel", "newer", "hold"], kill_grace=0)
    assert info.actions == [Action.CANCEL, Action.HOLD]


def test_every_state_has_one_place_in_an_order():
    assert sorted(JOBS_BY_URGENCY) == sorted(JOB_STATES)
    assert sorted(TASKS_BY_URGENCY) == sorted(TASK_STATES)


def tables_keyed_by(kind):
    """Return each module-level dictionary in the source whose keys are all of this kind, by its name."""
    tables = {}
    for package in (batch_backend, batch_tui):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name.endswith(".__main__"):
                continue
            for name, value in vars(importlib.import_module(module.name)).items():
                if isinstance(value, dict) and value and all(isinstance(key, kind) for key in value):
                    tables[f"{module.name}.{name}"] = value
    assert tables
    return tables


def test_every_table_of_actions_is_complete():
    for name, table in tables_keyed_by(Action).items():
        expected = set(Action)
        if name.startswith("batch_backend.scheduler."):
            expected -= {Action.DELETE}  # a delete is no decision of the scheduler's
        if name.split(".")[2] in ("cluster", "htcondor", "slurm") and len(table) < len(Action):
            expected -= {Action.DELETE, Action.RETRY}  # no cluster has a command for these
        assert set(table) == expected, name


def test_every_table_of_states_is_complete():
    for name, table in tables_keyed_by(State).items():
        # A translation into another enumeration lists only the states that differ from its default, and
        # a grouping of states lists only the groups.
        members = [value[0] if isinstance(value, tuple) else value for value in table.values()]
        translates = all(isinstance(value, Enum) for value in table.values())
        groups = all(isinstance(member, State) for member in members)
        if not (translates or groups):
            assert set(table) in (set(State), JOB_STATES, TASK_STATES), name
