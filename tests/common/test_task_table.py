"""These tests put the same tasks through the local and the remote table, on a clock that they supply."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from batch_backend.engines.local.views.tasks import TaskViews
from batch_backend.engines.remote.records import TaskRange
from batch_backend.engines.remote.tables import RemoteTaskTable
from batch_backend.home import Home
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import Outcome, State
from batch_backend.model.views import AttemptRow
from tests.common.remote import remote_job
from tests.scheduler.rig import Rig


class LocalJob:
    """A `LocalJob` has a task that ended for each `(exit code, seconds)`, one that runs, and some waiting."""

    def __init__(self, ended, waiting=0):
        self.rig = Rig()
        self.rig.context.clock = lambda: self.rig.now
        self.id = self.rig.submit(task_count=len(ended) + 1 + waiting, parallelism=1)
        for code, seconds in ended:
            self.rig.finish(self.id, code=code, seconds=seconds)
        self.began = self.rig.now

    def rows(self, after=0, **query):
        self.rig.now = self.began + after
        context = self.rig.context
        return TaskViews(context).page(context.job(str(self.id)), TaskQuery(**query), 0).rows


class MirroredJob:
    """A `MirroredJob` is the same as a `LocalJob`, as a remote engine records it."""

    began = 1e9

    def __init__(self, ended, waiting=0):
        start = datetime.fromtimestamp(self.began, UTC)
        tasks = []
        for code, seconds in ended:
            outcome = Outcome.FAILED if code else Outcome.SUCCEEDED
            attempt = AttemptRow(
                index=0,
                outcome=outcome,
                exit_code=code,
                start_time=start - timedelta(seconds=seconds),
                end_time=start,
                seconds=seconds,
                summary="",
            )
            tasks.append(TaskRange(first=len(tasks), state=State(outcome), attempts=[attempt]))
        attempt = AttemptRow(index=0, outcome=Outcome.RUNNING, start_time=start, summary="")
        tasks.append(TaskRange(first=len(tasks), state=State.RUNNING, attempts=[attempt]))
        if waiting:
            tasks.append(TaskRange(first=len(tasks), count=waiting, state=State.PENDING))
        self.job = remote_job("1", State.RUNNING, tasks=tasks)

    def rows(self, after=0, **query):
        now = self.began + after
        return RemoteTaskTable(self.job, TaskQuery(**query), now).page(TaskQuery(**query), now).rows


either_engine = pytest.mark.parametrize("make_job", [LocalJob, MirroredJob])


@either_engine
def test_slow_means_three_times_the_mean_and_ten_seconds_more(make_job):
    job = make_job([(0, 1), (0, 1), (0, 13)])  # the mean is 5 and the median 1
    assert job.rows(after=25)[-1].note == ""
    assert job.rows(after=26)[-1].note == "slow: others took 5s"


@either_engine
def test_nothing_is_slow_until_three_tasks_have_succeeded(make_job):
    assert make_job([(0, 1), (0, 1), (3, 1)]).rows(after=59)[-1].note == ""


def test_a_slow_task_shows_on_the_row_of_its_job():
    job = LocalJob([(0, 5)] * 3)
    job.rows(after=25)
    assert job.rig.row(job.id).note == ""
    job.rows(after=26)
    assert job.rig.row(job.id).note == "1 straggler"


def test_a_task_is_silent_a_minute_after_it_began_or_last_printed(tmp_path):
    job = LocalJob([])
    job.rig.context.home = Home(tmp_path)
    assert job.rows(after=59)[0].note == ""
    assert job.rows(after=59)[0].why is None
    assert job.rows(after=60)[0].note == "silent for 1m"
    assert job.rows(after=179)[0].why.startswith("Running, but silent for 2m.")

    marks = Path(job.rig.context.log_paths(job.id, 0, 0).marks)
    marks.parent.mkdir(parents=True)
    marks.touch()
    os.utime(marks, (job.began + 200, job.began + 200))
    assert job.rows(after=259)[0].note == ""
    assert job.rows(after=260)[0].note == "silent for 1m"


@either_engine
def test_filters_orders_and_folds(make_job):
    job = make_job([(0, 2), (0, 9), (3, 5), (4, 1), (3, 7)], waiting=10)

    def shown(**query):
        return [row.index for row in job.rows(after=6, **query)]

    folded = job.rows(fold=True)
    assert [(row.index, row.count) for row in folded[2:]] == [(0, 2), (2, 1), (3, 1), (4, 1), (5, 1), (6, 10)]
    assert [row.why for row in folded[:2]] == ["2 tasks failed with exit 3.", "1 task failed with exit 4."]
    assert shown(failure=folded[0].failure, fold=True) == [2, 4]
    assert shown(failure=folded[0].failure, text="3-9") == [4]
    assert shown(text="exit 4") == [3]
    assert shown(text="none") == []
    assert shown(text="run") == [5]
    assert shown(problems=True) == [2, 3, 4]
    assert shown(states=[State.QUEUED], limit=2) == [6, 7]
    assert shown(order="state", limit=5) == [2, 3, 4, 5, 6]
    assert shown(order="slowest") == [1, 4, 5, 2, 0, 3]
    assert shown(anchor="8", lead=1, limit=3) == [7, 8, 9]
