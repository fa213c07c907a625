"""These tests check what the dashboard shows of measured use: columns, gauges, flags, plots and advice."""

import shlex
import sys
from datetime import UTC, datetime, timedelta

import pytest

from batch_backend.client import Client
from batch_backend.model.states import Outcome, State
from batch_backend.model.usage import Lane, Span, Timeline, UsageHistory, UsagePoint
from batch_backend.model.views import JobRow
from batch_tui import formatting
from batch_tui.widgets.timeline import lane_cells
from batch_tui.widgets.usage_plot import by_column
from tests.dashboard.driving import SMALL, dashboard
from tests.sandbox import gate

pytestmark = pytest.mark.anyio

START = datetime(2027, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def holding(mib):
    """Return a shell line that holds this much memory, which is a shell expression, until the gate opens."""
    code = "import os, sys; held = b'x' * (int(sys.argv[1]) << 20); os.system(sys.argv[2])"
    return f"{shlex.join([sys.executable, '-c', code])} {mib} {shlex.quote(gate())}"


async def test_use_is_in_the_table_on_the_gauge_and_plotted_and_too_much_is_flagged(box):
    box.run(holding("$((BATCH_TASK_INDEX * 200))"), "big", task_count=2, needs={"MEMORY_MIB": 100})
    async with dashboard(box) as person:
        await person.sees(r"! 1 over memory", r"mem \S+ 200M/\S+ used 2\d\dM")
        await person.is_on("big .* ! ")
        await person.press("2")
        await person.sees("CPU +MEM", r"1 ● running .* \d+% +2\d\dM +! ", within="tasks")
        await person.press(*"OOOO")
        await person.sees("most memory first")
        await person.is_on(" 1 ● running", "tasks")
        await person.press("U")
        await person.sees(r"Memory of 1\.1", r"peak 2\d\dM", "100M ┤", "! used more", "asked 100M", "█")
        await person.press("k")
        await person.sees(r"Memory of 1\.0")
        await person.sees_no("used more")
        await person.press("k")
        await person.sees("Memory of all tasks", "asked (up to )?200M")


async def test_the_timeline_shows_retries_and_leads_to_the_logs(box):
    line = 'echo "task $BATCH_TASK_INDEX"; [ $BATCH_TASK_INDEX$BATCH_TASK_RETRY_ATTEMPT != 10 ] || exit 1'
    job = box.run(f"{line}; [ $BATCH_TASK_INDEX != 2 ] || {gate()}", task_count=4, parallelism=2, retries=1)
    async with dashboard(box, SMALL) as person:
        await person.press("U")
        await person.sees("1 +│·*x+·*■+ .*↻ 1", "2 +│·*[□▉]+ ●", "running +│.* 1 max 2")
        box.open()
        await person.sees("4 of 4 done", "2 +│·*[■▉]+ +✓")
        await person.press("j", "j", "enter")
        await person.sees("task 1", rf"{job}\.1 · attempt")


async def test_a_million_tasks_get_as_many_lanes_as_there_is_room_for(box):
    box.run(gate(), task_count=1_000_000)
    async with dashboard(box, SMALL) as person:
        await person.press("U")
        await person.sees(r"Timeline of \d of 1,000,000 tasks", "waiting .*999,996", "└ \\d\\d:")


async def test_advice_is_shown_and_a_key_applies_it(box):
    box.client.set_limit("MEMORY_MIB", 1536)
    job = box.run(f"[ $BATCH_TASK_INDEX -lt 12 ] || {gate()}", task_count=20, needs={"MEMORY_MIB": 1024})
    async with dashboard(box) as person:
        await person.sees("a advice")
        await person.press("U")
        await person.sees("a apply: Asked 1G of memory")
        await person.press("a")
        await person.sees("Edit 1 job", "would run at once", "Memory +64M")
        await person.press("enter")
        await person.until(lambda: box.client.job(job).counts.get("RUNNING", 0) > 1)


async def test_gpus_get_plots_where_they_are_measured(box, monkeypatch):
    def point(seconds):
        return UsagePoint(
            time=at(seconds),
            cpu_percent=50,
            memory_mib=10,
            gpu_percent=seconds,
            gpu_memory_mib=2048,
            asked_cpus=1,
            asked_memory_mib=0,
        )

    history = UsageHistory(points=[point(0), point(45), point(90)])
    monkeypatch.setattr(Client, "usage_history", lambda *_: history)
    box.run("true", task_count=2, hold=True)
    async with dashboard(box, SMALL) as person:
        await person.press("U")
        await person.sees("GPU load.*peak 90%", "GPU memory.*peak 2G", "100% ┤", "Timeline", "waiting +│")


def test_every_attempt_gets_a_cell_however_short_it_was():
    spans = [
        Span(start=at(20), end=at(20.01), outcome=Outcome.FAILED),
        Span(start=at(20.02), end=at(20.03), outcome=Outcome.FAILED),
        Span(start=at(60), end=at(75), outcome=Outcome.SUCCEEDED),
    ]
    lane = Lane(index=0, state=State.SUCCEEDED, spans=spans)
    timeline = Timeline(start=at(0), end=at(100), task_count=1, activity=[], lanes=[lane])
    assert "".join(cell.text for cell in lane_cells(lane, timeline, 10)) == "··xx··■■  "
    lane.is_straggler = True
    assert "".join(cell.text for cell in lane_cells(lane, timeline, 10)) == "··xx··▉▉  "


@pytest.mark.parametrize("count", [1, 2, 7, 500])
def test_every_column_of_a_plot_has_a_point_and_no_peak_is_left_out(count):
    numbers = list(range(count))
    columns = [numbers[stretch] for stretch in by_column([at(number**2) for number in numbers], 30)]
    assert len(columns) == 30
    assert all(columns)
    assert {number for column in columns for number in column} == set(numbers)


@pytest.mark.parametrize(
    ("rate", "words"), [(250.4, "250/s"), (0.07, "4.2/min"), (0.001, "3.6/h"), (0.000005, "0.4/day")]
)
def test_a_rate_is_written_in_the_shortest_time_in_which_a_task_finishes(rate, words):
    assert formatting.rate(JobRow.model_construct(rate=rate)) == words
