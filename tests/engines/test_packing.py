"""These tests check jobs that run several tasks in each allocation, on the real clusters."""

import pytest

from batch_backend.model.spec import Dependency
from batch_backend.model.states import Action
from tests.engines.rig import INTERRUPT
from tests.sandbox import until

LOGGED = "echo $BATCH_TASK_INDEX >> ran; echo task $BATCH_TASK_INDEX"


@pytest.fixture
def on(on_cluster):
    return on_cluster


def allocations(on):
    command = {"slurm": ["squeue", "-hr", "-o%i"], "htcondor": ["condor_q", "-af", "ProcId"]}[on.engine]
    return on.tool(*command).split()


def test_each_packed_task_has_its_own_state_log_retries_and_cancel(on):
    line = f"{LOGGED}; [ -e fixed ] || case $BATCH_TASK_INDEX in 1) exit 3;; 2|4) {on.gate()};; esac"
    job = on.start("--tasks", 7, "--pack", 4, "--retries", 1, "--shell", line)
    child = on.run("true", after=[Dependency(job=job)])
    on.become(job, "SUCCEEDED", "FAILED", "RUNNING", "PENDING", "RUNNING", "PENDING", "PENDING")
    on.says(job, "one after another", task=3)
    assert [attempt.exit_code for attempt in on.task(job, 1).attempts] == [3, 3]
    assert on.output(job, 2) == "task 2\n"
    assert "only hold the whole job" in on.cli("hold", f"{job}.3", status=1).stderr
    assert "other tasks have ended" in on.cli("retry", job, status=1).stderr
    assert "neither job can be packed" in on.cli("run", "--after-each", job, "--", "true", status=2).stderr

    on.cli("cancel", f"{job}.2,5")
    on.become(job, "SUCCEEDED", "FAILED", "CANCELLED", "SUCCEEDED", "RUNNING", "CANCELLED", "PENDING")
    on.open()
    assert on.ends(job, "FAILED").counts == {"SUCCEEDED": 4, "FAILED": 1, "CANCELLED": 2}
    assert sorted(on.lines("ran")) == list("0112346")
    on.ends(child, "SKIPPED")

    (on.folder / "ran").unlink()
    on.open("fixed")
    on.cli("retry", job)
    on.ends(child)
    assert on.ends(job).counts == {"SUCCEEDED": 7}
    assert sorted(on.lines("ran")) == list("125")
    assert len(on.task(job, 1).attempts) == 3


def test_an_allocation_that_is_cut_off_goes_on_where_it_was_and_spends_no_retry(on):
    job = on.run(f"{LOGGED}; [ $BATCH_TASK_INDEX != 1 ] || {on.gate()}", task_count=3, pack=3)
    on.become(job, "SUCCEEDED", "RUNNING", "PENDING")
    assert len(allocations(on)) == 1
    until(lambda: on.lines("ran") == ["0", "1"])
    on.client.stop_daemon()
    if on.engine == "slurm":  # this is the warning that Slurm sends before the time limit
        on.tool("scancel", "--batch", "--signal=USR1", f"{job}_0")
    else:
        on.tool(*INTERRUPT[on.engine], job)
    until(lambda: on.lines("ran") == ["0", "1", "1"])
    on.open()
    on.ends(job)
    assert on.lines("ran") == ["0", "1", "1", "2"]
    assert [attempt.outcome for attempt in on.task(job, 1).attempts] == ["LOST", "SUCCEEDED"]


def test_a_whole_packed_job_is_held_released_and_cancelled(on):
    job = on.run(f"{LOGGED}; {on.gate()}", task_count=6, pack=2, parallelism=1, hold=True)
    on.become(job, *["HELD"] * 6)
    on.cli("release", job)
    on.become(job, "RUNNING", *["PENDING"] * 5)
    (result,) = on.client.act(Action.CANCEL, job)
    assert result.applied, result.message
    assert on.ends(job, "CANCELLED").counts == {"CANCELLED": 6}
    until(lambda: not allocations(on))
    assert on.lines("ran") in ([], ["0"])


def test_an_array_that_slurm_would_refuse_is_packed_with_a_note(on_slurm):
    on = on_slurm
    done = on.cli("run", "--hold", "--tasks", 100_000, "--timeout", "10m", "--", "true")
    assert "each allocation runs 100 tasks" in done.stderr
    job = done.stdout.strip()
    assert on.tool("squeue", "-h", "-o", "%i %l") == f"{job}_[0-999] 1:00:00"
    on.cli("cancel", f"{job}.5")
    assert on.client.job(job).counts == {"HELD": 99_999, "CANCELLED": 1}
