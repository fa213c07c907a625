"""These tests look at a parameter sweep: its tasks by their inputs, its results, and the search.

They share one finished sweep, which none of them changes, unless it has a `box` of its own.
"""

import re

import pytest

from tests.dashboard.driving import SMALL, dashboard
from tests.sandbox import Sandbox, gate

pytestmark = pytest.mark.anyio

TRAIN = """
echo "seed={seed} starts"
for epoch in 1 2 3; do echo "loss=0.$((9 - epoch * {seed} % 9)) score: {seed}"; done
echo "read $(({seed} * 100)) reads" >&2
[ {model} = mlp ] || { echo "Error: no kernel for sample {seed}" >&2; exit 1; }
"""


def run_sweep(box, line=TRAIN, seeds="1..4"):
    sources = ["--param", "model=mlp,cnn", "--param", f"seed={seeds}"]
    return box.cli("run", "--name", "sweep", *sources, "--shell", line).stdout.strip()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("sweep"))
    box.client.wait(box.run("echo read 7 reads elsewhere", "other"))
    box.client.wait(run_sweep(box))
    yield box
    box.close()


def indexes(person, table):
    return [int(index) for index in re.findall(r"^.[ ›][ *] *(\d+) ", person.pane(table), re.MULTILINE)]


async def test_tasks_are_known_by_their_inputs_in_tables_titles_and_confirmations(sweep):
    async with dashboard(sweep) as person:
        await person.press("2")
        await person.sees("STATE +model seed", "×4 ✗ model=cnn · Error: no kernel", within="tasks")
        await person.sees("All have model=cnn", "stderr  model=cnn seed=1")
        await person.press("r")
        await person.sees("Inputs +model=cnn seed=1", "and 1 more", "Reruns +4 tasks")
        await person.press("escape", "/", *"seed=3", "enter")
        await person.until(lambda: indexes(person, "tasks") == [2, 6])
        await person.sees(r"2\.2 model=mlp seed=3 +Succeeded")
        await person.press("escape", "/", *"sead=3", "enter")
        await person.sees("0 of 8 match", within="tasks")


async def test_results_are_sorted_filtered_plotted_and_lead_to_the_logs(sweep):
    async with dashboard(sweep, SMALL) as person:
        await person.press("R")
        await person.sees(r"0 mlp +1 +✓ succeeded +0\.6 +1 ", r"loss of 2\.0 +model=mlp seed=1", "3 values")
        await person.sees(r"0\.8 ┤[⠁-⣿]", r"0\.6 ┤ +[⠁-⣿]")
        await person.press(*["right"] * 5, "O", "O")
        await person.sees("by score, descending", r"score of 2\.[37]")
        await person.press("/", *"model=mlp", "enter")
        await person.until(lambda: indexes(person, "results") == [3, 2, 1, 0])
        await person.press("g", "j", "enter")
        await person.sees("stderr  model=mlp seed=3", "seed=3 starts")
        await person.press("R")
        await person.sees("/model=mlp · by score, descending")
        await person.is_on("2 mlp", "results")


async def test_metrics_are_hidden_added_by_pattern_and_refused_if_it_is_wrong(sweep):
    async with dashboard(sweep) as person:
        await person.press("m")
        await person.sees(r"\[x\] loss", r"\[x\] score")
        assert "] seed" not in person.text
        await person.press(*"loss", "enter")
        await person.sees_no("loss")
        await person.press("m", *r"reads=(\d+) reads", "enter")
        await person.sees(r"\[reads\]", "1 mlp +2 +✓ succeeded +2 +200 ")
        await person.press("m", *"bad=(", "enter")
        await person.sees("regular expression")
        assert "bad" not in person.pane("results")


async def test_a_search_of_every_task_leads_to_the_line(sweep):
    async with dashboard(sweep) as person:
        await person.press("F", *r"READ \d+ reads", "enter")
        await person.sees("8 lines in 8 tasks", r"2\.5 model=cnn seed=2 +read 200 reads")
        await person.press("j", "j", "enter")
        await person.sees("┏━ 4 stderr  model=mlp seed=3", "read 300 reads")
        await person.press("F")
        await person.is_on(r"2\.2", "matches")
        await person.press("A")
        await person.sees("Search all jobs", "9 lines in 9 tasks")
        await person.press("enter")
        await person.sees("read 7 reads elsewhere", within="log-3")
        await person.is_on("other")
        await person.press("F", "(", "enter")
        await person.sees("regular expression", within="matches")
        await person.press("backspace", *"absent", "enter")
        await person.sees("No line matches")


async def test_results_follow_a_sweep_that_runs_and_a_forced_retry_runs_what_succeeded(box):
    line = f"echo loss=0.5; {gate()}; echo loss=0.$((25 + BATCH_TASK_RETRY_ATTEMPT))"
    job = run_sweep(box, line, seeds="1")
    async with dashboard(box) as person:
        await person.press("R")
        await person.sees(r"1 cnn +1 +● running +0\.5", "1 value")
        box.open()
        await person.sees(r"1 cnn +1 +✓ succeeded +0\.25", "2 values")
        await person.press("j", "r")
        await person.sees(r"\^R runs")
        await person.press("ctrl+r")
        await person.sees("Rerun task 1 of 1 sweep", "Inputs +model=cnn seed=1", "even if it succeeded")
        await person.press("y")
        await person.sees(r"1 cnn +1 +✓ succeeded +0\.26", r"0 mlp +1 +✓ succeeded +0\.25")
    assert [task.tries for task in box.client.tasks(job)] == [1, 2]
