"""These tests use the submit dialog."""

import asyncio
import json
import subprocess
import threading

import pytest

from batch_backend.formats import sources
from batch_tui.screens import base
from batch_tui.screens.submit import SubmitDialog
from batch_tui.widgets.fields import complete_path
from tests.dashboard.driving import SMALL, dashboard, fill
from tests.sandbox import TIMEOUT, gate

pytestmark = pytest.mark.anyio


async def test_a_command_is_typed_previewed_submitted_and_watched(box, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    async with dashboard(box, SMALL) as person:
        await person.press("s")
        await person.press(*"echo $GREETING from $PWD | tr -d q")
        await person.sees("Starts now: 1 task", r"\$ batch-tui run --shell 'echo \$GREETING", "Esc close")
        assert list(box.client.jobs()) == []
        await person.press("enter")
        await person.is_on("echo +✓ succeeded")
        await person.sees(f"hello from {str(box.folder)[:30]}")


async def test_keys_wait_for_a_dialog_that_is_slow_to_open(box, monkeypatch):
    on_mount = SubmitDialog.on_mount

    async def slow_on_mount(dialog):
        await asyncio.sleep(2 * base._COMMAND_TIMEOUT)
        on_mount(dialog)

    monkeypatch.setattr(SubmitDialog, "on_mount", slow_on_mount)
    async with dashboard(box) as person:
        await person.press("s", *"echo early", "enter")
        await person.is_on("echo +✓ succeeded")


async def test_the_preview_says_would_wait_or_cannot_run_and_an_error_keeps_the_form(box):
    box.run(gate(), "hog", needs={"CPUS": 3})
    async with dashboard(box) as person:
        await person.press("s", *"true")
        await fill(person, cpus="2")
        await person.sees("Would wait", "1 hog")
        await fill(person, cpus="64")
        await person.sees("Cannot run", "the limit is 4")
        for field, value, words in (
            ("cpus", "64", "the limit is 4"),
            ("tasks", "-3", "Tasks: '-3' is not a whole number"),
            ("timeout", "soon", "Time limit: 'soon' is not a duration"),
            ("after", "nobody", "no job 'nobody'"),
            ("folder", "/no/such", "does not exist"),
            ("each", "none.txt", "none.txt"),
        ):
            await fill(person, **{"cpus": "", field: value})
            await person.press("enter")
            await person.sees(words, "Command +true")
            await fill(person, **{field: ""})
    assert len(list(box.client.jobs())) == 1


async def test_the_command_that_is_shown_makes_the_same_job(box):
    (box.folder / "sub dir").mkdir()
    (box.folder / "sub dir" / "items.txt").write_text("a\nb c\n")
    box.run("true", "first")
    async with dashboard(box) as person:
        await person.press("s")
        await fill(
            person,
            command='echo "it\'s" {}',
            folder="sub dir",
            name="my job",
            after="first",
            priority="-2",
            each="items.txt",
            parallel="2",
            cpus="0.5",
            memory="1G",
            retries="3",
            unless_exit="2, 64",
            timeout="5m",
            need="a=1, b=2",
        )
        await person.click("[ ] fail fast")
        await person.click("[ ] hold")
        await person.press("ctrl+y", "enter")
        await person.is_on("my job +‖ held")
        copied = person.app.clipboard
    subprocess.run(["sh", "-c", copied], env=box.environment, check=True, capture_output=True)
    typed, rerun = (box.client.describe_job(job) for job in "23")
    assert typed.spec == rerun.spec
    assert rerun.state == "HELD"
    assert rerun.task_count == 2
    assert rerun.spec.fail_fast is True


async def test_a_job_file_is_completed_by_tab_and_its_faults_are_placed(box):
    file = box.folder / "jobs" / "render.json"
    file.parent.mkdir()
    group = {"taskCount": 3, "taskSpec": {"runnables": [{"script": {"text": "echo frame"}}]}}
    file.write_text(json.dumps({"taskGroups": [group | {"paralelism": 2}]}))
    async with dashboard(box) as person:
        await person.press("s", "j", "tab", "tab")
        await person.sees("Command +jobs/render.json", "paralelism", "batch-tui submit jobs/render.json")
        file.write_text(json.dumps({"taskGroups": [group]}))
        await person.press("enter")
        await person.is_on("render +✓ succeeded .* 3/3")


async def test_a_copy_keeps_the_environment_and_what_the_form_does_not_show(box):
    box.environment["ONLY_THEN"] = "kept"
    box.client.wait(
        box.run("echo $ONLY_THEN {}", "old", items=["x", "y"], task_count=2, max_launches=2, timeout=90)
    )
    async with dashboard(box) as person:
        await person.press("S")
        await person.sees("a copy of 1 old", "Starts now: 2 tasks")
        await person.press(*" again", "enter")
        await person.sees("kept x again")
    spec = box.client.describe_job("2").spec
    assert spec.name == "old"
    assert spec.max_launches == 2
    assert spec.timeout == 90


def test_a_path_is_completed_as_far_as_the_names_agree(tmp_path):
    for name in ("sample-1.txt", "sample-2.txt", "same"):
        (tmp_path / name).touch()
    (tmp_path / "data").mkdir()
    completed = [complete_path(f"cat {typed}", str(tmp_path)) for typed in ("s", "sam", "samp", "d", "x")]
    assert completed == ["cat sam", None, "cat sample-", "cat data/", None]


async def test_a_sweep_shows_its_first_commands_and_notes_and_copies_as_a_command(box):
    (box.folder / "a.txt").touch()
    async with dashboard(box, SMALL) as person:
        await person.press("s")
        await fill(
            person,
            command="echo {seed} {f} {modle}",
            param="seed=1..50 'model=big cnn,mlp'",
            glob="f=*.txt",
            creates="out-{model}",
            folder="runs/{seed}",
        )
        await person.press("up", "up", "space")
        await person.sees(r"\[x\] hold", "100 tasks", "0  echo 1 /", "Esc close")
        await person.press("ctrl+y", "enter")
        await person.is_on("echo +‖ held")
        copied = person.app.clipboard
    subprocess.run(["sh", "-c", copied], cwd=box.folder, env=box.environment, check=True, capture_output=True)
    assert box.client.describe_job("1").spec == box.client.describe_job("2").spec
    assert box.task("1", 3).params == box.task("2", 3).params


async def test_a_slow_glob_holds_up_neither_the_keys_nor_the_next_preview(box, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(sources, "parse_glob", lambda *_: released.wait(TIMEOUT))
    async with dashboard(box) as person:
        await person.press("s")
        await fill(person, command="echo {x}", glob="f=slow")
        await person.sees("Counting the tasks")
        await fill(person, glob="", param="x=1..7")
        await person.sees("Starts now: 7 tasks")
    released.set()


async def test_a_copy_keeps_its_parameters_unless_others_are_typed(box):
    box.cli("run", "--wait", "--param", "x=a,b", "--", "echo", "{x}")
    async with dashboard(box) as person:
        await person.press("S")
        await person.sees("Starts now: 2 tasks", "1  echo b")
        await fill(person, param="x=7..9")
        await person.sees("Starts now: 3 tasks", "2  echo 9")
        await person.press("enter")
        await person.is_on("echo +✓ succeeded .* 3/3")
