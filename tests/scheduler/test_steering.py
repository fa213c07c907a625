"""These tests play out edits, pauses, start times and growth. The rig allows 4 CPUs."""

from datetime import UTC, datetime

import pytest

from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.model.queries import JobQuery
from batch_backend.model.states import TIME_LIMIT_EXIT
from tests.scheduler.rig import ROOMY, Rig


@pytest.fixture
def rig():
    return Rig()


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def limits(rig):
    """Return the time limit of each running attempt."""
    return [rig.runner.limits[attempt] for attempt in rig.runner.running]


# Quotas that change


def test_a_lowered_quota_slows_a_job_with_the_default_need(rig):
    job = rig.submit(task_count=40, parallelism=4)
    rig.limit("CPUS", 1)
    rig.restart_daemon()
    for _ in range(6):
        rig.finish(job)
    assert len(rig.running(job)) == 1


def test_a_quota_of_0_gets_a_true_reason_and_advice_that_works(rig):
    rig.limit("CPUS", 0)
    job = rig.submit(task_count=2, parallelism=2)
    assert "wants 1 CPUS at once, but the limit is 0" in rig.why(job).text
    assert rig.why(job).text.endswith("`batch-tui quota set CPUS 1`.")
    rig.limit("CPUS", 1)
    assert rig.running(job) == [0, 1]


# Edits


def test_more_at_a_time_takes_effect_at_once_and_fewer_stops_nothing(rig):
    job = rig.submit(task_count=20)
    rig.ask("edit", job, parallelism_by=1)
    assert len(rig.running(job)) == 5
    assert rig.usage() == 4
    rig.ask("edit", job, parallelism=2)
    assert len(rig.running(job)) == 5
    for _ in range(5):
        rig.finish(job)
    assert len(rig.running(job)) == 2


def test_fewer_at_a_time_never_lets_more_run(rig):
    job = rig.submit(task_count=20, parallelism=4)
    rig.limit("CPUS", 1)
    rig.ask("edit", job, parallelism_by=-1)
    for _ in range(4):
        rig.finish(job)
    assert len(rig.running(job)) == 1


def test_short_tasks_on_standby_follow_an_edit(rig):
    job = rig.submit(task_count=500, needs={"CPUS": 1})
    rig.finish(job, seconds=0.01)
    assert rig.runner.standby
    rig.ask("edit", job, cpus=2)
    for _ in range(8):
        rig.finish(job, seconds=0.01)
    assert len(rig.running(job)) == 2


def test_a_job_that_is_sent_to_the_front_starts_next(rig):
    running = rig.submit(needs={"CPUS": 4})
    rig.submit(needs={"CPUS": 4}, priority=7)
    last = rig.submit(needs={"CPUS": 4})
    assert rig.ask("edit", last, to_front=True).applied
    assert not rig.ask("edit", last, to_front=True).applied
    rig.restart_daemon()
    rig.finish(running)
    assert rig.running(last) == [0]
    assert rig.row(last).priority == 8


def test_a_new_time_limit_reaches_running_attempts_and_new_needs_do_not(rig):
    job = rig.submit(task_count=2, parallelism=1, timeout=10, needs={"CPUS": 1})
    rig.ask("edit", job, timeout=60, cpus=3)
    assert limits(rig) == [60]
    assert rig.usage() == 1
    rig.finish(job)
    assert rig.usage() == 3
    rig.ask("edit", job, timeout=0)
    assert limits(rig) == [None]


def test_a_retry_changes_the_job_only_if_it_retries_something(rig):
    job = rig.submit(timeout=10)
    assert not rig.ask("retry", job, timeout=20).applied
    assert limits(rig) == [10]
    rig.finish(job, code=TIME_LIMIT_EXIT)
    rig.ask("retry", job, timeout=20)
    assert limits(rig) == [20]


# Pauses


def test_a_paused_job_stays_running_and_lends_only_its_cpus(rig):
    job = rig.submit(task_count=3, needs={"CPUS": 2, "LICENCES": 1})
    rig.ask("pause", job)
    rig.restart_daemon()
    row = rig.row(job)
    assert row.state == "RUNNING"
    assert row.reason == "PAUSED"
    assert row.paused
    assert rig.frozen(job) == rig.running(job) == [0, 1]
    assert rig.usage() == 0
    assert rig.usage("LICENCES") == 2


def test_a_resumed_task_waits_for_its_cpus_and_has_the_first_claim(rig):
    job = rig.submit(needs={"CPUS": 3})
    rig.ask("pause", job)
    borrower = rig.submit(task_count=9, priority=5)
    rig.ask("resume", job)
    assert rig.frozen(job) == [0]
    assert "still frozen until the CPUs that it lent are free" in rig.why(job).text
    rig.finish(borrower)
    rig.finish(borrower)
    assert len(rig.running(borrower)) == 2
    assert "3 more is kept for tasks that are resuming" in rig.why(borrower).text
    rig.finish(borrower)
    assert rig.frozen(job) == []
    assert rig.usage() == 4


def test_a_resumed_task_that_can_never_fit_says_so_and_blocks_nobody(rig):
    job = rig.submit(needs={"CPUS": 3})
    rig.ask("pause", job)
    rig.limit("CPUS", 2)
    rig.ask("resume", job)
    assert rig.why(job).reason == "NEVER_FITS"
    assert rig.running(rig.submit()) == [0]
    rig.limit("CPUS", 4)
    assert rig.frozen(job) == []


def test_tasks_are_paused_and_resumed_one_by_one(rig):
    job = rig.submit(task_count=7)
    rig.ask("pause", job, 4)
    rig.ask("pause", job, 0)
    assert rig.running(job) == [0, 1, 2, 3, 5]
    assert rig.frozen(job) == [0]
    assert [rig.why(job, task).reason for task in (0, 1, 4)] == ["PAUSED", "RUNNING", "PAUSED"]
    rig.ask("pause", job)
    rig.ask("resume", job, 4)
    assert rig.frozen(job) == [0, 1, 2, 3, 5]
    assert rig.phases(job)[4:] == ["RUNNING", "RUNNING", "PAUSED"]


def test_a_pause_outlasts_a_lost_attempt(rig):
    job = rig.submit(task_count=2)
    rig.ask("pause", job, 0)
    rig.kill_runner()
    assert rig.running(job) == [1]
    rig.ask("resume", job)
    assert rig.running(job) == [0, 1]


def test_pausing_everything_takes_in_jobs_that_are_submitted_or_retried_meanwhile(rig):
    failed = rig.submit()
    rig.finish(failed, code=1)
    running = rig.submit()
    rig.pause_everything()
    rig.restart_daemon()
    later = rig.submit()
    rig.ask("retry", failed)
    assert [rig.row(job).reason for job in rig.jobs] == ["PAUSED"] * 3
    assert rig.frozen(running) == [0]
    rig.ask("resume", later)
    assert rig.running(later) == [0]
    assert rig.running(failed) == []
    rig.pause_everything(False)
    assert rig.usage() == 3


# Time


def test_time_counts_every_retry_and_neither_pauses_nor_holds(rig):
    job = rig.submit(task_count=2, parallelism=1)
    rig.sleep(17)
    rig.ask("hold", job)
    rig.finish(job, code=1)
    rig.sleep(100)
    assert rig.row(job).running_seconds == 17
    rig.ask("cancel", job)
    rig.ask("retry", job, 0)
    rig.sleep(3)
    rig.ask("pause", job)
    rig.sleep(100)
    rig.ask("resume", job)
    rig.sleep(4)
    assert rig.row(job).running_seconds == 24
    assert [attempt.seconds(rig.now) for attempt in rig.state.attempts.values()] == [7]


def test_the_rate_and_the_expected_end_follow_a_change_of_pace(rig):
    job = rig.submit(task_count=1000, parallelism=1)
    for seconds, tasks in ((1, 100), (10, 20)):
        for _ in range(tasks):
            rig.sleep(seconds)
            rig.finish(job, seconds=seconds)
        assert rig.row(job).rate == pytest.approx(1 / seconds)
    assert rig.row(job).remaining_seconds == pytest.approx(8800)


def test_a_start_time_holds_across_a_restart_a_clock_set_back_and_a_suspend(rig):
    start = rig.now + 3600
    job = rig.submit(not_before=moment(start))
    assert rig.why(job).reason == "NOT_BEFORE"
    assert rig.why(job).expected_start == moment(start)
    rig.restart_daemon()
    rig.sleep(-7200)
    assert rig.scheduler.wake_at == start
    rig.sleep(10_799)
    assert rig.running(job) == []
    rig.sleep(50_000)
    assert rig.running(job) == [0]


def test_jobs_are_listed_by_their_end_name_and_labels(rig):
    def listed(**query):
        return sorted(rig.store.catalog.page(JobQuery(**query), rig.now).ids)

    old = rig.submit(labels={"lab": "a=b", "run": "1"})
    rig.finish(old)
    rig.sleep(0.1234567)
    new = rig.submit(labels={"run": "1"})
    rig.finish(new)
    running = rig.submit()
    rig.ask("edit", new, name="align-2")
    end = rig.row(new).end_time
    assert listed(since=end) == [new, running]
    assert listed(ended_after=rig.row(old).end_time) == [new]
    assert listed(ended_after=end) == []
    assert listed(name="align-[!1]") == [new]
    assert listed(name="align") == []
    assert listed(labels=["run=1"]) == [old, new]
    assert listed(labels=["run=1", "lab=a=b"]) == [old]


# Growth, and how a job ended


def test_only_the_task_that_ran_out_gets_more_and_only_of_that(rig):
    job = rig.submit(task_count=3, parallelism=1, retries=3, grow=2, timeout=10, needs={"MEMORY_MIB": 100})
    rig.finish(job, code=137, cause="out-of-memory")
    assert rig.usage("MEMORY_MIB") == 200
    assert limits(rig) == [10]
    rig.finish(job, code=TIME_LIMIT_EXIT)
    rig.restart_daemon()
    rig.finish(job, code=1)
    assert rig.usage("MEMORY_MIB") == 200
    assert limits(rig) == [20]
    rig.finish(job)
    assert rig.usage("MEMORY_MIB") == 100
    assert limits(rig) == [10]


@pytest.mark.parametrize(("limit", "machine", "most"), [(250, 10_000, 250), (1000, 500, 400)])
def test_growth_stops_at_the_quota_and_short_of_the_machine(rig, limit, machine, most):
    rig.limit("MEMORY_MIB", limit)
    rig.machine = ROOMY._replace(total_memory_mib=machine)
    job = rig.submit(retries=1, grow=10, needs={"MEMORY_MIB": 100})
    rig.finish(job, code=137, cause="out-of-memory")
    assert rig.usage("MEMORY_MIB") == most


def test_a_retry_by_hand_grows_too_unless_it_names_an_amount(rig):
    job = rig.submit(grow=2, needs={"MEMORY_MIB": 100})
    rig.finish(job, code=137, cause="out-of-memory")
    assert rig.why(job).reason == "OUT_OF_MEMORY"
    rig.ask("retry", job)
    assert rig.usage("MEMORY_MIB") == 200
    rig.finish(job, code=137, cause="out-of-memory")
    rig.ask("retry", job, memory_mib=250)
    assert rig.usage("MEMORY_MIB") == 250


def test_a_job_has_the_reason_that_all_its_failed_tasks_share(rig):
    job = rig.submit(task_count=2)
    rig.finish(job, 0, code=143, cause="stalled")
    rig.finish(job, 1, code=1)
    assert rig.why(job, 0).reason == "STALLED"
    assert rig.why(job).reason == "FAILED"
    rig.ask("retry", job, 1)
    rig.finish(job, 1)
    assert rig.why(job).reason == "STALLED"


def test_a_job_with_one_cancelled_task_says_that_the_rest_succeeded(rig):
    job = rig.submit(task_count=12)
    rig.ask("cancel", job, 3)
    while rig.running(job):
        rig.finish(job)
    assert rig.why(job).text == "Cancelled by request: 1 of 12 tasks; 11 succeeded."


def test_a_silent_task_is_flagged_on_its_job_until_it_is_paused(rig):
    job = rig.submit()
    rig.sleep(130)
    row = rig.row(job)
    assert row.flags == {"SILENT": 1}
    assert "silent for 2m" in row.note
    assert "silent for 2m" in row.why
    views = JobViews(rig.context)
    assert "silent for 2m" in views.why_task(rig.state.peek(job), 0).text
    assert str(job) in [row.id for row in views.page(JobQuery(problems=True)).rows]
    rig.ask("pause", job)
    assert rig.row(job).flags == {}
