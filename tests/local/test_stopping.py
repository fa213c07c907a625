"""Cancel, time limits and leftovers: every process ends, and only then is quota given back."""

import pytest

from tests.sandbox import alive, gate, until

FAMILY = "(sleep 600 & echo $!; wait) & timeout 600 sh -c 'echo $$; exec sleep 600' & echo $$; wait"
"""A child, a grandchild, and one in a process group of its own."""


def pids(box, job, count):
    until(lambda: len(box.output(job).split()) == count)
    return box.output(job).split()


def test_cancel_ends_grandchildren(box):
    job = box.run(FAMILY)
    family = pids(box, job, 3)
    box.cli("cancel", job)
    box.ends(job, "CANCELLED")
    assert not any(map(alive, family))


def test_cancel_ends_a_process_that_made_itself_a_session(box):
    job = box.run("setsid sh -c 'echo $$; exec sleep 600' & wait")
    (escaped,) = pids(box, job, 1)
    box.cli("cancel", job)
    box.ends(job, "CANCELLED")
    assert not alive(escaped)


def test_term_comes_first_and_quota_is_held_until_the_end(box):
    box.settings('kill_grace = "10m"')
    job = box.run(f"trap 'echo saving; {gate('saved')}; exit 1' TERM; echo up; {gate()}", needs={"CPUS": 4})
    box.prints(job, "up")
    waiter = box.run("true")
    box.client.act("cancel", job)
    box.prints(job, "saving")
    assert box.client.job(job).state == "CANCELLING"
    assert box.client.job(waiter).state == "QUEUED"
    assert box.cli("cancel", job).stdout
    box.open("saved")
    box.ends(job, "CANCELLED")
    box.ends(waiter)


def test_what_ignores_term_gets_kill(box):
    box.settings('kill_grace = "0.2s"')
    job = box.run("trap '' TERM; echo $$; sleep 600", retries=3)
    (pid,) = pids(box, job, 1)
    box.client.act("cancel", job)
    box.ends(job, "CANCELLED")
    assert not alive(pid)
    assert [(attempt.outcome, attempt.signal) for attempt in box.task(job).attempts] == [("CANCELLED", 9)]


def test_cancel_and_retry_work_from_every_unfinished_state(box):
    box.settings("gpus = []")
    box.client.set_limit("GPUS", 1)
    box.client.set_limit("SEATS", 1)
    running = box.run(gate(), needs={"SEATS": 1})
    waiting = {
        "RUNNING": (running),
        "QUOTA": box.run("true", needs={"SEATS": 1}),
        "HELD": box.run("true", hold=True),
        "DEPENDENCY": box.run("true", after=[{"job": running, "when": "any"}]),
        "STOCKOUT": box.run("true", needs={"GPUS": 1}),
        "BACKOFF": box.run("false", retries=1, retry_delay=600),
        "PARALLELISM": box.run(gate(), task_count=1_000_000, parallelism=1),
        "NEVER_FITS": box.run("true", needs={"SEATS": 1, "DESKS": 1}),
    }
    box.client.set_limit("DESKS", 0)
    for reason, job in waiting.items():
        until(lambda job=job, reason=reason: box.client.why(job).reason == reason, reason)
    box.cli("cancel", *waiting.values())
    for job in waiting.values():
        box.ends(job, "CANCELLED")
    assert not any(quota.usage for quota in box.client.quotas())
    box.cli("retry", *waiting.values())
    assert all(box.client.job(job).state != "CANCELLED" for job in waiting.values())


def test_cancel_stops_an_array_of_short_tasks_at_once(box):
    job = box.run("echo >> ran", task_count=1_000_000)
    until(lambda: box.client.job(job).counts.get("SUCCEEDED", 0) > 100)
    box.client.act("cancel", job)
    counts = box.ends(job, "CANCELLED").counts
    assert 0 <= len((box.folder / "ran").read_text()) - counts["SUCCEEDED"] <= 4


def test_a_time_limit_gives_50005_and_spends_a_retry(box):
    job = box.run(FAMILY, timeout=0.3, retries=1)
    assert "time limit" in box.ends(job, "FAILED").why
    assert [attempt.exit_code for attempt in box.task(job).attempts] == [50005, 50005]
    assert not any(map(alive, box.output(job).split()))


@pytest.mark.parametrize(
    ("leftover", "last_word"), [("sleep 600", "early"), ("sleep 0.2; echo late", "late")]
)
def test_leftover_processes_get_a_moment_and_then_term(box, leftover, last_word):
    job = box.run(f"echo early; ({leftover}) & echo $! > pid")
    box.ends(job)
    assert box.output(job).split()[-1] == last_word
    assert not alive((box.folder / "pid").read_text())


def test_fail_fast_cancels_the_rest(box):
    job = box.run(f"[ $BATCH_TASK_INDEX != 1 ] || exit 4; {gate()}", task_count=50, fail_fast=True)
    row = box.ends(job, "FAILED")
    assert row.counts == {"FAILED": 1, "CANCELLED": 49}
    assert "fail-fast" in row.why
