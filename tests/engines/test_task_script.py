"""These tests run the script of a cluster job with plain bash. They need no cluster."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from batch_backend.engines.cluster import patterns
from batch_backend.model.params import Axis, Numbers
from batch_backend.model.spec import Runnable
from tests.engines.worker import ScriptedJob
from tests.placeholder_cases import ARGUMENT_LISTS, BASH_LINES, HOSTILE, SHELL_LINES, VALUES
from tests.sandbox import gate, until

WRITES_HALF = f"echo $$ > ../pid; echo half > out/a; touch ../began; {gate('../go')}; echo whole > out/a"


def events(journal):
    return [event.description for event in journal.events]


@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, min_size=2, max_size=2, unique=True))
@example([*HOSTILE, "\x01\x7f\x01"])
def test_any_value_reaches_the_task_through_every_kind_of_placeholder(tmp_path_factory, values):
    lines = [*SHELL_LINES, *BASH_LINES]
    runnables = [
        Runnable(shell="\n".join(f"(\n{line}\n)" for line in lines)),
        Runnable(script="\n".join(f"(\n{line}\n)" for line in SHELL_LINES)),
        *(Runnable(command=words) for words in ARGUMENT_LISTS),
        Runnable(shell='mkdir -p ./"$BATCH_PARAM_V"; echo made > ./"$BATCH_PARAM_V"/made'),
    ]
    # No value may lead out of the test's folder.
    values = [value.replace("/", "_").replace("..", "__") for value in values]
    root = tmp_path_factory.mktemp("values")
    job = ScriptedJob(root, runnables, {"v": values}, task_folder="in{v}", creates=["./{v}/made"])
    for task, value in enumerate(values):
        if value in values[:task]:
            continue
        assert job.run(task).verdict == "SUCCEEDED"
        assert job.output(task) == f"<{value}>\n" * (len(lines) + len(SHELL_LINES) + len(ARGUMENT_LISTS))
    assert set(job.files()) == {os.path.normpath(f"in{value}/{value}/made") for value in values}


def test_a_grid_is_written_by_axis_and_a_task_has_only_its_own_parameters(tmp_path):
    numbers = Axis(names=["n"], count=2000, numbers=Numbers(first=-5, step=5, width=3))
    line = "echo {n} $(({n} + 1)) {n.parent} {file.stem} {file.parent.name} $outputs ${!BATCH_PARAM_@}"
    files = [f"in/{number}/x{number}.gz" for number in range(2500)]
    inherited = {"BATCH_PARAM_OUTER": "1", "BATCH_PARAM_N": "1", "outputs": "mine"}
    job = ScriptedJob(tmp_path, line, {"file": files}, params=[numbers], environment=inherited)
    assert sorted(os.listdir(job.folder.path / "params")) == ["1.0", "1.1", "1.2"]
    for task, printed in [
        (0, "-05 -4 . x0 0"),
        (8500, "010 11 . x1000 1000"),
        (4_999_999, "9990 9991 . x2499 2499"),
    ]:
        job.run(task)
        assert job.output(task) == f"{printed} mine BATCH_PARAM_FILE BATCH_PARAM_N\n"


def test_a_task_runs_only_if_a_file_is_missing_or_it_is_forced(tmp_path):
    job = ScriptedJob(tmp_path, "echo x >> 'a  b/c'; mkdir -p d", creates=["a  b/c", "d/"])
    assert len(job.run().attempts) == 1
    again = job.run(0, 2)
    assert (again.verdict, again.found, len(again.attempts)) == ("SUCCEEDED", True, 1)
    assert not job.run(0, 3, "force").found
    assert job.files() == {"a  b/c": "x\nx\n"}


def test_exit_0_without_a_file_fails_and_only_what_was_written_is_renamed(tmp_path):
    line = "echo $BATCH_TASK_RETRY_ATTEMPT > new; echo more >> changed; mkdir made; echo | tee made/x > old/x"
    job = ScriptedJob(
        tmp_path, line, creates=["new", "kept", "changed", "made", "old", "no  {{x}}"], retries=1
    )
    (job.work / "old").mkdir()
    for name in ("kept", "changed", "old/mine"):
        (job.work / name).write_text("before\n")
    journal = job.run()
    assert [(attempt.outcome, attempt.exit_code) for attempt in journal.attempts] == [("FAILED", 0)] * 2
    assert journal.fault.line == "it did not create no  {{x}}"
    assert "Renamed the unfinished new to new.incomplete" in events(journal)
    files = job.files()
    assert (files["new.incomplete"], files["kept"], files["old/mine"]) == ("1\n", "before\n", "before\n")
    assert {"new", "changed", "made/x"}.isdisjoint(files)
    assert "made.incomplete/x" in files
    assert not ScriptedJob(tmp_path, "true", creates=["old"]).run().found


def test_a_time_limit_and_a_cancel_set_the_output_aside(tmp_path):
    job = ScriptedJob(tmp_path, WRITES_HALF, creates=["out/a"])
    script = job.start()
    until((tmp_path / "began").exists)
    script.terminate()
    script.wait()
    assert job.files() == {"out/a.incomplete": "half\n"}
    job = ScriptedJob(tmp_path, f"echo late > out/a; {gate()}", creates=["out/a"], timeout=1)
    assert job.run().attempts[0].exit_code == 50005
    assert job.files() == {"out/a.incomplete": "late\n"}


def test_a_file_that_a_killed_script_left_is_not_done_for_another_job(tmp_path):
    script = ScriptedJob(tmp_path, WRITES_HALF, creates=["out/a"]).start()
    until((tmp_path / "began").exists)
    other = ScriptedJob(tmp_path, "echo whole > out/a", creates=["out/a"])
    waiting = other.start()
    until(lambda: "Waits for another task" in "".join(events(other.journal())))
    assert other.files()["out/a"] == "half\n"
    step = os.getpgid(int((tmp_path / "pid").read_text()))
    os.killpg(script.pid, signal.SIGKILL)
    os.killpg(step, signal.SIGKILL)
    script.wait()
    assert waiting.wait(60) == 0
    assert other.files() == {"out/a": "whole\n", "out/a.incomplete": "half\n"}


def test_a_folder_that_cannot_be_made_holds_the_task(tmp_path):
    job = ScriptedJob(tmp_path, "true", creates=["file/a"])
    (job.work / "file").touch()
    journal = job.run()
    assert (journal.held, journal.held_path, journal.attempts) == ("no-output", "file/a", [])


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        (f"echo fine; echo 'loss  é nan' >&2; {gate()}", 143),
        (f"printf 'fine\\rloss  é nan\\r1'; {gate()}", 143),
        ("seq 1000; printf 'loss  é nan'", 0),
    ],
)
def test_a_matching_line_fails_the_attempt_and_is_its_cause(tmp_path, line, exit_code):
    retried = f"echo x > a; [ $BATCH_TASK_RETRY_ATTEMPT = 1 ] && exit; {line}"
    job = ScriptedJob(tmp_path, retried, fail_on=r"(?i)^LOSS\s+\w NaN$", creates=["a"], retries=1)
    failed, succeeded = job.run().attempts
    assert (failed.outcome, failed.exit_code) == ("FAILED", exit_code)
    assert failed.summary.endswith(": loss  é nan")
    assert succeeded.outcome == "SUCCEEDED"
    assert set(job.files()) == {"a", "a.incomplete"}


LINES = [
    "",
    "a",
    "A b",
    "é",
    "É1",
    "٣",
    "a]^-\\",
    "x{2}",
    "漢字😀",
    "aab",
    "a.b",
    "\t\x01",
    "a\u00a0b",
    "banana nan",
]


@pytest.mark.parametrize(
    "pattern",
    [
        r"^.$|\A[^a]{2}\Z|x{2}|^[]^-]|\\$",
        r"(?i)é\d|^a{,2}?B|😀",
        r"^\w+$",
        r"a\sb|^\D\d|(?:[\^\]-]){3}|\x01",
        r"(?a)\bnan\b|^\W*$",
        r"(?P<x>a|)\.b|^[^é]*字|x{2\}",
    ],
)
def test_a_pattern_means_to_bash_what_it_means_to_python(pattern):
    translated = patterns.translate(pattern)
    for form, lines in [
        (translated.for_utf8, LINES),
        (translated.for_ascii, list(filter(str.isascii, LINES))),
    ]:
        code = f"pattern={patterns.quoted(form)}; for line; do [[ $line =~ $pattern ]]; echo $?; done"
        printed = subprocess.check_output(
            ["bash", "-c", code, "bash", *lines], env={"LC_ALL": "C"}, text=True
        )
        expected = {line: "0" if re.search(pattern, line) else "1" for line in lines}
        assert dict(zip(lines, printed.split(), strict=True)) == expected


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        ("a(?!b)", "(?!"),
        (r"(a)\1", r"\1"),
        ("a*+", "*+"),
        (r"\bnan", "(?a)"),
        ("(?x)a", "(?x)"),
        ("a{999}", "255"),
    ],
)
def test_what_bash_cannot_match_is_named(pattern, named):
    with pytest.raises(patterns.Untranslatable, match=re.escape(named)):
        patterns.translate(pattern)


def test_a_task_runs_only_after_its_own_earlier_task_has_succeeded(tmp_path):
    earlier = ScriptedJob(tmp_path, "exit $BATCH_TASK_INDEX", task_count=3)
    earlier.run(0)
    earlier.run(1)
    inherited = Axis(names=[], count=3, inherited=True)
    job = ScriptedJob(tmp_path, "true", {"v": ["a", "b"]}, params=[inherited], earlier=earlier.folder.path)
    assert [job.run(task).verdict for task in (1, 2, 4)] == ["SUCCEEDED", "SKIPPED", "SKIPPED"]


def python(code):
    return [Runnable(command=[sys.executable, "-Sc", code])]


def test_memory_is_that_of_all_the_processes_with_shared_pages_counted_once(tmp_path):
    forks = "import os, time; os.fork(); os.fork()"
    hold = "held = b'x' * 60_000_000"
    limits = {"needs": {"MEMORY_MIB": 150}, "enforce_memory": True}
    journal = ScriptedJob(tmp_path, python(f"{forks}; {hold}; time.sleep(600)"), **limits).run()
    assert journal.fault.reason == "OUT_OF_MEMORY"
    assert journal.fault.line.endswith("and asked for 150M")
    assert journal.attempts[0].exit_code == 137

    # The stall shows that the guard has looked at it more than once.
    sharing = ScriptedJob(tmp_path, python(f"{hold}; {forks}; time.sleep(600)"), stall_timeout=1, **limits)
    assert sharing.run().fault.reason == "STALLED"


def test_a_busy_silent_task_has_not_stalled_and_a_time_limit_grows(tmp_path):
    busy = ScriptedJob(tmp_path, "(while :; do :; done) & wait", stall_timeout=1, timeout=3)
    journal = busy.run()
    assert journal.fault is None
    assert journal.attempts[0].exit_code == 50005

    grown = ScriptedJob(tmp_path, "sleep 1.5", timeout=0.1, retries=1, grow=1000)
    assert [attempt.exit_code for attempt in grown.run().attempts] == [50005, 0]


def test_the_time_limit_stands_still_while_the_script_is_stopped(tmp_path):
    job = ScriptedJob(tmp_path, f"touch began; {gate()}", timeout=600)
    # For the script, an hour passes in one step, as it would in a pause.
    clock = tmp_path / "bin" / "date"
    clock.parent.mkdir()
    clock.write_text(
        f"#!/bin/sh\nreal=$({shutil.which('date')} +%s%3N)\n"
        f"[ -e {tmp_path}/later ] && echo >> {tmp_path}/later && real=$((real + 3600000))\necho $real\n"
    )
    clock.chmod(0o755)
    script = job.start(path=f"{clock.parent}:{os.environ['PATH']}")
    until((job.work / "began").exists)
    (tmp_path / "later").touch()
    until(lambda: (tmp_path / "later").stat().st_size >= 2, "the guard to look at the clock twice")
    (job.work / "go").touch()
    assert script.wait(60) == 0
