"""These tests play out `--after-each`, by which a job follows another task by task."""

import pytest

from tests.scheduler.rig import Rig


@pytest.fixture
def rig():
    return Rig(CPUS=100)


def test_a_task_starts_as_soon_as_its_own_has_succeeded(rig):
    first = rig.submit(task_count=3)
    second = rig.submit(after_each=str(first))
    assert rig.why(second, 1).text == "Waits for task 1 of 1 job to succeed."
    rig.finish(first, 1)
    assert rig.running(second) == [1]


def test_five_failures_skip_five_tasks_and_a_retry_revives_just_those(rig):
    corrupt = [2, 3, 7, 11, 19]
    first = rig.submit(task_count=20)
    second = rig.submit(after_each=str(first))
    third = rig.submit(after_each=str(second))
    for task in range(20):
        rig.finish(first, task, code=int(task in corrupt))
    for job in (second, third):
        for task in rig.running(job):
            rig.finish(job, task)
        assert rig.row(job).counts == {"SUCCEEDED": 15, "SKIPPED": 5}
    assert rig.why(second).text.startswith("15 succeeded, and 5 were skipped because their tasks of 1 job")
    assert "`batch-tui retry 1.7`" in rig.why(second, 7).text

    rig.restart_daemon()
    rig.ask("retry", first)
    rig.restart_daemon()
    for job in (first, second, third):
        assert rig.running(job) == corrupt
        for task in corrupt:
            rig.finish(job, task)
        assert rig.job_state(job) == "SUCCEEDED"
    assert rig.launched[third, 0] == 1


def test_a_stage_remembers_which_tasks_of_a_deleted_job_succeeded(rig):
    first = rig.submit(task_count=2)
    second = rig.submit(after_each=str(first))
    rig.finish(first, 0)
    rig.finish(first, 1, code=1)
    rig.finish(second, 0, code=1)
    rig.store.database.transact(lambda: rig.store.submissions.discard(first))
    rig.ask("retry", second)
    assert rig.phases(second) == ["RUNNING", "SKIPPED"]


def test_a_million_tasks_are_followed_as_a_few_runs(rig):
    rig.limit("CPUS", 2)
    first = rig.submit(task_count=1_000_000)
    second = rig.submit(after_each=str(first), hold=True)
    rig.ask("release", second)
    rig.finish(first, 0, code=1)
    rig.ask("cancel", first)
    assert rig.row(second).counts == {"SKIPPED": 1_000_000}
    rig.ask("retry", first)
    assert rig.row(second).counts == {"PENDING": 1_000_000}
    assert rig.store.database.value("SELECT count(*) FROM runs WHERE job = ?", second) == 1
    assert rig.store.database.value("SELECT count(*) FROM tasks WHERE job = ?", second) == 0
