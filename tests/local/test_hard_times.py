"""A full disk, a bad database, clocks that jump, retention, and the `on_finish` command."""

import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.sandbox import Sandbox, gate, until


@pytest.fixture
def cramped(tmp_path):
    """A sandbox whose home is a file system of 24 MiB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], capture_output=True)
    if mount.returncode:
        pytest.skip("mounting a small tmpfs needs root")
    box = Sandbox(tmp_path, disk / "home")
    box.settings('min_free_disk = "1M"')
    try:
        yield box
        box.close()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill(box):
    until(lambda: (box.home / "ballast").exists())
    with suppress(OSError), (filler := box.home.parent / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))
    until(lambda: box.client.dry_run(box.submission("true")).verdict == "WOULD_WAIT")
    return filler


def test_on_a_full_disk_nothing_starts_and_clearing_up_works(cramped):
    box = cramped
    old = box.run("true")
    box.ends(old)
    box.ends(box.run("head -c 4M /dev/zero", "noisy"))
    running = box.run(gate())
    box.reaches(running, "RUNNING")
    fill(box)
    waiting = box.run("echo ran")
    assert box.json("why", waiting)["reason"] == "DISK_FULL"
    assert "The disk is full" in box.client.overview().alert
    box.cli("cancel", running)
    box.ends(running, "CANCELLED")
    box.cli("delete", old)
    box.kill("daemon")
    assert box.client.job(waiting).state == "QUEUED"
    assert box.json("prune", "--max-size", "1M")["jobs"] == 1
    box.ends(waiting)
    assert box.output(waiting) == "ran\n"


def test_on_a_full_disk_a_task_goes_on_and_the_gap_in_its_log_is_marked(cramped):
    box = cramped
    job = box.run(f"echo start; {gate('full')}; seq 1000000; touch printed; {gate()}; echo end")
    box.prints(job, "start")
    filler = fill(box)
    box.open("full")
    until((box.folder / "printed").exists)
    filler.unlink()
    box.open()
    box.ends(job)
    lines = box.output(job).splitlines()
    assert lines[0] == "start"
    assert lines[-1] == "end"
    assert sum("bytes are missing here: the disk was full" in line for line in lines) == 1
    assert "the disk was full" in box.output(job, streams=["system"])


def test_on_a_full_disk_a_job_is_stored_or_refused_and_cancel_still_works(cramped):
    box = cramped
    box.prepare()
    filler = fill(box)
    accepted = []
    (box.folder / "items").write_text(f"{'x' * 999}\n" * 1000)
    while not (done := box.cli("run", "--each", "items", "--", "true", status=None)).returncode:
        accepted.append(done.stdout.strip())
    assert "Nothing was changed" in done.stderr
    box.cli("cancel", *accepted)
    box.kill("daemon")
    filler.unlink()
    assert {job.id: job.state for job in box.client.jobs()} == dict.fromkeys(accepted, "CANCELLED")


def scribble(path):
    with path.open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\xff" * 8192)


def execute(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)

    return damage


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.write_text("not a database" * 100), "is corrupt"),
        (lambda path: os.truncate(path, 10_000), "is corrupt"),
        (scribble, "is corrupt"),
        (execute("PRAGMA user_version = 99"), "is from a newer batch-tui"),
        (execute("PRAGMA application_id = 1"), "is not a batch-tui database"),
    ],
)
def test_a_bad_database_is_refused_and_left_untouched(box, damage, said):
    box.run("true", hold=True)
    box.client.stop_daemon()
    database = box.home / "state.db"
    damage(database)
    before = database.read_bytes()
    assert said in box.cli("jobs", status=3).stderr
    assert [path.read_bytes() for path in box.home.glob("state.db*")] == [before]


SHIFTED_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + int(os.readlink({offset!r}))
"""


def test_a_clock_jump_expires_no_time_limit_and_prolongs_no_back_off(box, tmp_path):
    def set_clock(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").replace(tmp_path / "offset")

    set_clock(0)
    (tmp_path / "sitecustomize.py").write_text(SHIFTED_CLOCK.format(offset=str(tmp_path / "offset")))
    box.cli("daemon", "start", prepare=False, env=box.environment | {"PYTHONPATH": str(tmp_path)})
    limited = box.run(gate(), timeout=600)
    box.reaches(limited, "RUNNING")
    for delay, jump in ((3600, 86400), (2, -86400)):
        job = box.run("[ $BATCH_TASK_RETRY_ATTEMPT = 1 ]", retries=1, retry_delay=delay)
        until(lambda job=job: box.task(job).reason in ("BACKOFF", "SUCCEEDED"))
        set_clock(jump)
        box.ends(job)
    box.open()
    box.ends(limited)
    assert box.task(limited).seconds > 0
    assert box.task(limited).seconds < 600, "the recorded duration must not include the jump of a day"


def test_prune_takes_the_oldest_finished_jobs_and_shows_the_space(box):
    box.settings('[retention]\nmax_size = "2.5M"')
    box.reaches(box.run(gate()), "RUNNING")
    for _ in range(4):
        box.ends(box.run("head -c 1M /dev/zero"))
    assert "5 jobs, 4M of logs" in box.cli("daemon", "status").stdout
    assert box.cli("prune", "--dry-run").stdout.startswith("Would remove 2 jobs, with 2M of logs.")
    assert "Now: 3 jobs, 2M of logs" in box.cli("prune").stdout
    assert [job.id for job in box.client.jobs()] == ["5", "4", "1"]
    assert box.json("prune", "--older-than", "0")["jobs"] == 2
    assert not [path for path in (box.home / "logs").rglob("*") if path.is_file()]


def test_retention_by_age_needs_no_asking(box):
    box.settings('[retention]\nmax_age = "0.1s"')
    held = box.run("true", hold=True)
    box.run("true")
    until(lambda: [job.id for job in box.client.jobs()] == [held])


def test_on_finish_gets_the_jobs_facts_as_variables(box):
    facts = "$BATCH_JOB_NUMBER|$BATCH_JOB_ID|$BATCH_JOB_STATE|"
    facts += "$BATCH_TASKS_FAILED/$BATCH_TASK_COUNT|$BATCH_JOB_WHY"
    box.settings(f"on_finish = 'echo \"{facts}\" >> told; exit 3'")
    job = box.run("exit $BATCH_TASK_INDEX", "$(touch pwned)", task_count=2)
    until(lambda: "on_finish command exited with 3" in box.client.describe_job(job).events[-1].description)
    assert (
        box.folder / "told"
    ).read_text() == "1|$(touch pwned)|FAILED|1/2|Task 1 failed with exit 1, no error printed.\n"
    assert not (box.folder / "pwned").exists()
