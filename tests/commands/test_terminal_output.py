"""These tests check tables on a terminal, plain text in a pipe, the help, and completion."""

import re
import subprocess

import click

from batch_tui.cli import cli
from tests.commands.in_process import run_cli
from tests.sandbox import gate, until


def test_a_pipe_gets_tabs_and_a_terminal_gets_colour(box):
    box.ends(box.run("exit 3", "[bold]x[/bold]"), "FAILED")
    header, row = (line.split("\t") for line in run_cli(box, "jobs").stdout.splitlines())
    assert header == ["ID", "NAME", "STATE", "DONE", "TIME", "WHY"]
    assert row[:4] + row[5:] == [
        "1",
        "[bold]x[/bold]",
        "FAILED",
        "0/1",
        "Failed with exit 3, no error printed.",
    ]
    shown = box.terminal("jobs")
    assert "\x1b[31m✗ failed" in shown
    assert "[bold]x[/bold]" in shown
    assert "\t" not in shown
    assert "\x1b" not in run_cli(box, "describe", 1).stdout


def test_a_terminal_folds_like_tasks(box):
    box.run("true", hold=True, task_count=1_000_000)
    assert len(box.terminal("tasks", 1).splitlines()) == 2


def test_a_terminal_does_not_repeat_the_reason_of_the_row_above(box):
    box.cli("run", "--hold", "--param", "seed=1..3", "--", "echo", "{seed}")
    box.cli("cancel", "1.1-2")
    shown = box.terminal("tasks", 1)
    assert (shown.count("Cancelled"), shown.count("The same as above.")) == (1, 1)
    assert box.cli("tasks", 1).stdout.count("Cancelled") == 2


def test_a_running_array_shows_its_pace_and_speaks_of_its_next_task(box):
    job = box.run(f"[ $BATCH_TASK_INDEX -lt 4 ] || {gate()}", task_count=9, parallelism=1)
    until(lambda: box.client.job(job).remaining_seconds and box.task(job, 4).state == "RUNNING")
    assert re.search(r"left · .*Waits for .* [Tt]he next", " ".join(box.terminal("jobs").split()))
    assert re.search(r"Pace +\w+ left", box.cli("describe", job).stdout)


def test_an_empty_table_teaches(box):
    assert "Try: batch-tui run" in box.terminal("jobs")


def test_wait_draws_a_bar_with_the_reason(box):
    box.run("true", hold=True)
    shown = box.terminal("wait", 1, "--timeout", "1")
    assert "\r\x1b[K1 job ===" in shown
    assert "Held by request" in shown


def test_control_sequences_in_what_people_give_never_reach_the_terminal(box):
    title = "\x1b]0;owned\x07"
    box.cli(
        "run", "--wait", "--label", f"a={title}", "--", "sh", "-c", f"echo 'ERROR {title}'; exit 1", status=1
    )
    for command in ("jobs", "tasks 1", "describe 1", "describe 1.0", "why 1", "logs 1", f"why {title}"):
        assert "\x1b]" not in box.terminal(*command.split())


def test_a_closed_pipe_ends_the_command_quietly(box):
    box.run("true", hold=True, task_count=100_000)
    line = "set -o pipefail; batch-tui tasks 1 --json | head -1"
    done = subprocess.run(["bash", "-c", line], env=box.environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[\n", "")


def test_every_command_and_option_has_help():
    context = click.Context(cli)
    commands = [cli.get_command(context, name) for name in cli.list_commands(context)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert command.help, command.name
        assert all(option.help for option in command.params if isinstance(option, click.Option)), command.name


def complete(box, line):
    script = f"""eval "$(batch-tui completion bash)"
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _batch_tui_completion batch-tui; echo "${{COMPREPLY[@]}}" """
    return subprocess.check_output(["bash", "-c", script], env=box.environment, text=True).split()


def test_bash_completes_commands_options_and_jobs(box):
    assert complete(box, "batch-tui re") == ["resubmit", "results", "reproduce", "retry", "release", "resume"]
    assert complete(box, "batch-tui run --ret") == ["--retries", "--retry-delay"]
    assert complete(box, "batch-tui why a") == []
    assert not box.processes()
    box.run(gate(), "align")
    assert complete(box, "batch-tui why a") == ["align"]
