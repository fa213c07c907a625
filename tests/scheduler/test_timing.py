"""These tests cover back-off, estimates, and clocks that jump."""

import pytest

from tests.scheduler.rig import ROOMY, Rig


@pytest.fixture
def rig():
    return Rig()


def test_the_retry_delay_doubles_up_to_eight_times(rig):
    job = rig.submit(retries=6, retry_delay=10)
    for pause in (10, 20, 40, 80, 80, 80):
        rig.finish(job, code=1)
        assert rig.why(job).expected_start.timestamp() == rig.now + pause
        rig.sleep(pause - 1)
        assert rig.why(job).reason == "BACKOFF"
        rig.sleep(1)
        assert rig.job_state(job) == "RUNNING"


@pytest.mark.parametrize("daemon_was_running", [True, False])
def test_a_clock_set_back_does_not_prolong_a_back_off(rig, daemon_was_running):
    rig.machine = ROOMY._replace(gpus=())
    retried = rig.submit(retries=1, retry_delay=200)
    stocked_out = rig.submit(needs={"GPUS": 1})
    rig.finish(retried, code=1)
    rig.now -= 86400
    if daemon_was_running:
        rig.decide()
    else:
        rig.restart_daemon()
    rig.machine = ROOMY
    rig.sleep(200)
    assert rig.job_state(retried) == "RUNNING"
    assert rig.job_state(stocked_out) == "RUNNING"


def test_time_asleep_counts_toward_a_back_off_and_ends_no_task(rig):
    limited = rig.submit(timeout=60)
    retried = rig.submit(retries=1, retry_delay=3600)
    rig.finish(retried, code=1)
    rig.sleep(86400)
    assert rig.running(limited) == [0]
    assert rig.running(retried) == [0]


def test_finished_siblings_give_an_estimate_until_it_has_passed(rig):
    array = rig.submit(task_count=2, needs={"CPUS": 4})
    rig.finish(array, seconds=30)
    waiter = rig.submit()
    assert rig.why(waiter).expected_start.timestamp() == rig.now + 30
    rig.sleep(31)
    assert rig.why(waiter).expected_start is None
    assert "No estimate" in rig.why(waiter).text


def test_earlier_reasons_are_kept_with_how_long_they_lasted(rig):
    first = rig.submit(needs={"CPUS": 4})
    second = rig.submit(after={first: "success"})
    third = rig.submit(needs={"CPUS": 4}, priority=1)
    rig.sleep(10)
    rig.finish(first)
    rig.sleep(25)
    rig.finish(third)
    waits = [(wait.reason, wait.seconds) for wait in rig.store.history.reasons(second)]
    assert waits == [("DEPENDENCY", 10), ("QUOTA", 25)]


def test_a_job_notices_that_what_it_comes_after_ended_as_it_was_submitted(rig):
    first = rig.submit(needs={"GPUS": 1}, retries=1, retry_delay=5, on_stockout="fail")
    rig.finish(first, code=1)
    rig.machine = ROOMY._replace(gpus=())
    rig.now += 5
    second = rig.submit(after={first: "success"})
    assert rig.job_state(first) == "FAILED"
    assert rig.job_state(second) == "SKIPPED"
