"""These tests steer real tasks, with the daemon killed in between."""

from datetime import UTC, datetime, timedelta

import psutil

from batch_backend.model.queries import JobQuery
from tests.sandbox import gate, until

HUNGRY = """import os, time
data = b"x" * 60_000_000
while not os.path.exists("go"):
    time.sleep(0.02)
"""


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def events(box, job):
    return [event.description for event in box.client.describe_job(job).events]


def test_a_pause_survives_the_daemon_and_a_resume_thaws(box):
    job = box.run(f"echo $$; {gate()}")
    pid = int(until(lambda: box.output(job)))
    assert "froze 1 running task" in box.client.pause_all().message
    box.kill("daemon")
    later = box.client.submit(box.submission("true"))
    assert "Everything is paused" in later.notes[0]
    until(lambda: is_stopped(pid), "it to freeze")
    assert box.client.overview().paused
    assert box.client.job(later.id).reason == "PAUSED"
    assert box.task(job).state == "RUNNING"
    assert box.task(job).reason == "PAUSED"

    box.client.resume_all()
    box.kill("daemon")
    box.ends(later.id)
    until(lambda: not is_stopped(pid), "it to thaw")
    assert "Everything was paused, and this job with it." in events(box, job)

    box.client.pause(job)
    until(lambda: is_stopped(pid), "it to freeze again")
    box.client.act("cancel", job)
    box.ends(job, "CANCELLED")


def test_an_edit_says_what_changed_and_one_that_cannot_fit_gives_the_numbers(box):
    job = box.run(gate(), task_count=2, gang=True)
    box.reaches(job, "RUNNING")
    (too_big,) = box.client.edit(job, cpus=3)
    assert not too_big.applied
    assert "wants 6 CPUS at once, but the limit is 4" in too_big.message
    assert "needs all 2 tasks at once" in box.client.edit(job, parallelism=1)[0].message
    assert "only a whole job" in box.client.edit(f"{job}.0", priority=1)[0].message
    assert "already has these settings" in box.client.edit(job, priority=0)[0].message

    box.client.edit(job, name="renamed", timeout=0.1)
    box.kill("daemon")
    why = box.ends("renamed", "FAILED").why
    assert why.count("time limit") == 1
    assert "An edit changed name from job to renamed and time limit from none to 0.1s." in events(box, job)


def test_a_retry_sets_variables_without_showing_them(box):
    job = box.run('test "${#TOKEN}" = 7', variables={"TOKEN": "old"})
    box.ends(job, "FAILED")
    said = box.cli("retry", job, "--env", "TOKEN=hunter2", "--memory", "10M", "--wait")
    assert "hunter2" not in said.stdout + said.stderr + box.cli("describe", job, "--json").stdout
    assert any("memory from none to 10M and the value of TOKEN" in text for text in events(box, job))


def test_a_job_starts_at_its_time_under_a_new_daemon_and_notifies(box):
    box.prepare()
    start = datetime.now(UTC) + timedelta(seconds=2)
    box.settings("on_finish = 'touch wrong'")
    job = box.run("true", not_before=start, notify='echo "$BATCH_JOB_STATE" > new; mv new notified')
    box.kill("daemon")
    assert box.ends(job).start_time >= start
    until((box.folder / "notified").exists, "the command to run")
    assert (box.folder / "notified").read_text() == "SUCCEEDED\n"
    assert not (box.folder / "wrong").exists()


def test_settings_are_read_again_and_wrong_ones_leave_the_old_in_force(box):
    pid = box.client.daemon_status().pid
    box.settings("gpus = ['0', '1']\non_finish = 'touch finished'")
    until(lambda: box.client.quotas()[2].limit == 2, "the daemon to notice by itself")

    box.settings("gpus = []\nkill_grace = 'soon'")
    assert "line 2: kill_grace" in box.client.overview().settings_error
    assert "line 2: kill_grace" in (box.home / "daemon.log").read_text()
    status = box.cli("daemon", "status")
    assert "line 2: kill_grace" in status.stdout + status.stderr
    assert "line 2: kill_grace" in box.cli("run", "--gpus", "2", "--wait", "--", "true").stderr
    until((box.folder / "finished").exists, "on_finish to run")

    box.settings("kill_grace = 3")
    overview = box.client.overview()
    assert overview.settings_error is None
    assert overview.engine.kill_grace == 3
    assert box.client.daemon_status().pid == pid


def test_a_task_over_its_memory_is_flagged_and_if_that_is_enforced_grows_until_it_fits(box):
    (box.folder / "hungry.py").write_text(HUNGRY)
    hungry = "python hungry.py"
    flagged = box.run(hungry, needs={"MEMORY_MIB": 20})
    until(lambda: box.client.overview().flags == {"OVER_MEMORY": 1}, "it to be flagged")
    assert [job.id for job in box.client.jobs(JobQuery(problems=True))] == [flagged]

    box.settings("enforce_memory = true")
    grown = box.run(hungry, needs={"MEMORY_MIB": 20}, grow=10)
    assert box.ends(grown, "FAILED").reason == "OUT_OF_MEMORY"
    box.client.act("retry", grown)
    box.reaches(grown, "RUNNING")
    assert box.client.quotas()[1].usage == 20 + 200
    box.open()
    box.ends(grown)
    box.ends(flagged)
