"""These tests store a DAG's nodes in several batches, and have the scheduler wake them a few at a time."""

import asyncio

import pytest

from batch_backend.engines.local.htcondor import staging
from batch_backend.engines.local.intake import Intake
from batch_backend.engines.local.survey import Survey
from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import NotFound
from batch_backend.scheduler.dag import nodes
from tests.scheduler.dag_rig import DagRig

CHAIN = "".join(f"JOB N{n} one.sub\n" for n in range(6)) + "".join(
    f"PARENT N{n} CHILD N{n + 1}\n" for n in range(5)
)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "NODES_PER_BATCH", 2)
    monkeypatch.setattr(nodes, "WAKES_PER_DECISION", 2)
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
    while rig.scheduler.wake_at == rig.now:
        rig.decide()
    assert set(rig.state.to_prepare) == {2, 3, 4, 5, 6}


def test_pausing_everything_reaches_dormant_nodes(rig, tmp_path):
    rig.submit_dag(CHAIN, tmp_path)
    rig.pause_everything()
    rig.ask("resume", 2)
    run_next_node(rig)
    assert not rig.state.to_prepare
    rig.pause_everything(False)
    assert set(rig.state.to_prepare) == {3}


def test_nodes_whose_dag_never_came_are_not_seen_and_are_discarded(rig, tmp_path):
    async def submit_and_die_halfway():
        survey = Survey(submission=read_job(CHAIN.encode(), "x.dag", str(tmp_path)), problems=[], notes=[])
        submitting = asyncio.create_task(Intake(rig.dispatcher).submit_dag(survey))
        await asyncio.sleep(0)
        submitting.cancel()

    asyncio.run(submit_and_die_halfway())
    assert rig.store.database.column("SELECT id FROM jobs") == [2, 3]
    rig.restart_daemon()
    assert not rig.state.jobs
    with pytest.raises(NotFound):
        rig.context.job("N0")
    staging.discard_abandoned_nodes(rig.context)
    assert rig.store.database.column("SELECT id FROM jobs") == []
