"""These tests store a DAG's nodes in several batches, and have the scheduler wake them a few at a time."""

import asyncio

import pytest

from batch_backend.engines.local.housekeeping import Housekeeper
from batch_backend.engines.local.htcondor import staging
from batch_backend.engines.local.intake import Intake
from batch_backend.engines.local.survey import Survey
from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import NotFound
from batch_backend.model.spec import Dependency
from batch_backend.model.states import Action
from batch_backend.scheduler.dag import backlog
from batch_backend.scheduler.messages import ActionRequested
from tests.scheduler.dag_rig import DagRig

CHAIN = "".join(f"JOB N{n} one.sub\n" for n in range(6)) + "".join(
    f"PARENT N{n} CHILD N{n + 1}\n" for n in range(5)
)
WIDE = "".join(f"JOB N{n} one.sub\n" for n in range(12))


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "NODES_PER_BATCH", 2)
    monkeypatch.setattr(backlog, "NODES_PER_DECISION", 2)
    (tmp_path / "one.sub").write_text("shell = true\nqueue\n")
    return DagRig()


def run_next_node(rig):
    rig.prepare()
    rig.catch_up()
    (running,) = rig.runner.running.values()
    rig.finish(running.job)
    return running.job


def test_a_node_is_loaded_only_when_its_parent_ends_and_says_why_it_waits_meanwhile(rig, tmp_path):
    rig.submit_dag(CHAIN, tmp_path)
    rig.restart_daemon()
    assert set(rig.state.jobs) == {1, 2}
    assert rig.row(5).why == "Waits for 4 N2 to succeed."
    assert [run_next_node(rig) for _ in range(6)] == [2, 3, 4, 5, 6, 7]
    assert rig.job_state(1) == "SUCCEEDED"


def test_independent_nodes_are_woken_by_priority_over_several_decisions(rig, tmp_path):
    rig.submit_dag("".join(f"JOB N{n} one.sub\nPRIORITY N{n} {n}\n" for n in range(5)), tmp_path)
    assert set(rig.state.to_prepare) == {6, 5}
    assert "about to be queued" in rig.row(2).why
    rig.work_off_backlogs()
    assert set(rig.state.to_prepare) == {2, 3, 4, 5, 6}


def test_pausing_everything_reaches_dormant_nodes(rig, tmp_path):
    rig.submit_dag(CHAIN, tmp_path)
    rig.pause_everything()
    rig.ask("resume", 2)
    run_next_node(rig)
    assert not rig.state.to_prepare
    rig.pause_everything(False)
    rig.work_off_backlogs()
    assert set(rig.state.to_prepare) == {3}


def test_nodes_whose_dag_never_came_are_not_seen_and_are_discarded(rig, tmp_path):
    async def submit_and_die_halfway():
        survey = Survey(submission=read_job(CHAIN.encode(), "x.dag", str(tmp_path)), problems=[], notes=[])
        submitting = asyncio.create_task(Intake(rig.dispatcher).submit_in_turns(survey))
        await asyncio.sleep(0)
        submitting.cancel()

    asyncio.run(submit_and_die_halfway())
    assert rig.store.database.column("SELECT id FROM jobs") == [2, 3]
    rig.restart_daemon()
    assert not rig.state.jobs
    with pytest.raises(NotFound):
        rig.context.job("N0")
    housekeeper = Housekeeper(rig.dispatcher)
    housekeeper.discard(rig.store.submissions.staged())
    asyncio.run(housekeeper._sweep([1]))
    assert rig.store.database.column("SELECT id FROM jobs") == []


def node_states(rig, dag=1):
    return {node.state for node in rig.store.dag_jobs.nodes(dag)}


@pytest.mark.parametrize(
    ("actions", "state"),
    [
        (["cancel"], "CANCELLED"),
        (["release", "hold"], "HELD"),
        (["release", "pause", "hold", "resume", "release"], "QUEUED"),
        (["release", "cancel"], "CANCELLED"),
    ],
)
def test_actions_on_a_whole_dag_reach_its_nodes_a_few_at_a_time_across_restarts(
    rig, tmp_path, actions, state
):
    rig.submit_dag(WIDE, tmp_path, hold=True)
    for action in actions:
        decisions = rig.decide(ActionRequested(Action(action), 1, None))
        assert decisions.effects[0].applied
        assert len(decisions.jobs) <= 5
    assert "is being passed on, with " in rig.row(1).why
    rig.restart_daemon()
    rig.work_off_backlogs()
    assert rig.job_state(1) == ("SCHEDULED" if state == "QUEUED" else state)
    assert node_states(rig) == {state}
    assert state == "QUEUED" or set(rig.state.jobs) <= {1}


def test_no_node_starts_after_its_dag_was_cancelled_and_a_retry_brings_all_back(rig, tmp_path):
    rig.submit_dag(WIDE, tmp_path)
    rig.work_off_backlogs()
    rig.prepare()
    rig.catch_up()
    begun = set(rig.launched)
    assert rig.ask("cancel", 1).stopped == len(begun) == 2
    rig.catch_up()
    assert not rig.runner.running
    rig.work_off_backlogs()
    rig.catch_up()
    assert set(rig.launched) == begun
    assert rig.job_state(1) == "CANCELLED"
    assert rig.ask("retry", 1).moved == 12
    rig.work_off_backlogs()
    assert node_states(rig) == {"QUEUED"}


def test_the_many_children_of_a_failed_node_are_skipped_a_few_at_a_time(rig, tmp_path):
    children = " ".join(f"N{n}" for n in range(1, 12))
    rig.submit_dag(f"{WIDE}PARENT N0 CHILD {children}", tmp_path)
    rig.prepare()
    rig.catch_up()
    rig.finish(2, code=1)
    assert not rig.job_state(1).finished
    rig.work_off_backlogs()
    assert rig.job_state(1) == "FAILED"
    assert node_states(rig) == {"FAILED", "SKIPPED"}


def test_the_nodes_of_a_subdag_are_dormant_too(rig, tmp_path):
    (tmp_path / "inner.dag").write_text(CHAIN)
    rig.submit_dag("SUBDAG EXTERNAL S inner.dag", tmp_path)
    rig.prepare()
    rig.restart_daemon()
    assert set(rig.state.jobs) == {1, 2, 3}
    assert [run_next_node(rig) for _ in range(6)] == [3, 4, 5, 6, 7, 8]
    assert rig.job_state(1) == "SUCCEEDED"


def test_a_dag_is_refused_if_the_job_that_it_comes_after_is_deleted_while_it_is_stored(rig, tmp_path):
    rig.submit_dag("JOB A one.sub DONE", tmp_path)
    assert rig.job_state(1) == "SUCCEEDED"
    submission = read_job(CHAIN.encode(), "later.dag", str(tmp_path))
    submission.spec.after = [Dependency(job="1")]

    async def delete_meanwhile():
        survey = Survey(submission=submission, problems=[], notes=[])
        submitting = asyncio.create_task(Intake(rig.dispatcher).submit_in_turns(survey))
        await asyncio.sleep(0)
        Housekeeper(rig.dispatcher).discard([1])
        await submitting

    with pytest.raises(NotFound):
        asyncio.run(delete_meanwhile())
    assert not rig.store.catalog.totals()
    assert not rig.store.submissions.staged()
