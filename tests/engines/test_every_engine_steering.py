"""These tests are the part of every engine's contract that is about steering jobs and watching them."""

from datetime import UTC, datetime, timedelta

import psutil

from batch_backend.model.queries import JobQuery
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from tests.sandbox import until


def events(on, job):
    return " | ".join(event.description for event in on.client.describe_job(job).events)


def is_frozen(line):
    """Return whether a shell that runs this line is stopped. A pool's tasks have process ids of their own."""
    processes = psutil.process_iter(["cmdline", "status"])
    return any(
        process.info["status"] == psutil.STATUS_STOPPED and line in " ".join(process.info["cmdline"] or ())
        for process in processes
    )


def test_an_edit_takes_effect_outlasts_the_daemon_and_leaves_an_event(on):
    on.needs(Action.EDIT)
    job = on.run(f"[ $BATCH_TASK_INDEX = 0 ] && {on.gate()} && exit; sleep 600", task_count=4, parallelism=1)
    on.become(job, "RUNNING", "PENDING", "PENDING", "PENDING")
    said = on.cli("edit", job, "--parallel", "+1", "--name", "it's new", "--priority", -3).stdout
    assert "tasks at a time from 1 to 2" in said
    assert "already has" in on.cli("edit", job, "--parallel", 2, status=1).stderr
    on.kill("daemon")
    on.open()
    on.become(job, "SUCCEEDED", "RUNNING", "RUNNING", "PENDING")
    assert on.client.job("it's new").priority == -3
    assert "priority from 0 to -3" in events(on, job)

    (result,) = on.client.edit(job, timeout=1)
    assert result.applied
    assert on.ends(job, "FAILED").counts == {"SUCCEEDED": 1, "FAILED": 3}
    assert on.task(job, 1).exit_code == 50005


def test_a_retry_can_have_more_time_more_memory_and_other_variables(on):
    job = on.run('[ "$QUICK" = "it is" ] || sleep 600; sleep 1.5', timeout=1, needs={"MEMORY_MIB": 64})
    on.ends(job, "FAILED")
    change = JobChange(timeout=100, memory_mib=128, variables={"QUICK": "it is"})
    (result,) = on.client.act(Action.RETRY, job, change=change)
    assert result.applied, result.message
    newest = next(iter(on.client.jobs())).id  # Google reruns the tasks as a new job
    on.ends(newest)
    spec = on.client.describe_job(newest).spec
    assert spec.timeout == 100
    assert spec.needs["MEMORY_MIB"] == 128
    assert "memory from 64M to 128M" in events(on, job)
    assert "it is" not in events(on, job)


def test_a_paused_job_stands_still_until_it_is_resumed(on):
    job = on.run(f"touch began; {on.gate()}", task_count=2, parallelism=1)
    if Action.PAUSE not in on.client.overview().engine.actions:
        assert f"{on.engine} cannot pause jobs: " in on.cli("pause", job, status=1).stderr
        return
    until((on.folder / "began").exists)
    on.become(job, "RUNNING", "PENDING")
    on.cli("pause", job)
    on.kill("daemon")
    row = on.client.job(job)
    assert row.paused
    assert row.reason == "PAUSED"
    assert [(task.state, task.reason) for task in on.client.tasks(job)] == [
        ("RUNNING", "PAUSED"),
        ("PENDING", "PAUSED"),
    ]
    until(lambda: is_frozen(on.gate()), "the task to be frozen")
    assert on.task(job).seconds == on.task(job).seconds
    on.open()
    on.follow(row.why)
    assert not on.ends(job).paused
    assert on.task(job).counters.launches == 1
    assert "pause" in events(on, job).lower()


def test_a_job_waits_for_its_start_time_which_is_shown_on_the_readers_clock(on):
    late = on.start_if_able("notBefore", "--at", "2999-01-01T12:00Z", "--", "true")
    start = datetime.now(UTC) + timedelta(seconds=3)
    soon = on.run("true", not_before=start)
    assert on.ends(soon).start_time >= start - timedelta(seconds=1)
    why = on.json("why", late, env=on.environment | {"TZ": "Asia/Tokyo"})
    assert why["reason"] == "NOT_BEFORE"
    assert "2999-01-01 21:00" in why["text"]


def test_notify_runs_once_though_nobody_looks_and_the_daemon_has_died(on):
    told = f'echo "$BATCH_JOB_STATE $BATCH_TASKS_FAILED" >> {on.folder}/told'
    job = on.run(f"{on.gate()}; exit $BATCH_TASK_INDEX", task_count=2, notify=told)
    on.kill("daemon")
    on.box.client.overview()  # this starts a daemon, and asks it only about the local engine
    on.open()
    until(lambda: on.lines("told"))
    until(lambda: not list(on.home.glob("engines/*/notify")))
    on.ends(job, "FAILED")
    assert on.lines("told") == ["FAILED 1"]


def test_a_task_that_stalls_or_passes_its_memory_is_stopped_for_that_reason(on):
    stalled = on.start_if_able("stallTimeout", "--stall-timeout", 1, "--", "sleep", 600)
    greedy = on.run(
        "x=$(head -c 99000000 /dev/zero | tr '\\0' x); sleep 600; :",
        needs={"MEMORY_MIB": 50},
        enforce_memory=True,
    )
    assert on.ends(stalled, "FAILED").reason == "STALLED"
    assert on.ends(greedy, "FAILED").reason == "OUT_OF_MEMORY"
    assert on.task(greedy).reason == "OUT_OF_MEMORY"


def test_jobs_are_filtered_and_have_a_pace_and_a_timeline(on):
    early = on.ends(on.run("true", "early", labels={"team": "a"}))
    job = on.run(
        f"[ $BATCH_TASK_INDEX = 0 ] && sleep 1 && exit; {on.gate()}", "late", task_count=3, parallelism=1
    )
    on.become(job, "SUCCEEDED", "RUNNING", "PENDING")

    def names(**query):
        return [row.name for row in on.client.jobs(JobQuery(**query))]

    assert names(name="*r[k-m]y") == ["early"]
    assert names(labels=["team=a"]) == ["early"]
    assert names(labels=["team=b"]) == []
    assert names(since=early.end_time) == ["late", "early"]
    assert names(since=early.end_time + timedelta(seconds=1)) == ["late"]
    assert names(ended_after=early.end_time) == []
    assert names(ended_after=early.end_time - timedelta(seconds=1)) == ["early"]

    def row_with_pace():
        """Return the job once it has a pace. Google's counts of tasks can lag behind its list of them."""
        row = on.client.job(job)
        return row if row.remaining_seconds else None

    until(lambda: on.task(job, 1).attempts)
    row = until(row_with_pace)
    assert row.running_seconds >= on.task(job).seconds
    assert row.rate > 0
    assert row.remaining_seconds > 0
    timeline = on.client.timeline(job)
    assert [[span.outcome for span in lane.spans] for lane in timeline.lanes] == [
        ["SUCCEEDED"],
        ["RUNNING"],
        [],
    ]
    now = timeline.activity[-1]
    assert (now.waiting, now.running, now.succeeded) == (1, 1, 1)

    on.client.act(Action.CANCEL, job)
    assert "1 succeeded" in on.ends(job, "CANCELLED").why
