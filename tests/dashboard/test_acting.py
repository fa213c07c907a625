"""These tests cancel, retry, hold and delete from the dashboard."""

import re

import pytest

from batch_backend.model.queries import TaskQuery
from batch_backend.model.spec import Dependency
from batch_tui.keys import COMMANDS
from tests.dashboard.driving import SMALL, WIDE, dashboard
from tests.sandbox import gate

pytestmark = pytest.mark.anyio

THREE_CAUSES = """
[ $BATCH_TASK_RETRY_ATTEMPT = 0 ] && [ $((BATCH_TASK_INDEX % 5)) = 2 ] || exit 0
case $((BATCH_TASK_INDEX / 5 % 10)) in
  [0-4]) cat /data/s$BATCH_TASK_INDEX.txt;;
  [5-7]) printf 'Traceback (most recent call last):\\n  File "a.py", line 8, in read\\n' >&2
         echo "ValueError: bad record $BATCH_TASK_INDEX" >&2; exit 1;;
  *) kill -SEGV $$;;
esac
"""


async def test_three_causes_in_a_thousand_tasks_are_seen_read_and_retried_within_ten_keys(box):
    job = box.run(THREE_CAUSES, task_count=1000)
    box.client.wait(job)
    async with dashboard(box) as person:
        await person.sees("×100 ✗ cat: ", "×60 ✗ ValueError: bad record", r"×40 ✗ exit 139 \(SIGSEGV")
        await person.press("enter", "j")
        await person.sees("E Traceback", 'File "a.py"', within="log-4")
        await person.press("r")
        await person.sees("60 tasks that failed")
        await person.press("y")
        await person.until(lambda: box.client.job(job).counts == {"SUCCEEDED": 860, "FAILED": 140})
        await person.sees_no("ValueError", within="tasks")
        assert person.presses <= 10


@pytest.mark.parametrize("size", [WIDE, SMALL])
async def test_cancel_says_what_is_hit_and_enter_is_the_safe_choice(box, size):
    job = box.run(f"[ $BATCH_TASK_INDEX = 0 ] || {gate()}", "align", task_count=6, parallelism=2)
    box.run("true", "report", after=[Dependency(job=job)])
    async with dashboard(box, size) as person:
        await person.until(lambda: box.client.job(job).counts == {"SUCCEEDED": 1, "RUNNING": 2, "PENDING": 3})
        await person.press("j", "c")
        await person.sees(
            r"Cancel 1 align on local@.*\?",
            "Stops +2 running tasks: TERM, then KILL after 10s",
            "Drops +3 tasks",
            "Skips +2 report",
            "Keeps +1 result",
            "Frees +2 cpu",
        )
        await person.press("enter")
        await person.sees_no("Frees")
        assert box.client.job(job).state == "RUNNING"
        await person.press("c", "y")
        await person.sees("align +⊘ cancelled", "report +– skipped")
        await person.press("r")
        await person.sees("Revives +2 report")
        box.open()
        await person.press("y")
        await person.sees("report +✓ succeeded")


async def test_the_target_is_frozen_when_the_confirmation_opens(box):
    box.run(gate(), "old")
    async with dashboard(box) as person:
        await person.is_on("old")
        await person.press("c")
        await person.sees("Cancel 1 old")
        box.run(gate(), "new")
        await person.press("y")
        await person.sees("old +⊘ cancelled", "new +● running")


async def test_marks_are_acted_on_together_with_a_result_for_each(box):
    box.client.wait(box.run("true", "done"))
    for name in ("a1", "a2", "b1"):
        box.run("true", name, hold=True)
    async with dashboard(box) as person:
        await person.is_on("b1")
        await person.press("*")
        await person.sees("4 marked")
        await person.press("/", "a", "enter", "c")
        await person.sees("Cancel 3 jobs", "Hidden +2 marked rows", "Unchanged +1 done had already finished")
        await person.sees(r"Jobs +b1 \(4\), a2 \(3\), a1 \(2\)")
        await person.press("y")
        await person.sees("3 jobs cancelled, 1 job had already finished")
        await person.sees_no("marked")
    assert [row.state for row in box.client.jobs()] == ["CANCELLED"] * 3 + ["SUCCEEDED"]


async def test_marked_tasks_are_cancelled_and_their_siblings_go_on(box):
    job = box.run(gate(), task_count=4)
    async with dashboard(box) as person:
        await person.sees("3 ● running")
        await person.press("2", "g", "space", "j", "space", "c")
        await person.sees("Cancel tasks of 1 job", "Tasks +0, 2")
        await person.press("y")
        await person.until(lambda: box.client.job(job).counts == {"CANCELLED": 2, "RUNNING": 2})
    assert [task.index for task in box.client.tasks(job, TaskQuery(states=["CANCELLED"]))] == [0, 2]


async def test_a_group_opens_into_its_tasks(box):
    box.client.wait(
        box.run('echo "Error: kind $((BATCH_TASK_INDEX % 3))"; exit $((BATCH_TASK_INDEX % 3))', task_count=14)
    )
    async with dashboard(box) as person:
        await person.sees("×5 ✗ Error: kind 1", "×4 ✗ exit 2: Error: kind 2")
        await person.press("enter", "j", "enter")
        await person.sees("with exit 2", " 2 ✗ failed", "11 ✗ failed", within="tasks")
        assert " 4 ✗" not in person.pane("tasks")
        await person.press("escape")
        await person.is_on("×4", "tasks")


async def test_hold_and_release_share_a_key(box):
    box.run(gate(), "hog", needs={"CPUS": 4})
    box.run("true", "next")
    async with dashboard(box) as person:
        await person.is_on("next +○ queued")
        await person.press("p")
        await person.is_on("next +‖ held")
        await person.press("p", "y")
        await person.is_on("next +○ queued")


async def test_delete_asks_and_refuses_a_job_that_is_not_over(box):
    box.client.wait(box.run("true", "over"))
    box.run(gate(), "busy")
    async with dashboard(box) as person:
        await person.is_on("busy +● running")
        await person.press("X")
        await person.sees("cancel it first")
        await person.press("j", "X")
        await person.sees("Delete 1 over", "for good")
        await person.press("y")
        await person.sees_no("over", within="jobs")


async def test_a_retry_with_nothing_failed_says_so(box):
    box.client.wait(box.run("true"))
    async with dashboard(box) as person:
        await person.press("r")
        await person.sees("has nothing failed")


async def test_read_only_keys_explain_themselves_and_do_nothing(box):
    job = box.run(gate())
    async with dashboard(box, read_only=True) as person:
        await person.is_on("running")
        for command in COMMANDS.values():
            if command.mutates and command.keys:
                await person.press(command.keys.split()[0])
                await person.sees(re.escape(f"▌ {command.help}: this"), "c cancel")
                assert len(person.app.screen_stack) == 2
                await person.press("y")
    assert box.client.job(job).state == "RUNNING"


async def test_keys_can_be_remapped(box):
    box.settings('[dashboard.keys]\ncancel = "x, F9"\nhelp = "s"\n')
    box.run(gate())
    async with dashboard(box) as person:
        await person.sees("x cancel", "s help", ": submit", "running")
        await person.press("c")
        assert len(person.app.screen_stack) == 2
        await person.press("f9", "y")
        await person.sees("cancelled")
