"""Wherever a placeholder stands in shell code, its value arrives intact and never runs. Real shells judge."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch_backend.model.params import Axis
from batch_backend.model.placeholders import fill
from batch_backend.model.spec import JobSpec, Runnable
from batch_backend.model.task_commands import TaskCommands
from tests.placeholder_cases import ARGUMENT_LISTS, BASH_LINES, HOSTILE, SHELL_LINES, VALUES

AXES = [Axis(names=["v"], count=1)]


def commands_of(axes=AXES, **runnable):
    return TaskCommands(JobSpec(name="job", folder="/", runnables=[Runnable(**runnable)]), axes)


def run(folder, value, *, interpreter="bash", **runnable):
    commands = commands_of(**runnable)
    (step,) = commands.steps
    if step.arguments:
        arguments = [fill(template, {"v": value}) for template in step.arguments]
    else:
        arguments = [interpreter, "-c", step.code]
    environment = {"PATH": os.defpath, "LC_ALL": "C"} | commands.variables({"v": value})
    done = subprocess.run(
        arguments, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert not list(folder.iterdir()), "the value was run as code"
    return done


def printed(folder, value, **runnable):
    done = run(folder, value, **runnable)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


@pytest.mark.parametrize("line", SHELL_LINES + BASH_LINES)
def test_a_hostile_value_arrives_intact_in_a_shell_line(tmp_path, line):
    for value in HOSTILE:
        assert printed(tmp_path, value, shell=line) == f"<{value}>\n"


@pytest.mark.skipif(not shutil.which("dash"), reason="dash is not installed")
@pytest.mark.parametrize("line", SHELL_LINES)
def test_the_same_holds_in_a_posix_shell(tmp_path, line):
    value = "".join(HOSTILE)
    assert printed(tmp_path, value, shell=line, interpreter="dash") == f"<{value}>\n"


@pytest.mark.parametrize("command", ARGUMENT_LISTS)
def test_a_hostile_value_arrives_intact_in_an_argument_list(tmp_path, command):
    for value in HOSTILE:
        assert printed(tmp_path, value, command=command) == f"<{value}>\n"


@settings(max_examples=25)
@given(VALUES)
def test_any_value_arrives_intact_through_every_kind_of_placeholder(tmp_path_factory, value):
    lines = SHELL_LINES + BASH_LINES
    output = printed(tmp_path_factory.mktemp("t"), value, shell="\n".join(lines))
    assert output == f"<{value}>\n" * len(lines)


ARITHMETIC = [
    "echo $(( {v} + 1 ))",
    'echo "$(( ({v} + 1) ))"',
    "(( x = {v} + 1 )); echo $x",
    "for ((x = 0; x <= {v}; x++)); do :; done; echo $x",
    "let x={v}+1; echo $x",
    "if [[ {v} -eq 8 ]]; then echo 9; fi",
    '[[ -n x && 8 -eq "{v}" ]] && echo 9',
    "a=(1 2 3 4 5 6 7 8 9); echo ${a[{v}]}",
    "a[{v}]=9; echo ${a[8]}",
    "s=123456789; echo ${s:{v}:1}",
    "bash -c 'echo $(( {v} + 1 ))'",
]


@pytest.mark.parametrize("line", ARITHMETIC)
def test_arithmetic_takes_whole_numbers_and_fails_on_anything_else(tmp_path, line):
    assert printed(tmp_path, "008", shell=line) == "9\n"
    refused = run(tmp_path, "a[$(touch ran)]", shell=line)
    assert refused.returncode != 0
    assert b"is not a whole number" in refused.stderr


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("echo {v.name} {v.stem} {v.suffix} {v.parent}", "b.tar.gz b.tar .gz x/a"),
        ("echo {v.stem.stem} {v.parent.name}", "b a"),
        (
            "v=shell; echo ${v} {{v}} {{v.stem}} \\{v} {w} {v.size} {a,b} {}",
            "shell {v} {v.stem} {v} {w} {v.size} a b {}",
        ),
        ("echo a b | awk '{print $2}'", "b"),
        ("cat <<'END'\n$HOME `x` \\n {v.name}\nEND", "$HOME `x` \\n b.tar.gz"),
        ('sh -c "echo $0 {v.name}"', "bash b.tar.gz"),
    ],
)
def test_only_declared_names_and_their_parts_are_replaced(tmp_path, line, output):
    assert printed(tmp_path, "x/a/b.tar.gz", shell=line) == f"{output}\n"


@pytest.mark.parametrize("runnable", [{"command": ["sh", "-c", "{v}"]}, {"shell": "eval {v}"}])
def test_a_script_that_is_one_placeholder_runs_the_value(tmp_path, runnable):
    assert printed(tmp_path, "echo a | tr a b", **runnable) == "b\n"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"'\"`\\$(){}[]<#\n ", "<<", "((", "sh -c ", "E", "${", "{v}", "case "])))
def test_code_that_is_malformed_is_still_rewritten_without_a_trace_of_our_marks(pieces):
    line = "".join(pieces)
    assert "\0" not in commands_of(shell=line).steps[0].code
    assert commands_of(axes=[], shell=line).steps[0].code == line


def test_a_preview_shows_values_as_a_person_would_type_them():
    commands = commands_of(shell='gzip -dc {v} > "mid/{v.stem}" # {v}')
    assert commands.preview({"v": "a b.gz"}) == "gzip -dc 'a b.gz' > \"mid/a b\" # {v}"
