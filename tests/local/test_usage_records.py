"""These tests cover what is kept of use and of time: the files of history, totals, censuses and timelines."""

import math

import pytest

from batch_backend.engines.local.views import usage
from batch_backend.engines.local.views.timeline import job_timeline
from batch_backend.model.states import Outcome
from batch_backend.model.usage import TimelineQuery
from batch_backend.runner.oom import OomKills
from batch_backend.runner.usage_file import MAX_PERIODS, Period, UsageFile, read_periods
from batch_backend.scheduler.entities import AttemptResult
from tests.scheduler.rig import Rig


def test_a_history_stays_bounded_and_keeps_its_peak_and_its_cpu_time(tmp_path):
    path = str(tmp_path / "0" / "usage")
    history = UsageFile(path)
    for second in range(1, 50_001):
        memory = 900 if second == 1234 else 10
        history.add(Period(end=second, seconds=1, cpu_percent=100 * (second % 2), memory_mib=memory))
    history.close()
    periods = read_periods(path)
    assert MAX_PERIODS / 3 < len(periods) <= MAX_PERIODS
    assert periods[-1].end == 50_000
    assert max(period.memory_mib for period in periods) == 900
    assert sum(period.cpu_percent / 100 * period.seconds for period in periods) == pytest.approx(25_000)
    assert math.isnan(periods[0].gpu_percent)


def test_a_history_goes_on_after_a_torn_write_and_shows_the_time_between_as_idle(tmp_path):
    path = tmp_path / "usage"
    UsageFile(str(path)).add(Period(end=1, seconds=1, memory_mib=5))
    path.write_bytes(path.read_bytes() + b"torn")
    UsageFile(str(path)).add(Period(end=61, seconds=1, memory_mib=7))
    assert [(period.end, period.memory_mib) for period in read_periods(str(path))] == [
        (1, 5),
        (60, 0),
        (61, 7),
    ]


def test_each_new_kill_by_the_kernel_is_evidence_once(tmp_path):
    counters = tmp_path / "vmstat"
    counters.write_text("pgfault 9\noom_kill 4\nthp_fault_alloc 0\n")
    kills = OomKills(str(counters))
    kills.start_over()
    assert not kills.claim()
    counters.write_text("pgfault 9\noom_kill 5\nthp_fault_alloc 0\n")
    assert kills.claim()
    assert not kills.claim()


@pytest.fixture
def rig():
    rig = Rig()
    rig.context.clock = lambda: rig.now
    return rig


def timeline_of(rig, job, **query):
    return job_timeline(rig.context, rig.context.job(str(job)), TimelineQuery(**query))


def finish(rig, job, code, seconds):
    rig.now += seconds
    rig.finish(job, code=code, seconds=seconds)


def counts(activity):
    return activity.waiting, activity.running, activity.succeeded, activity.failed


def test_a_timeline_shows_retries_stragglers_and_what_runs_and_waits(rig):
    job = rig.submit(task_count=7, parallelism=1, retries=1)
    for code, seconds in [(0, 2), (0, 2), (0, 30), (1, 1), (0, 2), (1, 1), (1, 1)]:
        finish(rig, job, code, seconds)
    rig.now += 1
    timeline = timeline_of(rig, job)
    assert timeline.usual_seconds == 2
    assert [lane.index for lane in timeline.lanes if lane.is_straggler] == [2]
    assert [[span.outcome for span in lane.spans] for lane in timeline.lanes[3:]] == [
        ["FAILED", "SUCCEEDED"],
        ["FAILED", "FAILED"],
        ["RUNNING"],
        [],
    ]
    assert counts(timeline.activity[0]) == (6, 1, 0, 0)
    assert counts(timeline.activity[60]) == (4, 1, 2, 0)
    assert counts(timeline.activity[-1]) == (1, 1, 4, 1)
    assert [lane.index for lane in timeline_of(rig, job, lanes=1).lanes] == [2]


def test_a_large_job_keeps_few_censuses_and_shows_its_straggler_in_few_lanes(rig):
    job = rig.submit(task_count=1_000_000, parallelism=1)
    for task in range(600):
        finish(rig, job, code=int(task == 77), seconds=50 if task == 333 else 2)
    assert 100 < len(rig.store.usage.censuses(job)) <= 257
    timeline = timeline_of(rig, job, lanes=12)
    assert len(timeline.lanes) == 12
    assert [lane.index for lane in timeline.lanes if lane.is_straggler] == [333]
    assert {77, 600} <= {lane.index for lane in timeline.lanes}
    assert 999_998 in {lane.index for lane in timeline_of(rig, job, lanes=2, task=999_998).lanes}
    assert timeline.activity[60].succeeded == pytest.approx(311, abs=5)
    assert counts(timeline.activity[-1]) == (999_399, 1, 599, 1)

    rig.store.database.transact(lambda: rig.store.submissions.discard(job))
    assert rig.store.usage.censuses(job) == []


def test_totals_sum_the_cpu_time_keep_the_peak_and_go_with_the_job(rig):
    job = rig.submit(task_count=3, needs={"MEMORY_MIB": 4096})
    assert usage.job_usage(rig.context, rig.context.job(str(job))) is None
    for attempt, peak in zip(list(rig.runner.running), (100, 300, 200), strict=True):
        result = AttemptResult(
            Outcome.SUCCEEDED, exit_code=0, seconds=2, cpu_seconds=1.5, peak_memory_mib=peak
        )
        rig.runner.end(attempt, rig.now, result)
    rig.decide(*rig.runner.reports)
    totals = usage.job_usage(rig.context, rig.context.job(str(job)))
    assert totals.cpu_seconds == 4.5
    assert totals.peak_memory_mib == 300
    (suggestion,) = usage.suggestions(rig.context, rig.context.job(str(job)))
    assert suggestion.change.memory_mib == 384

    rig.store.database.transact(lambda: rig.store.submissions.discard(job))
    assert rig.store.usage.totals(job) is None
