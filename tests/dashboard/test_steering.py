"""These tests edit, pause and resume jobs from the dashboard."""

import psutil
import pytest

from tests.dashboard.driving import SMALL, dashboard, fill
from tests.sandbox import gate

pytestmark = pytest.mark.anyio


def running(box, job):
    return box.client.job(job).counts.get("RUNNING")


async def test_one_key_each_runs_more_or_fewer_and_brings_a_job_to_the_front(box):
    job = box.run(gate(), "sweep", task_count=9, parallelism=1)
    box.run("true", "urgent", priority=5, hold=True)
    async with dashboard(box) as person:
        await person.press("j", ">", ">")
        await person.until(lambda: running(box, job) == 3)
        await person.press("2", "<")
        await person.until(lambda: box.client.describe_job(job).spec.parallelism == 2)
        assert running(box, job) == 3
        await person.press("b")
        await person.until(lambda: box.client.job(job).priority > 5)


async def test_the_edit_dialog_refuses_with_the_numbers_and_changes_only_what_is_typed(box):
    job = box.run(gate(), "sweep", task_count=9, parallelism=2, retries=3)
    async with dashboard(box, SMALL) as person:
        await person.press("C")
        await person.sees("Edit 1 sweep on local", "At a time +now 2", "Time limit +not set")
        await fill(person, timeout="soon")
        await person.sees("Time limit: 'soon' is not a duration")
        await fill(person, timeout="1h", cpus="64")
        await person.press("enter")
        await person.sees("✗.*64", "Time limit +1h")
        assert box.client.describe_job(job).spec.timeout is None
        await fill(person, cpus="", name="renamed")
        await person.press("3", "enter")
        await person.is_on("renamed")
    spec = box.client.describe_job(job).spec
    assert spec.parallelism == 3
    assert spec.timeout == 3600
    assert spec.retries == 3


async def test_a_retry_with_more_offers_twice_the_time_that_ran_out(box):
    job = box.run(f"[ $BATCH_TASK_RETRY_ATTEMPT = 1 ] || {gate()}", timeout=0.25)
    box.ends(job, "FAILED")
    async with dashboard(box) as person:
        await person.press("R")
        await person.sees("0 ✗ failed .* timeout")
        await person.press("escape", "r")
        await person.sees("M more time or memory")
        await person.press("M")
        await person.sees("Retry 1 job", "It ran out of time", r"Time limit +0\.5s", "Reruns 1 task")
        await person.press("ctrl+u", *"5m", "enter")
        await person.is_on("✓ succeeded")
    assert box.client.describe_job(job).spec.timeout == 300


async def test_a_retry_takes_variables(box):
    job = box.run('echo "$SIZE/$NOTE"; [ "$SIZE" = 32 ]')
    box.ends(job, "FAILED")
    async with dashboard(box) as person:
        await person.press("M")
        await person.sees("Variables")
        await person.press("tab", "tab", "tab", *"SIZE")
        await person.sees("Variables: write it as NAME=VALUE")
        await person.press(*"=32 NOTE='a b'", "enter")
        await person.is_on("✓ succeeded")
    assert box.output(job) == "32/a b\n"


async def test_a_task_a_job_and_everything_are_paused_and_resumed(box):
    job = box.run(f"echo $$ > pid$BATCH_TASK_INDEX; echo started; {gate()}", task_count=2)

    def frozen():
        pids = [int((box.folder / f"pid{index}").read_text()) for index in range(2)]
        return [psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids]

    box.prints(job, "started", task=0)
    box.prints(job, "started", task=1)
    async with dashboard(box) as person:
        await person.sees("1 ● running", within="tasks")
        await person.press("2", "G", "z")
        await person.sees("0 ● running", "1 ‖ paused", within="tasks")
        await person.until(lambda: frozen() == [False, True])
        await person.press("z")
        await person.sees("1 ● running", within="tasks")
        await person.press("1", "z")
        await person.is_on("‖ paused")
        await person.until(lambda: frozen() == [True, True])
        await person.press("z")
        await person.is_on("● running")
        await person.press("Z")
        await person.sees("‖ PAUSED", "Z resumes")
        later = box.run("true", "later")
        await person.sees("later +‖ paused")
        await person.until(lambda: person.app.title.startswith("paused"))
        await person.press("Z")
        await person.sees_no("PAUSED")
        await person.until(lambda: frozen() == [False, False])
    box.ends(later)
