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


def stop_allocation(on, job, allocation):
    """Cancel one allocation with the cluster's own tool."""
    if on.engine == "slurm":
        on.tool("scancel", f"{job}_{allocation}")
    else:
        on.tool("condor_rm", f"{job}.{allocation}")


def outcomes(on, job, task):
    return [attempt.outcome for attempt in on.task(job, task).attempts]


KILL_ALLOCATION = (
    "parent() { cut -d ' ' -f 4 /proc/$1/stat; }; script=$(parent $PPID); "
    "grep -q job.sh /proc/$script/cmdline && kill -KILL $(parent $script) $script $PPID $$"
)
"""This kills the allocation's script, the task's script, `timeout` and the task, as a lack of memory may."""


def test_an_allocation_that_is_cancelled_from_outside_is_made_up_for_while_the_others_run(on):
    line = (
        f"{LOGGED}; case $BATCH_TASK_INDEX.$BATCH_TASK_RETRY_ATTEMPT in "
        f"1.1) sleep 600;; 1.*) exit 3;; 3.*) {on.gate()};; esac"
    )
    job = on.run(line, task_count=4, pack=3, retries=1)
    until(lambda: sorted(on.lines("ran")) == list("0113"))
    on.become(job, "SUCCEEDED", "RUNNING", "PENDING", "RUNNING")
    stop_allocation(on, job, 0)
    on.become(job, "SUCCEEDED", "FAILED", "SUCCEEDED", "RUNNING")
    assert outcomes(on, job, 1) == ["FAILED", "LOST", "FAILED"]
    on.open()
    assert on.ends(job, "FAILED").counts == {"SUCCEEDED": 3, "FAILED": 1}
    assert sorted(on.lines("ran")) == list("011123")
    assert any("2 tasks again" in event.description for event in on.client.describe_job(job).events)


@pytest.mark.parametrize("allocations", [1, 2])
def test_a_packed_job_that_is_cancelled_whole_from_outside_stays_cancelled(on, allocations):
    job = on.run(f"{LOGGED}; {on.gate()}", task_count=4, pack=4 // allocations)
    until(lambda: len(on.lines("ran")) == allocations)
    on.tool("scancel" if on.engine == "slurm" else "condor_rm", job)
    assert on.ends(job, "CANCELLED").counts == {"CANCELLED": 4}


def test_a_task_that_kills_its_allocation_twice_fails_and_the_others_run_once(on):
    line = f"{LOGGED}; [ $BATCH_TASK_INDEX = 1 ] || exit 0; {KILL_ALLOCATION}"
    job = on.run(line, task_count=4, pack=4)
    assert on.ends(job, "FAILED").counts == {"SUCCEEDED": 3, "FAILED": 1}
    assert on.lines("ran") == list("01123")
    assert outcomes(on, job, 1) == ["LOST", "FAILED"]
    assert on.task(job, 1).exit_code == 137


def test_allocations_that_finish_nothing_are_given_up_on(on_slurm):
    on = on_slurm
    job = on.run(f"{LOGGED}; {KILL_ALLOCATION}", task_count=9, pack=9)
    assert on.ends(job, "FAILED").counts == {"FAILED": 9}
    assert on.lines("ran") == list("00112")
    assert "before its turn" in on.client.why(job, 8).text
    until(lambda: "finished no task" in on.client.describe_job(job).events[-1].description)


def test_tasks_that_were_cut_off_keep_to_the_limit_on_parallelism_and_can_be_cancelled(on):
    line = f"{LOGGED}; [ $BATCH_TASK_INDEX != 3 ] || {on.gate()}; [ -e killed ] && exit; touch killed; "
    job = on.run(line + KILL_ALLOCATION, task_count=4, pack=3, parallelism=1)
    child = on.run("true", after=[Dependency(job=job, when="any")])
    on.become(job, "PENDING", "PENDING", "PENDING", "RUNNING")
    on.says(job, "submitted again", task=0)
    on.cli("cancel", f"{job}.0,2")
    on.become(job, "CANCELLED", "PENDING", "CANCELLED", "RUNNING")
    on.open()
    on.ends(child)
    on.become(job, "CANCELLED", "SUCCEEDED", "CANCELLED", "SUCCEEDED")
    assert on.lines("ran") == list("031")


@pytest.mark.thorough
@pytest.mark.timeout(300)
def test_an_allocation_that_reaches_slurms_time_limit_goes_on_in_another(on_slurm):
    on = on_slurm
    line = f"{LOGGED}; [ $BATCH_TASK_INDEX.$BATCH_TASK_RETRY_ATTEMPT != 0.0 ] || sleep 600"
    job = on.run(line, task_count=2, pack=2)
    child = on.run("true", after=[Dependency(job=job)])
    until(lambda: on.lines("ran"))
    on.tool("scontrol", "update", f"JobId={job}_0", "EndTime=now+2")  # Slurm looks twice a minute
    assert on.client.wait(job, 200).state == "SUCCEEDED"
    assert on.tool("squeue", "-h", "-t", "all", "-j", job, "-o%T") == "TIMEOUT"
    assert on.lines("ran") == list("001")
    assert outcomes(on, job, 0) == ["LOST", "SUCCEEDED"]
    on.reaches(child, "SUCCEEDED")


@pytest.mark.parametrize(("first_pack", "second_pack"), [(2, None), (None, 3)])
def test_each_task_follows_its_own_though_either_job_is_packed(on, first_pack, second_pack):
    line = f"{on.gate()}; [ $BATCH_TASK_INDEX != 1 -o -e fixed ] && touch made-$BATCH_TASK_INDEX"
    first = on.run(line, task_count=4, pack=first_pack)
    packing = ["--pack", second_pack] if second_pack else []
    second = on.start("--after-each", first, *packing, "--shell", f"ls made-$BATCH_TASK_INDEX && {LOGGED}")
    on.open()
    on.become(second, "SUCCEEDED", "SKIPPED", "SUCCEEDED", "SUCCEEDED")
    on.ends(first, "FAILED")
    on.open("fixed")
    on.cli("retry", first)
    on.ends(second)
    assert sorted(on.lines("ran")) == list("0123")


def test_on_slurm_an_allocation_starts_once_the_tasks_that_its_own_follow_have_ended(on_slurm):
    on = on_slurm
    first = on.run(
        f"[ $BATCH_TASK_INDEX != 3 ] || {on.gate()}; [ $BATCH_TASK_INDEX != 0 ]", task_count=4, pack=4
    )
    second = on.start("--after-each", first, "--pack", 2, "--", "true")
    on.become(second, "SKIPPED", "SUCCEEDED", "PENDING", "PENDING")
    on.open()
    on.become(second, "SKIPPED", "SUCCEEDED", "SUCCEEDED", "SUCCEEDED")
