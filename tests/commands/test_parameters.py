"""These tests follow jobs with parameters through the commands that show them and act on them."""

import csv
import gzip
import io
import json
import os
import select
import shlex
import subprocess
import sys

import pytest

from batch_tui.cli.results import spreadsheet_text
from tests.commands.in_process import run_cli, run_json
from tests.sandbox import TIMEOUT, Sandbox

TRAIN = """echo "epoch=1 loss=9"; echo "loss=-0.{seed}"
if [ {model} = cnn ]; then echo "ValueError: no GPU" >&2; exit 1; fi; echo "accuracy: 0.{seed}5"
"""


def cli(box, line, status=0):
    return run_cli(box, *shlex.split(line), status=status)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Job 1 has run 12 tasks, of which the six with model=cnn have failed. No test changes it."""
    box = Sandbox(tmp_path_factory.mktemp("sweep"))
    run_cli(box, "run", "--param", "model=mlp,cnn", "--param", "seed=1..6", "--shell", TRAIN)
    box.ends("1", "FAILED")
    yield box
    box.close()


def test_a_dry_run_shows_the_count_and_the_first_commands(sweep):
    lines = cli(sweep, "run --dry-run --param 'x=a b,c' --param n=1..50 -- echo {x} {n}").stdout.splitlines()
    assert "100 tasks" in lines[0]
    assert lines[1:3] == ["Task 0 runs: echo 'a b' 1", "Task 1 runs: echo 'a b' 2"]


def test_a_task_is_known_by_its_parameters(sweep):
    header, row = cli(sweep, "tasks 1 --where model=cnn --where seed=2").stdout.splitlines()
    assert header.split("\t") == ["TASK", "STATE", "EXIT", "TRY", "TIME", "WHY", "PARAMS"]
    assert row.endswith("\tmodel=cnn seed=2")
    assert "1.7 model=cnn seed=2: " in cli(sweep, "why 1.6-7").stdout
    assert "seed=2" in cli(sweep, "describe 1.7").stdout
    report = cli(sweep, "describe 1").stdout
    for words in ("all have model=cnn", "task 6: model=cnn seed=1", "model (2 values) × seed=1..6"):
        assert words in report


def test_results_are_sorted_and_picked(sweep):
    rows = run_json(sweep, "results", 1, "--sort", "-accuracy", "--limit", 2)
    assert [(row["params"]["seed"], row["metrics"]) for row in rows] == [
        ("6", {"accuracy": 0.65}),
        ("5", {"accuracy": 0.55}),
    ]
    text = cli(
        sweep, "results 1 --csv --metric loss --metric 'seed=0.(.)' --state failed --where seed=5"
    ).stdout
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["index"], row["seed"], row["loss"], row["metric.seed"]) == ("10", "5", "-0.5", "5")


def test_results_offer_the_metrics_that_are_found(sweep):
    assert {"accuracy", "loss"} <= set(sweep.terminal_shell("NO_COLOR=1 batch-tui results 1").split())
    assert "Did you mean 'accuracy'?" in cli(sweep, "results 1 --metric acuracy").stderr


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r1", " =1", "--flag", "-inf"])
def test_a_cell_like_a_formula_stays_text(cell):
    assert spreadsheet_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["-0.5", "+3", "-1e-3", "-.5", "a=b", ""])
def test_any_other_cell_stays_as_it_is(cell):
    assert spreadsheet_text(cell) == cell


def test_lines_are_found_and_tagged(sweep):
    expected = "1.8 model=cnn seed=3\tValueError: no GPU\n"
    assert cli(sweep, "logs 1 -i --grep 'no gpu' --where seed=3").stdout == expected
    assert cli(sweep, "logs 1.8 --tag --stream stderr").stdout == expected
    assert len(cli(sweep, "logs --grep GPU").stdout.splitlines()) == 6
    assert cli(sweep, "logs 1 --grep 'no gpu'", status=1).stdout == ""
    assert cli(sweep, "logs 1.8 --grep GPU --all-attempts").stdout.startswith("1.8 (attempt 0) model=cnn")
    match = json.loads(cli(sweep, "logs 1.8 --grep GPU --json").stdout)
    assert (match["job"], match["task"], match["params"]["seed"]) == ("1", 8, "3")
    tagged = cli(sweep, "logs 1 --tag --where seed=1 --stream stdout --tail 1").stdout
    assert tagged == "1.0 model=mlp seed=1\taccuracy: 0.15\n1.6 model=cnn seed=1\tloss=-0.1\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tasks 1 --where sed=1", "Did you mean 'seed'?"),
        ("tasks 1 --print sed", "Did you mean 'seed'?"),
        ("retry 1 --where seed", "NAME=VALUE"),
        ("results 1 --sort -acuracy", "Did you mean 'accuracy'?"),
        ("results 1 --metric a=(", "regular expression"),
        ("results 1 --metric ''", "characters"),
        ("logs", "give a JOB"),
        ("logs 1 --grep (", "not a regular expression"),
        ("logs 1 --raw --tag", "does not go with"),
        ("logs 1 -i", "is for --grep"),
        ("reproduce 1", "`batch-tui reproduce 1.6`"),
    ],
)
def test_it_is_refused(sweep, line, words):
    assert words in cli(sweep, line, status=2).stderr


def test_actions_pick_tasks_and_a_copy_keeps_the_parameters(box):
    def states():
        return [task.state for task in box.client.tasks("1")]

    cli(box, "run --param x=a,b,c --hold -- echo {x}")
    cli(box, "cancel 1 --where x=a")
    assert states() == ["CANCELLED", "HELD", "HELD"]
    cli(box, "release 1")
    box.client.wait("1", TIMEOUT)
    cli(box, "retry 1 --force --where x=b")
    box.client.wait("1", TIMEOUT)
    assert [task.tries for task in box.client.tasks("1")] == [0, 2, 1]
    box.environment["EDITOR"] = box.environment["VISUAL"] = "sed -i s/echo/printf/"
    cli(box, "resubmit 1 --edit --wait")
    assert box.output("2", 2).strip() == "c"


def test_any_value_survives_a_pipe_into_another_job_and_a_spreadsheet(box):
    values = [b"two\nlines", b"caf\xe9", b"=1+1", b"a\rb", b" $(x) "]
    listed = b"\0".join(values) + b"\0"
    box.cli("run", "--hold", "--null", "--param", "@v=@-", "--", "true", input=listed, text=False)
    assert "--null" in cli(box, "tasks 1 --print @v", status=2).stderr
    assert box.cli("tasks", 1, "--print", "@v", "--null", text=False).stdout == listed
    assert [os.fsencode(task["params"]["@v"]) for task in run_json(box, "tasks", 1)] == values
    table = os.fsdecode(box.cli("results", 1, "--csv", text=False).stdout)
    cells = [os.fsencode(row[3]) for row in csv.reader(io.StringIO(table, newline=""))]
    assert cells == [b"'@v", b"two\nlines", b"caf\xe9", b"'=1+1", b"a\rb", b" $(x) "]


def test_raw_output_is_exact_and_altered_output_says_so(box):
    box.ends(box.run("seq 100000 | gzip"))
    assert gzip.decompress(box.cli("logs", 1, "--raw", text=False).stdout).endswith(b"\n100000\n")
    assert "`batch-tui logs 1.0 --raw`" in cli(box, "logs 1 --stream stdout").stderr


def read_until(controller, text):
    seen = b""
    while text not in seen:
        assert select.select([controller], [], [], TIMEOUT)[0], seen
        seen += os.read(controller, 65536)
    return seen


def test_a_debugger_works_in_a_reproduced_task(box):
    (box.folder / "work.py").write_text(
        "import os, sys\nsize = len(os.environ['TOKEN']) * int(sys.argv[1])\nbreakpoint()\nsys.exit(7)\n"
    )
    cli(box, f"run --hold --env TOKEN=hunter2 --param n=1,100 -- {sys.executable} work.py {{n}}")
    controller, terminal = os.openpty()
    command = ["batch-tui", "reproduce", "1.1"]
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command, cwd="/", env=box.environment, **streams) as process:
        try:
            seen = read_until(controller, b"(Pdb)")
            os.write(controller, b"p size\n")
            seen += read_until(controller, b"700")
            os.write(controller, b"continue\n")
            assert process.wait(TIMEOUT) == 7
        finally:
            process.kill()
            os.close(controller)
            os.close(terminal)
    assert b"work.py 100" in seen
    assert b"hunter2" not in seen
    assert box.task("1", 1).attempts == []
    in_shell = box.cli("reproduce", "1.1", "--shell", input="echo $BATCH_PARAM_N $PWD; exit 3", status=3)
    assert f"100 {box.folder}" in in_shell.stdout
