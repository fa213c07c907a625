"""These tests check what we make of a cluster's queue, on rows and journals recorded from real clusters.

They need no cluster. record_queues.py made the recordings, and shows the job behind each.
"""

import copy
import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.jobs import JobCache, MirrorSnapshot
from batch_backend.engines.cluster.memos import job_memo, with_memo
from batch_backend.engines.cluster.submitter import new_job
from batch_backend.engines.htcondor.queue import QueueReader
from batch_backend.engines.slurm import queue
from batch_backend.model.spec import JobSpec

DATA = Path(__file__).parent.parent / "data" / "clusters"
NOTHING = {"factories": [], "queue": [], "history": []}


class Replay:
    """A `Replay` polls one recorded job, and keeps its record from poll to poll as the mirror would."""

    def __init__(self, cluster, name, root, monkeypatch):
        recording = json.loads((DATA / cluster / f"{name}.json").read_text())
        self.cluster = cluster
        self.moments = recording["moments"]
        self.now = None
        monkeypatch.setattr(time, "time", lambda: self.now)
        self._id = recording["id"]
        self._mirror = SimpleNamespace(jobs={}, specs={})
        self._reader = QueueReader(root)
        self._cache = JobCache(root)
        self._request = recording["request"]
        if self._request:
            spec = JobSpec.model_validate(recording["spec"])
            self.folder = JobFolder(root, self._request)
            self._mirror.specs[self._request] = spec
            self._mirror.jobs[self._request] = new_job(self._request, spec, self._id, created=1, hold=False)

    def poll(self, moment, *, listed=None, files=None, later=10, is_kept=True):
        """Poll `later` seconds after the moment. `listed` and `files` replace what was recorded then."""
        recorded = self.moments[moment]
        self.now = recorded["time"] + later
        if self._request:
            self._put_files(recorded["files"] if files is None else files)
        listed = copy.deepcopy(listed or recorded)
        known = MirrorSnapshot(self._mirror)
        if self.cluster == "htcondor":
            found = self._reader.jobs(listed["queue"], listed["history"], listed["factories"], known)
        else:
            # The recordings lack the fields that were added later, which come last.
            lines = [queue.SqueueLine(*line.split("|")) for line in listed["queue"]]
            printed = "".join(f"{queue.GAP.join(line)}{queue.END}\n" for line in lines)
            entries = queue.by_job(queue.lines_by_job(printed), [], known)
            found = self._cache.jobs(entries, queue.listing, known)
            found |= self._cache.vanished(found, known)
        if is_kept:
            self._mirror.jobs |= found
        (job,) = (job for job in self._mirror.jobs.values() if job.id == self._id)
        return job

    def _put_files(self, files):
        self.folder.write(files)
        orders = []
        for line in files.get("orders", "").splitlines():
            verb, submit_id, *numbers = line.split()
            orders.append([verb, submit_id, *map(int, numbers)])
        if orders:
            self._mirror.jobs[self._request] = with_memo(self._mirror.jobs[self._request], {"orders": orders})


@pytest.fixture(params=["htcondor", "slurm"])
def replay(request, tmp_path, monkeypatch):
    """Return a function that begins the replay of the recording with a given name."""
    return lambda name: Replay(request.param, name, tmp_path, monkeypatch)


def states(job):
    return [tasks.state for tasks in job.tasks for _ in tasks.indexes]


def attempts(job, index=0):
    return [(attempt.outcome, attempt.exit_code) for attempt in job.task(index).attempts]


def test_an_array_runs_within_its_parallelism_and_ends_as_its_journals_say(replay):
    array = replay("array")
    job = array.poll("running")
    assert job.state == "RUNNING"
    assert states(job) == ["RUNNING", "RUNNING", "PENDING"]
    assert job.task(2).why.reason == "PARALLELISM"
    assert job.end_time is None

    job = array.poll("ended")
    assert job.state == "FAILED"
    assert states(job) == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert attempts(job, 1) == [("FAILED", 3), ("FAILED", 3)]
    assert job.task(1).counters.launches == 2
    assert job.end_time == max(tasks.attempts[-1].end_time for tasks in job.tasks)
    assert [event.description for event in job.events] == [
        "Submitted",
        "Now running",
        "Now failed",
    ]


def test_a_job_is_made_anew_only_while_something_about_it_can_change(replay):
    array = replay("array")
    running = array.poll("running")
    files = dict(array.moments["running"]["files"])
    files["tasks/1.journal"] = array.moments["ended"]["files"]["tasks/1.journal"]
    assert attempts(running, 1) == [("RUNNING", None)]
    assert len(attempts(array.poll("running", files=files), 1)) == 2

    ended = array.poll("ended")
    assert array.poll("ended") is ended


def test_journals_tell_how_a_job_ended_that_the_cluster_has_forgotten(replay):
    job = replay("array").poll("ended", listed=NOTHING)
    assert states(job) == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert job.task(1).exit_code == 3


def test_a_task_that_vanishes_is_unknown_until_its_journal_shows_up(replay):
    array = replay("array")
    array.poll("running")
    job = array.poll("running", listed=NOTHING)
    assert states(job) == ["UNKNOWN"] * 3
    assert attempts(job) == [("LOST", None)]
    assert attempts(job, 2) == []

    job = array.poll("ended", listed=NOTHING)
    assert states(job)[:2] == ["SUCCEEDED", "FAILED"]
    assert not job_memo(job)["watch"]


def test_a_journal_that_stays_silent_is_given_up_on(replay):
    array = replay("array")
    assert job_memo(array.poll("running", listed=NOTHING))["watch"]
    job = array.poll("running", listed=NOTHING, later=600)
    assert not job_memo(job)["watch"]
    assert job.state == "UNKNOWN"


def test_a_journal_line_that_was_cut_short_is_ignored(replay):
    array = replay("array")
    files = dict(array.moments["ended"]["files"])
    files["tasks/0.journal"] = files["tasks/0.journal"].removesuffix("\n")
    job = array.poll("ended", listed=NOTHING, files=files)
    assert job.task(0).state == "UNKNOWN"
    assert attempts(job) == [("SUCCEEDED", 0)]


def test_a_task_that_failed_without_a_journal_could_not_write_to_the_folder(replay):
    array = replay("array")
    job = array.poll("ended", files={})
    assert states(job) == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert job.task(1).cause == "a failure to start"
    assert str(array.folder.path) in job.task(1).advice


@pytest.mark.parametrize(("later", "state"), [(0, "RUNNING"), (600, "PENDING")])
def test_a_task_listed_as_waiting_runs_if_it_began_after_the_queue_was_asked(replay, later, state):
    waiting = replay("skipped")
    moment = waiting.moments["waiting"]
    submit_id = waiting.poll("waiting").id
    journal = f"{moment['time'] * 1000:.0f} {submit_id} began 0 node1\n"
    waiting = replay("skipped")
    assert waiting.poll("waiting", files={"tasks/0.journal": journal}, later=later).task(0).state == state


def test_cancelled_tasks_that_leave_no_row_are_known_from_our_orders(replay):
    cancel = replay("cancel")
    job = cancel.poll("one")
    assert states(job) == ["RUNNING", "PENDING", "CANCELLED", "PENDING"]
    job = cancel.poll("all")
    assert job.state == "CANCELLED"
    assert states(job) == ["CANCELLED"] * 4
    assert {tasks.why.text for tasks in job.tasks} == {"Cancelled by request."}
    assert attempts(job) == [("CANCELLED", None)]


def test_a_held_array_is_held_even_where_the_cluster_has_not_made_its_tasks(replay):
    job = replay("hold").poll("held")
    assert job.state == "HELD"
    assert states(job) == ["HELD"] * 3
    assert job.task(0).why.note == "by you"


@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        ("launch_limit", "launched 1 time, and its launch limit is 1", [("FAILED", 3)]),
        ("no_folder", "cannot enter the folder '/work/missing'", []),
    ],
)
def test_a_task_that_had_itself_held_says_why(replay, name, words, expected):
    job = replay(name).poll("held")
    assert job.state == "HELD"
    assert words in job.why.text
    assert attempts(job) == expected


def test_an_attempt_that_the_cluster_interrupted_is_lost(replay):
    job = replay("interrupted").poll("again")
    assert attempts(job) == [("LOST", None), ("RUNNING", None)]
    assert job.task(0).counters.exceptions == 1


def test_a_task_stopped_by_fail_fast_is_cancelled_though_the_cluster_says_failed(replay):
    job = replay("fail_fast").poll("ended")
    assert job.state == "FAILED"
    assert states(job) == ["FAILED", "CANCELLED"]
    assert job.task(1).why.note == "fail-fast"


def test_a_retry_is_part_of_the_same_job_and_overrules_the_failure(replay):
    retry = replay("retry")
    failed = retry.poll("failed")
    assert states(failed) == ["SUCCEEDED", "FAILED"]
    job = retry.poll("retried")
    assert job.state == "SUCCEEDED"
    assert job.key == failed.key
    assert len(job.aliases) == 1
    assert attempts(job, 0) == [("SUCCEEDED", 0)]
    assert attempts(job, 1) == [("FAILED", 1), ("SUCCEEDED", 0)]


def test_every_task_is_skipped_when_a_dependency_fails(replay):
    skipped = replay("skipped")
    job = skipped.poll("waiting")
    assert job.state == "QUEUED"
    assert job.why.reason == "DEPENDENCY"
    job = skipped.poll("skipped")
    assert states(job) == ["SKIPPED"] * 3
    assert job.why.text.startswith("Never run, as job ")
    assert job.start_time is None


def test_a_native_job_has_the_attempts_that_the_queue_tells_of(replay):
    native = replay("native")
    job = native.poll("running")
    assert job.spec.task_count == 3
    assert attempts(job) == [("RUNNING", None)]
    job = native.poll("ended")
    assert states(job) == ["SUCCEEDED", "FAILED", "FAILED"]
    assert [attempts(job, index) for index in range(3)] == [
        [("SUCCEEDED", 0)],
        [("FAILED", 3)],
        [("FAILED", 137)],
    ]
    assert job.task(2).attempts[0].signal == 9
    assert native.poll("ended", listed=NOTHING) is job


def test_a_change_is_not_lost_with_the_poll_that_first_saw_it(replay):
    """A poll may time out, and one of Slurm reads the queue's lines again once it has the accounts."""
    native = replay("native")
    native.poll("running")
    assert native.poll("ended", is_kept=False).state == "RUNNING"
    assert native.poll("ended").state == "FAILED"


def test_a_native_job_that_vanishes_is_unknown_and_its_attempt_lost(replay):
    native = replay("native")
    native.poll("running")
    job = native.poll("running", listed=NOTHING)
    assert job.state == "UNKNOWN"
    assert attempts(job) == [("LOST", None)]
    assert job.end_time is not None


def test_a_time_of_zero_is_no_time(replay):
    native = replay("native")
    listed = copy.deepcopy(native.moments["ended"])
    if native.cluster == "htcondor":
        for ad in listed["history"]:
            ad["JobCurrentStartDate"] = ad["EnteredCurrentStatus"] = 0
    else:
        lines = [queue.SqueueLine(*line.split("|")) for line in listed["queue"]]
        listed["queue"] = ["|".join(line._replace(starttime="0", endtime="0")) for line in lines]
    job = native.poll("ended", listed=listed)
    assert job.start_time is None
    assert job.end_time > job.create_time
