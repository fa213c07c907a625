"""These tests move about in the jobs table and the tasks table."""

import re

import pytest

from batch_backend.model.states import Action
from batch_tui import formatting
from tests.dashboard.driving import SMALL, dashboard
from tests.sandbox import gate

pytestmark = pytest.mark.anyio


def ids(person):
    return re.findall(r"^.[ ›][ *] *(\d+) ", person.pane("jobs"), re.MULTILINE)


async def test_the_first_run_teaches_and_its_palette_runs_the_sample(box):
    async with dashboard(box) as person:
        await person.sees("No jobs yet", "submit a command", "batch-tui run -- make test")
        await person.press(":", "enter")
        await person.sees("report", "fetch .* succeeded")
        await person.is_on("align")


async def test_rows_and_gauges_change_as_the_jobs_do(box):
    async with dashboard(box) as person:
        box.run(gate(), "worker", needs={"CPUS": 3})
        await person.sees(r"worker +● running", r"cpu \S+ 3/4", "● 1 running")
        box.open()
        await person.sees(r"worker +✓ succeeded +■{10} +1/1", r"cpu \S+ 0/4", "✓ 1 worker succeeded")


async def test_the_cursor_follows_its_job_through_new_rows_sorting_and_resizing(box):
    for name in ("cat", "ant", "bee"):
        box.run("true", name, hold=True)
    async with dashboard(box) as person:
        await person.is_on("bee")
        await person.press("j")
        box.run("true", "dog", hold=True)
        await person.sees("dog")
        assert "ant" in person.cursor()
        await person.press("O", "O", "O")
        await person.until(lambda: ids(person) == ["2", "3", "1", "4"])
        await person.pilot.resize_terminal(*SMALL)
        await person.sees(r"\[1 Jobs\]  2 Tasks")
        assert "ant" in person.cursor()


async def test_when_its_job_is_deleted_the_cursor_stays_put_and_the_mark_goes(box):
    for name in ("one", "two", "three"):
        box.client.wait(box.run("true", name))
    async with dashboard(box) as person:
        await person.is_on("three")
        await person.press("j", "space", "k")
        await person.sees("1 marked")
        box.client.act(Action.DELETE, "two")
        await person.is_on("one")
        await person.sees_no("marked")


async def test_a_long_table_is_paged_from_end_to_end(box):
    for _ in range(150):
        box.run("true", hold=True)
    async with dashboard(box) as person:
        await person.is_on("150")
        await person.press("G")
        await person.is_on(" 1 job")
        await person.sees("150 of 150")
        await person.press("pageup", "pageup", "k")
        await person.is_on(" 26 job")
        await person.press("g")
        await person.is_on("150")
        assert len(person.app.screen.panes.jobs.view.rows) <= 36


async def test_filters_narrow_the_jobs_and_say_when_nothing_matches(box):
    for name, line in (("align", "true"), ("plots", "exit 3"), ("realign", "true")):
        box.client.wait(box.run(line, name))
    async with dashboard(box) as person:
        await person.press("/", *"ALI", "enter")
        await person.until(lambda: ids(person) == ["3", "1"])
        await person.press("!")
        await person.sees("0 of 3 match")
        await person.press("escape", "!")
        await person.until(lambda: ids(person) == ["2"])


async def test_a_million_tasks_are_one_row_that_opens(box):
    box.run("true", task_count=1_000_000, hold=True)
    async with dashboard(box) as person:
        await person.sees("0-999999 ‖ held", within="tasks")
        await person.press("enter", "enter")
        await person.sees("1 of 1,000,000")
        await person.press("G")
        await person.is_on("999999 ‖ held", "tasks")
        await person.press("escape")
        await person.is_on("0-999999", "tasks")


async def test_a_task_keeps_its_logs_in_view_when_it_is_folded_into_its_neighbours(box):
    box.run(f'echo "I am $BATCH_TASK_INDEX"; [ $BATCH_TASK_INDEX != 9 ] || {gate()}', task_count=20)
    async with dashboard(box) as person:
        await person.until(lambda: box.client.job("1").counts.get("SUCCEEDED") == 19)
        await person.sees("10-19 ✓")
        await person.press("2", "g", "j")
        await person.sees("I am 9")
        box.open()
        await person.is_on("0-19 ✓", "tasks")
        await person.sees("I am 9", r"1\.9 · attempt")


async def test_a_waiting_job_says_why_in_its_row_the_why_line_and_the_gauge(box):
    box.client.set_limit("SSD_TOTAL_GB", 500)
    box.run(gate(), "train", needs={"SSD_TOTAL_GB": 394})
    box.run("true", "finetune", needs={"SSD_TOTAL_GB": 118})
    async with dashboard(box) as person:
        await person.is_on("finetune.*short of 12G ssd")
        await person.sees(r"limit 500, usage 394, wanted 118; \w+ by 1 train", "394/500G ! 1 waiting")
        assert person.text.splitlines()[1].count("!") == 1


async def test_the_table_in_use_takes_the_width_that_its_text_needs(box):
    cause = "Error: the reference index was built by another version"
    box.client.wait(box.run(f"echo {cause}; exit 1", "alike", task_count=2))
    box.client.wait(box.run(f"echo {cause[:26]}; exit 1", "alone"))
    async with dashboard(box) as person:
        await person.sees(re.escape(box.client.job("alone").note), "x{10}", within="jobs")
        await person.press("j", "2")
        await person.sees(cause, within="tasks")


def test_time_is_the_time_spent_running(box):
    job = box.client.wait(box.run("true"))
    assert formatting.elapsed(job.model_copy(update={"running_seconds": 24})) == "24s"


async def test_a_progress_bar_feeds_the_rows(box):
    box.run(rf"printf '10%%\r61%%' >&2; {gate()}")
    async with dashboard(box) as person:
        await person.is_on("61%")
        await person.is_on("61%", "tasks")
        await person.sees("61%", within="log-4")
        assert "10%" not in person.text


async def test_names_and_causes_are_never_markup(box):
    name = "[red]x[/] [@click=app.quit]"
    box.client.wait(box.run("echo 'Error: [bold]$x[/nope]' >&2; exit 1", name, task_count=2))
    box.run(gate(), name)
    async with dashboard(box, (160, 40)) as person:
        await person.sees(re.escape(f"2 Tasks of 2 {name}"))
        await person.press("c")
        await person.sees(re.escape("Cancel 2 [red]x[/] [@click="))
        await person.press("y")
        await person.sees(re.escape(f"2 {name} cancelled"))
        await person.press("j", "i")
        await person.sees("Failures, by cause", re.escape("Error: [bold]$x[/nope]"))


async def test_the_mouse_selects_opens_and_presses_keys(box):
    box.run("echo first", "alpha")
    box.run("echo second", "beta")
    async with dashboard(box) as person:
        await person.sees("second")
        await person.click("alpha    ")
        await person.sees("   first")
        await person.click("alpha    ", times=2)
        await person.sees("┏━ 2 Tasks")
        await person.click("u quotas")
        await person.sees("USED BY")
