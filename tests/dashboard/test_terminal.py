"""These tests run the real command in a real pseudo-terminal."""

import shlex
import signal
import sys

import psutil
import pytest

from benchmarks.terminal import Terminal
from tests.sandbox import gate, until

COMMAND = [sys.executable, "-m", "batch_tui"]
LEAVE_THE_ALTERNATE_SCREEN = r"\x1b\[\?1049l"


def launch(box, *arguments, **variables):
    return Terminal([*COMMAND, *arguments], env=box.environment | variables, cwd=box.folder)


def test_submit_watch_cancel_retry_and_quit_and_the_job_goes_on(box):
    with launch(box) as terminal:
        terminal.shows("No jobs yet")
        terminal.type(f"secho attempt $BATCH_TASK_RETRY_ATTEMPT; {gate()}\r")
        terminal.shows("echo +● running", "│   attempt 0")
        terminal.type("cy")
        terminal.shows("echo +⊘ cancelled")
        terminal.type("ry")
        terminal.shows("echo +● running", "│   attempt 1")
        terminal.resize(80, 24)
        terminal.shows(r"\[1 Jobs\]", "out attempt 1")
        terminal.type("q")
        assert terminal.exits() == 0
    box.open()
    assert box.client.wait("1").state == "SUCCEEDED"


@pytest.mark.parametrize("shown", ["batch-tui", "No jobs yet"])
def test_sigterm_quits_the_dashboard_and_gives_the_terminal_back(box, shown):
    with launch(box) as terminal:
        terminal.writes(shown)
        terminal.process.terminate()
        terminal.writes(LEAVE_THE_ALTERNATE_SCREEN, anywhere=True)
        assert terminal.exits() == 128 + signal.SIGTERM


def test_keys_typed_before_the_first_screen_is_up_are_kept(box):
    with launch(box) as terminal:
        terminal.writes("batch-tui")
        terminal.type("secho early\r")
        terminal.shows("echo +✓ succeeded")


def test_the_title_counts_the_jobs_and_the_bell_rings_for_a_failure(box):
    box.settings('[dashboard]\nbell = "failures"\n')
    box.run(f"{gate()}; exit 1")
    with launch(box) as terminal:
        terminal.writes(r"\x1b\]2;1 running - batch-tui\x07", anywhere=True)
        box.open()
        terminal.writes(r"(?<!batch-tui)\x07", anywhere=True)
        terminal.type("q")
        terminal.writes(r"\x1b\[23;0t", anywhere=True)


def test_a_task_is_reproduced_on_the_terminal_and_the_screen_comes_back(box):
    box.client.wait(box.run('read -r answer; echo "{} got $answer"; exit 3', items=["liver"]))
    with launch(box) as terminal:
        terminal.shows("✗ failed")
        terminal.type("x")
        terminal.shows(r"Reproduce 1\.0 on this terminal")
        terminal.type("x")
        terminal.shows(r"\$ batch-tui reproduce 1\.0")
        terminal.type("typed\r")
        terminal.shows("liver got typed", "exit 3 · press Enter")
        terminal.type("\r")
        terminal.writes(r"(?s)\x1b\[\?1049h.*1 Jobs")
    assert box.task("1").tries == 1


def test_it_quits_when_its_terminal_has_gone_though_it_was_told_to_ignore_that(box):
    box.prepare()
    line = f"trap '' HUP; {shlex.join(COMMAND)}; echo $? > status"
    with Terminal(["sh", "-c", line], env=box.environment, cwd=box.folder) as terminal:
        terminal.shows("No jobs yet")
    assert (box.folder / "status").read_text() == "129\n"


def test_the_pager_gets_the_whole_log_and_gives_the_screen_back(box):
    box.client.wait(box.run("seq 5000"))
    with launch(box, PAGER="cp /dev/stdin paged") as terminal:
        terminal.shows("5000")
        terminal.type("L")
        terminal.writes(r"(?s)\x1b\[\?1049h.*5000")  # back on the alternate screen, and drawn
        assert (box.folder / "paged").read_text().split() == list(map(str, range(1, 5001)))
        terminal.type("u")
        terminal.shows("USED BY")


@pytest.mark.parametrize(
    ("settings", "arguments", "words"),
    [
        ("", ["--on", "nowhere"], "there is no engine 'nowhere'"),
        ("[dashboard.keys]\ncancle = 'x'", [], "Did you mean 'cancel'"),
        ("[dashboard]\ntheme = 'pink'", [], "dashboard.theme"),
    ],
)
def test_what_cannot_be_opened_is_said_and_exits_2(box, settings, arguments, words):
    box.settings(settings)
    with launch(box, *arguments) as terminal:
        assert terminal.exits() == 2
        assert words in terminal.text.replace("\n", "")


def test_a_corrupt_database_is_said_and_exits_3(box):
    (box.home / "state.db").write_bytes(b"not a database" * 100)
    with launch(box) as terminal:
        assert terminal.exits() == 3
        assert "untouched" in terminal.text.replace("\n", "")


@pytest.mark.parametrize("command", [[], ["demo"]])
def test_without_a_terminal_it_says_so(box, command):
    assert "needs a terminal" in box.cli(*command, status=2, prepare=False).stderr


@pytest.mark.parametrize("ending", ["quit", "hang up", pytest.param("terminate", marks=pytest.mark.thorough)])
def test_the_demo_runs_real_jobs_and_leaves_nothing_behind(box, tmp_path, ending):
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def demo_processes():
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("TMPDIR") == str(scratch)
        ]

    with launch(box, "demo", TMPDIR=str(scratch)) as terminal:
        terminal.shows("gang +✓ succeeded", "short of 12G ssd", "train +● running")
        assert len(demo_processes()) > 3
        if ending == "quit":
            terminal.type("q")
            terminal.exits()
        elif ending == "terminate":
            terminal.process.terminate()
            terminal.exits()
        else:
            terminal.hang_up()
    until(lambda: not demo_processes())
    assert list(scratch.iterdir()) == []
    assert [path.name for path in box.home.iterdir()] == ["config.toml"]
