"""What a task is given: arguments, items, folder and variables."""

import json
import os
import stat
import sys

import pytest

PRINT_ARGUMENTS = (sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))")
AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "$(touch pwned)",
    "`touch pwned`; *",
    "-n",
    "back\\slash",
    "{}",
    "é漢",
]


def variables(box, job, task=0):
    lines = [line.partition("=") for line in box.output(job, task).splitlines()]
    return {name: value for name, _, value in lines}


def test_arguments_arrive_exactly_as_given(box):
    given = [*AWKWARD, "", "--json", "a\nb", os.fsdecode(b"\xff")]
    box.cli("run", "--wait", "--", *PRINT_ARGUMENTS, *given)
    assert json.loads(box.output("1")) == given
    assert box.json("describe", 1)["spec"]["runnables"][0]["command"][3:] == given
    box.cli("describe", 1)


@pytest.mark.parametrize(
    "command",
    [
        ["--", "printf", "%s\\n", "<{}>"],
        ["--shell", "printf '%s\\n' \\<{}\\>"],
        ["--shell", "printf '%s\\n' \"<{}>\""],
        ["--shell", "printf '%s\\n' '<{}>'"],
        ["--shell", "printf '%s\\n' \"<$(printf %s {})>\""],
        ["--shell", "printf '%s\\n' \"<`printf %s {}`>\""],
        ["--shell", "# it's a comment\nprintf '<%s>\\n' {}"],
        ["--shell", "printf '<%s>\\n' \"$BATCH_TASK_ITEM\""],
    ],
)
def test_an_item_is_one_word_and_never_code(box, command):
    box.cli("run", "--wait", "--each", "-", *command, input="\n".join(AWKWARD))
    assert [box.output("1", task) for task in range(len(AWKWARD))] == [f"<{item}>\n" for item in AWKWARD]
    assert not (box.folder / "pwned").exists()


def test_a_task_has_the_submitters_variables_and_never_the_daemons(box):
    box.cli("daemon", "start", prepare=False, env=box.environment | {"OF_THE_DAEMON": "1"})
    ours = {name: value for name, value in box.environment.items() if name != "PYTHONUNBUFFERED"}
    options = ("--wait", "--name", "show", "--tasks", 2, "--retries", 3, "--env", "STATED=a=b")
    box.cli("run", *options, "--", "env", env=ours | {"OF_THE_SUBMITTER": "1"})
    seen = variables(box, "1", 1)
    uid = box.client.describe_job("1").uid
    assert "OF_THE_DAEMON" not in seen
    assert (
        seen.items()
        >= {
            "OF_THE_SUBMITTER": "1",
            "STATED": "a=b",
            "PYTHONUNBUFFERED": "1",
            "BATCH_JOB_ID": "show",
            "BATCH_JOB_UID": uid,
            "BATCH_TASK_UID": f"{uid}-group0-1",
            "BATCH_TASK_INDEX": "1",
            "BATCH_TASK_COUNT": "2",
            "BATCH_TASK_RETRY_ATTEMPT": "0",
            "BATCH_TASK_RETRIES_LEFT": "3",
        }.items()
    )


def test_folder_umask_and_an_empty_stdin(box):
    folder = box.folder / "a b"
    folder.mkdir()
    box.cli(
        "run", "--wait", "--shell", "pwd; umask; wc -c; ls /proc/self/fd | wc -l", cwd=folder, umask=0o027
    )
    assert box.output("1").splitlines() == [str(folder), "0027", "0", "4"]


def test_a_retry_reuses_what_was_captured(box):
    box.cli(
        "run", "--wait", "--shell", "echo $COLOUR; false", env=box.environment | {"COLOUR": "red"}, status=1
    )
    box.cli("retry", 1, env=box.environment | {"COLOUR": "blue"})
    box.ends("1", "FAILED")
    assert box.output("1", attempt=1) == "red\n"


def test_captured_values_are_never_shown_and_the_home_is_private(box):
    box.cli("run", "--wait", "--env", "A=hunter2", "--", "true", env=box.environment | {"B": "hunter2"})
    for command in ("jobs", "tasks 1", "describe 1", "describe 1.0", "resubmit 1 --dry-run"):
        for style in ([], ["--json"]):
            done = box.cli(*command.split(), *style)
            assert "hunter2" not in done.stdout + done.stderr
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (box.home, *box.home.iterdir())}
    assert modes["home"] == 0o700
    assert modes["daemon.sock"] == 0o600
    assert modes["state.db"] == 0o600


def test_a_folder_that_is_gone_by_the_start_holds_the_task(box):
    folder = box.folder / "gone"
    folder.mkdir()
    box.cli("run", "--hold", "--retries", 2, "--", "pwd", cwd=folder)
    folder.rmdir()
    box.cli("release", 1)
    assert f"{folder} cannot be entered" in box.reaches("1", "HELD").why
    assert box.task("1").counters.launches == 0
    folder.mkdir()
    box.cli("release", 1)
    box.ends("1")
    assert box.output("1") == f"{folder}\n"


@pytest.mark.parametrize(
    ("text", "mode", "code", "said"),
    [
        ("#!/bin/sh\n", 0o644, 126, "cannot execute ./tool"),
        ("#!/no/such/shell\n", 0o755, 127, "the interpreter on the first line"),
        ("kill -SEGV $$\n", 0o755, 139, "SIGSEGV"),
    ],
)
def test_a_program_that_cannot_run_says_why(box, text, mode, code, said):
    (box.folder / "tool").write_text(text)
    (box.folder / "tool").chmod(mode)
    assert said in box.cli("run", "--wait", "--", "./tool", status=1).stderr
    assert box.task("1").exit_code == code


def test_each_attempt_is_measured_with_its_children(box):
    burn = "import time; x = b'x' * (100 << 20)\nwhile time.process_time() < 0.3: pass"
    box.ends(box.run(f'[ $BATCH_TASK_RETRY_ATTEMPT = 1 ] || {{ python -c "{burn}"; exit 1; }}', retries=1))
    heavy, light = box.task("1").attempts
    assert heavy.cpu_seconds >= 0.29 > light.cpu_seconds
    assert heavy.peak_memory_mib > 100 > light.peak_memory_mib
