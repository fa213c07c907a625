"""These tests cover what every remote engine does alike, with no cluster or cloud behind it."""

from datetime import timedelta

import pytest

from batch_backend.engines.common import retention
from batch_backend.engines.remote import pruning
from batch_backend.engines.remote.driver import ActionOutcome
from batch_backend.model.errors import BadInput, Unreachable
from batch_backend.model.queries import ActionRequest, JobQuery, PruneRequest
from batch_backend.model.spec import Dependency, Submission
from batch_backend.model.states import Action, State
from tests.common.remote import FakeDriver, eventually, remote_job, running, spec

pytestmark = pytest.mark.anyio

SECRET = "a-captured-secret"


def holds_secret(folder):
    return any(SECRET.encode() in path.read_bytes() for path in folder.glob("mirror.db*"))


async def listed(engine):
    return {row.id for row in (await engine.jobs(JobQuery())).rows}


async def test_retention_runs_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "FIRST_PRUNE_AFTER", 0)
    monkeypatch.setattr(retention, "PRUNE_INTERVAL", 0.01)
    old = remote_job("1", State.SUCCEEDED, age=timedelta(days=91))
    recent = remote_job("2", State.SUCCEEDED, age=timedelta(days=89))
    driver = FakeDriver(old, recent)
    async with running(driver, tmp_path) as engine:
        assert await listed(engine) == {"1", "2"}
        driver.jobs = []
        await engine.overview()
        await eventually(lambda: driver.discarded)
        assert driver.discarded == ["1"]
        assert await listed(engine) == {"2"}


async def test_the_oldest_jobs_go_while_the_logs_are_too_large(tmp_path):
    ages = {"1": 2, "2": 3, "3": 1}
    driver = FakeDriver(*(remote_job(key, State.FAILED, age=timedelta(days=ages[key])) for key in ages))
    for key in ages:
        folder = tmp_path / "logs" / f"job-{key}"
        folder.mkdir(parents=True)
        (folder / "output").write_bytes(bytes(1000))
    async with running(driver, tmp_path, retention={"max_size": "2500B"}) as engine:
        await engine.overview()
        driver.jobs = []
        await engine.overview()
        pruned = await engine.prune(PruneRequest())
        assert pruned.log_bytes == 1000
        assert await listed(engine) == {"1", "3"}


async def test_a_refused_submission_leaves_nothing(tmp_path):
    driver = FakeDriver()
    driver.submit_error = BadInput("no such partition")
    async with running(driver, tmp_path) as engine:
        with pytest.raises(BadInput, match="no such partition"):
            await engine.submit(Submission(spec=spec(), environment={"TOKEN": SECRET}))
        assert not holds_secret(tmp_path)


async def test_an_unanswered_submission_is_kept_until_it_surely_made_no_job(tmp_path, monkeypatch):
    driver = FakeDriver()
    async with running(driver, tmp_path) as engine:
        taken = await engine.submit(Submission(spec=spec(), environment={"KEPT": "1"}))
        driver.submit_error = Unreachable("no answer")
        with pytest.raises(Unreachable):
            await engine.submit(Submission(spec=spec(), environment={"TOKEN": SECRET}))
        await engine.prune(PruneRequest())
        await engine.overview()
        await engine.prune(PruneRequest())
        assert holds_secret(tmp_path)
    monkeypatch.setattr(pruning, "UNMATCHED_KEPT_FOR", 0)
    async with running(driver, tmp_path) as engine:
        await engine.prune(PruneRequest())
        assert not holds_secret(tmp_path)
        assert (await engine.describe_job(taken.id)).captured_variables == 1


async def test_each_refusal_has_its_reason_apart_from_its_target(tmp_path):
    driver = FakeDriver(remote_job("1"), remote_job("2"), remote_job("3", State.SUCCEEDED))
    driver.outcome = ActionOutcome(False, "access denied")
    async with running(driver, tmp_path) as engine:
        results = await engine.act(ActionRequest(action=Action.CANCEL, targets=["1", "2", "3", "4"]))
    details = [result.detail for result in results]
    assert details == ["refused: access denied"] * 2 + ["had already finished", "no longer there"]
    assert results[0].message == "1 job: access denied"


async def test_a_cancel_that_is_sent_again_reaches_the_engine_once(tmp_path):
    driver = FakeDriver(remote_job("1", State.RUNNING))
    request = ActionRequest(action=Action.CANCEL, targets=["1"])
    async with running(driver, tmp_path) as engine:
        await engine.act(request, "same")
    driver.jobs = [remote_job("1", State.CANCELLING)]
    async with running(driver, tmp_path) as engine:
        (result,) = await engine.act(request, "same")
        assert result.applied
        assert driver.actions == [(Action.CANCEL, "1")]
        await engine.act(request, "another")
        assert len(driver.actions) == 2


async def test_a_retry_names_the_jobs_that_it_brings_back(tmp_path):
    skipped = remote_job("2", State.SKIPPED, after=[Dependency(job="1")])
    driver = FakeDriver(remote_job("1", State.FAILED), skipped)
    request = ActionRequest(action=Action.RETRY, targets=["1"], preview=True)
    async with running(driver, tmp_path) as engine:
        assert (await engine.act(request))[0].dependents == []
        driver.retry_revives_skipped = True
        assert (await engine.act(request))[0].dependents == ["2 job"]


async def test_a_bug_in_a_driver_is_logged_and_reported(tmp_path, caplog):
    class Broken(FakeDriver):
        async def inspect(self, job):
            raise KeyError("tasks")

    job = remote_job("1").model_copy(update={"tasks": []})
    async with running(Broken(job), tmp_path) as engine:
        with pytest.raises(Unreachable, match="KeyError"):
            await engine.describe_task("1", 0)
    assert "KeyError: 'tasks'" in caplog.text
