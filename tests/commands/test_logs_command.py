"""These tests check `batch-tui logs`."""

import json
import subprocess

from tests.commands.in_process import run_cli
from tests.sandbox import gate


def lines(box, *arguments):
    return list(map(json.loads, run_cli(box, "logs", *arguments, "--json").stdout.splitlines()))


def test_a_level_leaves_out_the_headings_of_tasks_with_no_such_line(box):
    job = box.run("echo fine; [ $BATCH_TASK_INDEX != 1 ] || echo 'ERROR no disk'", task_count=3)
    box.ends(job)
    done = box.cli("logs", job, "--level", "error")
    assert (done.stderr, done.stdout) == ("==> 1.1 <==\n", "ERROR no disk\n")


def test_streams_keep_their_order_and_levels_come_from_the_text(box):
    job = box.run(
        f"echo 'ERROR no disk'; {gate('a')}; echo loading >&2; {gate('b')}; echo; printf 'WARNING slow'"
    )
    for text, name in (("no disk", "a"), ("loading", "b")):
        box.prints(job, text)
        box.open(name)
    box.ends(job)
    assert [(line["stream"], line["level"], line["text"]) for line in lines(box, job)] == [
        ("stdout", "error", "ERROR no disk"),
        ("stderr", "info", "loading"),
        ("stdout", "info", ""),
        ("stdout", "warning", "WARNING slow"),
    ]
    assert run_cli(box, "logs", job, "--stream", "stderr").stdout == "loading\n"
    assert run_cli(box, "logs", job, "--level", "warning").stdout == "ERROR no disk\nWARNING slow\n"
    assert run_cli(box, "logs", job, "--tail", 2).stdout == "\nWARNING slow\n"
    assert run_cli(box, "logs", job, "--stream", "system").stdout.startswith("Attempt 0 started.\n")


def test_each_attempt_keeps_its_log_and_the_last_is_the_default(box):
    box.ends(box.run("echo try $BATCH_TASK_RETRY_ATTEMPT; exit 1", retries=2), "FAILED")
    assert run_cli(box, "logs", 1).stdout == "try 2\n"
    assert run_cli(box, "logs", 1, "--attempt", 0).stdout == "try 0\n"


def test_an_array_prints_task_after_task_with_headings_on_stderr(box):
    box.ends(box.run("echo $BATCH_TASK_INDEX", task_count=20))
    done = run_cli(box, "logs", 1)
    assert done.stdout.split() == list(map(str, range(20)))
    assert "==> 1.19 <==" in done.stderr
    assert run_cli(box, "logs", "1.3-4").stdout == "3\n4\n"


def test_follow_waits_for_the_start_and_outlasts_retries_and_the_daemon(box):
    job = box.run(f"echo try $BATCH_TASK_RETRY_ATTEMPT; {gate()}; exit 1", retries=1, hold=True)
    command = ["batch-tui", "logs", job, "--follow"]
    with subprocess.Popen(command, env=box.environment, stdout=subprocess.PIPE, text=True) as follower:
        run_cli(box, "release", job)
        assert follower.stdout.readline() == "try 0\n"
        box.kill("daemon")
        box.open()
        assert follower.stdout.read() == "try 1\n"
    assert follower.returncode == 0


def test_a_line_that_is_still_being_written_is_shown(box):
    job = box.run(f"printf '10%%\\r50%%'; {gate()}")
    box.prints(job, "50%")
    assert run_cli(box, "logs", job).stdout == "50%\n"


def test_no_output_is_explained(box):
    box.run("true", hold=True)
    assert run_cli(box, "logs", 1).stderr.startswith("No output. Held by request.")


def test_odd_bytes_and_a_line_of_10_mb(box):
    odd = r"printf 'caf\351 a\0b\n10%%\r50%%\r100%%\n\033[31mred\033[0m\n'"
    box.ends(box.run(f"{odd}; yes 漢 | tr -d '\\n' | head -c 10000002; echo; echo end"))
    expected = ["100%", "red", "漢" * 3_333_334, "end"]
    for texts in ([line["text"] for line in lines(box, 1)], box.cli("logs", 1).stdout.splitlines()):
        assert texts[0].startswith("caf\ufffd a")
        assert "\0" not in texts[0]
        assert (texts[1:] == expected) is True  # or pytest would print a diff of 10 MB


def test_reopening_dev_stderr_loses_nothing(box):
    box.ends(box.run("echo one >/dev/stderr; echo two >/dev/stderr"))
    assert box.output("1") == "one\ntwo\n"


def test_over_the_cap_the_task_goes_on_and_both_ends_are_kept(box):
    box.settings('log_cap = "64K"')
    box.ends(box.run("seq 100000"))
    texts = run_cli(box, "logs", 1).stdout.splitlines()
    assert texts[0] == "1"
    assert texts[-1] == "100000"
    assert sum("bytes were cut here" in text for text in texts) == 1
    assert sum(path.stat().st_size for path in box.home.rglob("0.0.stdout*") if path.is_file()) <= 65536
    assert "over the log cap" in run_cli(box, "logs", 1, "--stream", "system").stdout
