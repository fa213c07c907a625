"""A command that a message suggests must work.

Every suggestion in the source is parsed. The local engine's are also provoked, and run as written.
"""

import ast
import re
import shlex
from contextlib import suppress
from pathlib import Path

import click

from batch_backend.engines.local.wording import MAX_LOST_IN_A_ROW
from batch_tui.cli import cli
from tests.commands.in_process import run_cli
from tests.sandbox import gate, until

ROOT = Path(__file__).resolve().parents[2]
SUGGESTION = re.compile(r"`batch-tui ([^`;]+)[^`]*`")
FILLED_IN = "\0"
"""This stands for what a message fills in, such as a job's id."""


def texts_in(node):
    """Yield each string in the code that is not a docstring."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else FILLED_IN for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def parse(words):
    """Parse a command line as `batch-tui` would, and run nothing."""
    command = cli
    while words and isinstance(command, click.Group) and (inner := command.get_command(None, words[0])):
        command = inner
        words = words[1:]
    assert command is not cli
    with suppress(click.exceptions.Exit):  # as after --help
        command.make_context("batch-tui", words)


def test_every_suggestion_in_the_source_is_a_whole_command():
    faults = []
    for path in [*ROOT.glob("backend/**/*.py"), *ROOT.glob("tui/batch_tui/**/*.py")]:
        source = path.read_text()
        texts = texts_in(ast.parse(source)) if "`batch-tui " in source else ()
        for line in SUGGESTION.findall("\n".join(texts)):
            # What is filled in straight after a word is more options, such as ` --on slurm`.
            filled = re.sub(rf"(?<=[\w{FILLED_IN}]){FILLED_IN}", "", line)
            filled = filled.replace(f"set {FILLED_IN}", "set CPUS").replace(FILLED_IN, "1")
            try:
                parse(shlex.split(filled))
            except click.UsageError as error:
                faults.append(f"{path.relative_to(ROOT)}: {filled}: {error.format_message()}")
    assert faults == []


def test_every_example_in_the_help_is_a_whole_command():
    commands = [cli, *(cli.get_command(None, name) for name in cli.list_commands(None))]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        for line in re.findall(r"(?:^ +|\| )batch-tui (.*?)(?= \| batch-tui|$)", command.help, re.MULTILINE):
            words = shlex.split(line)
            parse(words[: words.index(">")] if ">" in words else words)


def say(box, line, status=0):
    """Run a command, and return all that it printed."""
    return "".join(run_cli(box, *shlex.split(line), status=status))


def follow(box, message):
    """Run each command that the message suggests, and return what they printed. Each must succeed."""
    suggested = SUGGESTION.findall(message)
    assert suggested, message
    return "".join(say(box, line) for line in dict.fromkeys(suggested))


def test_advice_on_a_refusal_works(box):
    first_job = re.search("Try: batch-tui (.*)", box.terminal("jobs"))[1]
    box.ends(say(box, first_job).strip())
    follow(box, say(box, "why 99", status=2))
    follow(box, box.cli(status=2).stderr)
    follow(box, say(box, "run --cpus 5 -- true", status=2))
    say(box, "run --cpus 5 --wait -- true")


def test_advice_on_a_retry_that_does_not_apply_works(box):
    job = box.run("[ $BATCH_TASK_INDEX != 2 ]", task_count=3)
    box.ends(job, "FAILED")
    follow(box, say(box, f"retry {job}.0,1", status=1))
    box.ends(job, "FAILED")
    assert [task.tries for task in box.client.tasks(job)] == [2, 2, 1]
    assert "its failed tasks are in group 1" in say(box, f"retry {job} --failure 4", status=1)
    say(box, f"retry {job} --failure 1")
    box.ends(job, "FAILED")
    (suggested,) = SUGGESTION.findall(say(box, f"reproduce {job}", status=2))
    box.cli(*suggested.split(), status=1)  # as the task did


def test_advice_on_altered_output_works(box):
    job = box.run("printf 'a\\0b%s' $BATCH_TASK_RETRY_ATTEMPT >&2; exit 1", retries=1)
    box.ends(job, "FAILED")
    assert follow(box, say(box, f"logs {job} --stream stderr --attempt 0")) == "a\0b0"
    assert follow(box, say(box, f"logs {job}")) == "a\0b1"


def test_advice_on_a_held_job_works(box):
    lines = [
        f"shell = cp {box.folder}/mended out; true",
        "should_transfer_files = YES",
        "transfer_output_files = out",
        "queue",
    ]
    (box.folder / "job.sub").write_text("\n".join(lines))
    (box.folder / "gone").mkdir()
    by_request = box.run("true", hold=True)
    at_launch_limit = box.run("[ -e mended ]", retries=1, max_launches=1)
    without_output = run_cli(box, "submit", "job.sub").stdout.strip()
    without_folder = say(box, "run --hold --folder gone -- true").strip()
    (box.folder / "gone").rmdir()
    say(box, f"release {without_folder}")
    jobs = [by_request, at_launch_limit, without_output, without_folder]
    for job in jobs:
        box.reaches(job, "HELD")
    box.open("mended")
    (box.folder / "gone").mkdir()
    for job in jobs:
        follow(box, say(box, f"why {job}"))
        box.ends(job)


def test_advice_on_a_task_that_keeps_being_lost_works(box):
    job = box.run(gate())
    for launches in range(1, MAX_LOST_IN_A_ROW + 1):
        until(lambda launches=launches: box.task(job).counters.launches == launches)
        box.kill("runner")
    box.reaches(job, "HELD")
    box.open()
    follow(box, say(box, f"why {job}"))
    box.ends(job)


def test_advice_on_a_skipped_job_or_task_works(box):
    say(box, "run --param n=1,2 --shell '[ {n} = 1 -o -e mended ]'")
    say(box, "run --after 1 -- true")
    say(box, "run --after-each 1 -- echo {n}")
    box.ends("2", "SKIPPED")
    follow(box, say(box, "why 2"))
    box.ends("2", "SKIPPED")
    assert box.task("1", 1).tries == 2
    until(lambda: box.client.job("3").state.finished)
    box.open("mended")
    follow(box, say(box, "why 3.1"))
    box.ends("3")


def test_advice_on_a_dag_works(box):
    (box.folder / "a.sub").write_text(f"shell = test -e {box.folder}/mended\nqueue\n")
    (box.folder / "flow.dag").write_text("JOB A a.sub\n")
    dag = run_cli(box, "submit", "flow.dag", "--hold").stdout.strip()
    follow(box, say(box, f"why {dag}"))
    box.ends(dag, "FAILED")
    box.open("mended")
    follow(box, say(box, f"why {dag}"))
    box.ends(dag)
    copy = follow(box, say(box, f"retry {dag}", status=1))
    box.ends(copy.split()[0])


def test_advice_on_a_full_disk_works(box):
    box.settings('min_free_disk = "900T"')
    job = box.run("true")
    follow(box, say(box, f"why {job}"))
