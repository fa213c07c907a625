"""These tests play out rules 1 to 10 of docs/scheduling.md. The rig allows 4 CPUs."""

import pytest

from batch_backend.model.quotas import SKIP_QUOTA_LABEL
from batch_backend.scheduler import admission
from tests.scheduler.rig import ROOMY, Rig, spec


@pytest.fixture
def rig():
    return Rig()


def test_1_a_quota_is_unlimited_until_it_is_set(rig):
    first = rig.submit(task_count=2, needs={"LICENCES": 1000})
    assert rig.running(first) == [0, 1]
    rig.limit("LICENCES", 2500)
    second = rig.submit(needs={"LICENCES": 1000})
    (short,) = rig.why(second).shortfalls
    assert short.quota == "LICENCES"
    assert short.limit == 2500
    assert short.usage == 2000
    assert short.wanted == 1000
    assert [(holder.job, holder.amount) for holder in short.holders] == [(str(first), 2000)]
    rig.limit("LICENCES", None)
    assert rig.running(second) == [0]


def test_2_a_cancelled_task_holds_its_quota_until_it_has_stopped(rig):
    first = rig.submit(needs={"CPUS": 4})
    second = rig.submit()
    rig.prompt = False
    rig.ask("cancel", first)
    assert rig.job_state(first) == "CANCELLING"
    assert rig.job_state(second) == "QUEUED"
    assert rig.usage() == 4
    rig.catch_up()
    assert rig.job_state(first) == "CANCELLED"
    assert rig.job_state(second) == "SCHEDULED"
    assert rig.usage() == 1


def test_2_thirds_add_up_and_cancel_exactly(rig):
    rig.limit("CPUS", 1)
    job = rig.submit(task_count=30, needs={"CPUS": 1 / 3})
    assert len(rig.running(job)) == 3
    for _ in range(30):
        rig.finish(job)
    assert rig.usage() == 0


@pytest.mark.parametrize(
    ("lack", "wish"),
    [
        ({"memory_mib": 100}, {"needs": {"MEMORY_MIB": 200}}),
        ({"free_disk_gb": lambda _: 1}, {"disk_gb": 2}),
        ({"gpus": ()}, {"needs": {"GPUS": 1}}),
    ],
)
def test_3_a_stock_out_backs_off_and_holds_nothing(rig, lack, wish):
    rig.machine = ROOMY._replace(**lack)
    job = rig.submit(**wish)
    fatal = rig.submit(**wish, on_stockout="fail")
    assert rig.job_state(fatal) == "FAILED"
    pauses = []
    for _ in range(8):
        assert rig.job_state(job) == "QUEUED"
        assert rig.why(job).reason == "STOCKOUT"
        assert rig.usage() == 0
        pauses.append(rig.state.jobs[job].progress.not_before - rig.now)
        rig.sleep(pauses[-1])
    assert pauses == [2, 4, 8, 16, 32, 64, 120, 120]
    assert [event.repeats for event in rig.store.history.events(job)] == [9, 9, 9, 9]
    rig.machine = ROOMY
    rig.sleep(120)
    assert rig.job_state(job) == "RUNNING"


def test_3_skipping_the_quota_check_does_not_skip_capacity(rig):
    rig.submit(needs={"CPUS": 4})
    skip = {SKIP_QUOTA_LABEL: "true"}
    assert rig.job_state(rig.submit(labels=skip)) == "RUNNING"
    assert rig.why(rig.submit(labels=skip, needs={"GPUS": 3})).reason == "STOCKOUT"


def test_4_more_than_a_limit_is_refused(rig):
    job = rig.state.draft(1, spec(task_count=3, gang=True, needs={"CPUS": 2}), held=False)
    (short,) = admission.exceeded_limits(rig.state, job)
    assert short.quota == "CPUS"
    assert short.limit == 4
    assert short.wanted == 6


def test_4_a_job_that_a_lowered_limit_shuts_out_blocks_nobody(rig):
    rig.submit()
    big = rig.submit(needs={"CPUS": 4})
    small = rig.submit()
    assert rig.why(small).reason == "RESERVED"
    rig.limit("CPUS", 3)
    assert rig.why(big).reason == "NEVER_FITS"
    assert rig.job_state(small) == "RUNNING"


@pytest.mark.parametrize(
    ("shape", "running"), [({}, 4), ({"parallelism": 10}, 10), ({"gang": True}, 24), ({"parallelism": 2}, 2)]
)
def test_5_the_default_need_shrinks_to_a_stated_width(rig, shape, running):
    job = rig.submit(task_count=24, **shape)
    assert len(rig.running(job)) == running
    assert rig.usage() == pytest.approx(min(4, running), abs=0.001)
    assert rig.usage("MEMORY_MIB") == 0


def test_6_priority_then_who_holds_least_then_age(rig):
    array = rig.submit(task_count=100)
    old = rig.submit()
    new = rig.submit()
    urgent = rig.submit(priority=1)
    for job in (urgent, old, new):
        assert rig.job_state(job) == "QUEUED"
        rig.finish(array)
        assert rig.job_state(job) == "RUNNING"


def test_7_a_big_job_is_not_starved_by_small_ones(rig):
    small = rig.submit(task_count=1000)
    big = rig.submit(needs={"CPUS": 3})
    rig.finish(small)
    assert "It is reserving what is free" in rig.why(big).text
    assert f"Waits behind {big} job" in rig.why(small).text
    rig.finish(small)
    rig.finish(small)
    assert rig.job_state(big) == "RUNNING"


def test_7_what_is_not_reserved_is_for_anyone(rig):
    rig.limit("LICENCES", 1)
    rig.submit(needs={"LICENCES": 1})
    waiter = rig.submit(needs={"LICENCES": 1})
    other = rig.submit(needs={"CPUS": 3})
    assert rig.job_state(waiter) == "QUEUED"
    assert rig.job_state(other) == "RUNNING"


def test_7_only_a_job_that_ends_in_time_may_borrow(rig):
    rig.submit(needs={"CPUS": 2}, timeout=100)
    big = rig.submit(needs={"CPUS": 4})
    assert rig.why(big).expected_start.timestamp() == rig.now + 100
    endless = rig.submit()
    slow = rig.submit(timeout=101)
    quick = rig.submit(timeout=99)
    assert [rig.why(job).reason for job in (endless, slow, quick)] == ["RESERVED", "RESERVED", "RUNNING"]


def test_8_a_gang_starts_whole_and_is_retried_whole(rig):
    other = rig.submit(needs={"CPUS": 2})
    gang = rig.submit(task_count=3, gang=True, retries=1, needs={"CPUS": 1})
    assert rig.running(gang) == []
    rig.finish(other)
    rig.finish(gang, 0)
    rig.finish(gang, 1, code=9)
    assert rig.running(gang) == [0, 1, 2]
    assert [rig.launched[gang, task] for task in range(3)] == [2, 2, 2]
    rig.finish(gang, 2, code=9)
    assert rig.job_state(gang) == "FAILED"
    assert rig.usage() == 0
    assert rig.why(gang).text.startswith("Task 2 failed with exit 9")


@pytest.mark.parametrize(
    ("fail_fast", "counts"), [(False, {"FAILED": 1, "SUCCEEDED": 5}), (True, {"FAILED": 1, "CANCELLED": 5})]
)
def test_9_siblings_go_on_unless_the_job_is_fail_fast(rig, fail_fast, counts):
    job = rig.submit(task_count=6, fail_fast=fail_fast)
    rig.finish(job, 1, code=1)
    while rig.running(job):
        rig.finish(job)
    assert rig.job_state(job) == "FAILED"
    assert rig.row(job).counts == counts


def test_10_only_a_failure_spends_a_retry(rig):
    job = rig.submit(retries=1)
    rig.kill_runner()
    rig.finish(job, code=1)
    rig.kill_runner()
    assert rig.job_state(job) == "RUNNING"
    rig.finish(job, code=1)
    assert rig.job_state(job) == "FAILED"
    assert rig.task(job).launches == 4
    assert rig.task(job).exceptions == 2


@pytest.mark.parametrize(("limit", "losses"), [(1, 1), (3, 3), (None, 5)])
def test_10_a_lost_task_is_held_at_its_launch_limit_or_after_five(rig, limit, losses):
    job = rig.submit(max_launches=limit)
    for _ in range(losses):
        assert rig.job_state(job) == "RUNNING"
        rig.kill_runner()
    assert rig.job_state(job) == "HELD"
    assert rig.launched[job, 0] == losses
    rig.ask("release", job)
    assert rig.job_state(job) == "RUNNING"
    assert rig.launched[job, 0] == losses + 1


@pytest.mark.parametrize(("rebooted", "state", "launches"), [(False, "SCHEDULED", 0), (True, "HELD", 1)])
def test_10_after_a_reboot_doubt_counts_as_a_launch(rebooted, state, launches):
    rig = Rig(prompt=False)
    job = rig.submit(max_launches=1)
    rig.kill_runner(rebooted)
    assert rig.job_state(job) == state
    assert rig.task(job).launches == launches
