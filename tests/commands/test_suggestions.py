"""A command that a message suggests must work.

Every suggestion in the source is parsed. Those of the local engine are also provoked, and then run as written.
"""

import ast
import re
import shlex
from pathlib import Path

import click

from batch_tui.cli import cli
from tests.commands.in_process import run_cli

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
    follow(box, say(box, "why 99", status=2))
    follow(box, box.cli(status=2).stderr)
    follow(box, say(box, "run --cpus 5 -- true", status=2))
    say(box, "run --cpus 5 --wait --shell 'echo \\$((1)); printf \"\\377\" >&2' --param x=a,b", status=None)
