"""A daemon that is killed amid the many turns that a large job takes loses nothing, and doubles nothing."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from batch_backend.formats.jobfile import read_job
from batch_backend.model.queries import JobQuery
from tests.sandbox import until

NODES = 6000


def submit_and_kill_meanwhile(box, submission):
    """Kill the daemon once it has stored a part. The client then sends the submission to the next one."""
    client = box.client
    log = box.home / "state.db-wal"
    before = log.stat().st_size
    with ThreadPoolExecutor(1) as thread:
        submitting = thread.submit(client.submit, submission)
        until(lambda: log.stat().st_size > before + 500_000 or submitting.done(), "the first batches")
        box.kill("daemon")
        return submitting.result().id


def delete_and_kill_meanwhile(box, job):
    box.client.act("delete", job)
    box.kill("daemon")
    box.client.start_daemon()
    until(lambda: box.client.daemon_status().storage.database_bytes < 500_000, "the sweep")

    def is_swept():
        box.client.start_daemon()
        box.client.stop_daemon()
        with closing(sqlite3.connect(box.home / "state.db")) as database:
            tables = (
                "jobs",
                "specs",
                "progress",
                "runs",
                "inputs",
                "dependencies",
                "events",
                "staged",
                "trash",
            )
            return not any(database.execute(f"SELECT 1 FROM {table}").fetchone() for table in tables)

    until(is_swept, "the last rows to go")


def test_many_items_are_submitted_once_and_swept(box):
    items = [f"item {number:030}" for number in range(200_000)]
    job = submit_and_kill_meanwhile(
        box, box.submission("true", items=items, task_count=len(items), hold=True)
    )
    assert [row.id for row in box.client.jobs()] == [job]
    assert [box.task(job, index).item for index in (0, 99_999, 199_999)] == [
        items[0],
        items[99_999],
        items[-1],
    ]
    box.client.act("cancel", job)
    delete_and_kill_meanwhile(box, job)


def test_a_large_dag_is_submitted_once_and_cancelled_and_swept(box):
    (box.folder / "a.sub").write_text("shell = touch ran\nqueue\n")
    dag = read_job(b"".join(b"JOB N%d a.sub\n" % n for n in range(NODES)), "x.dag", str(box.folder))
    dag.hold = True
    job = submit_and_kill_meanwhile(box, dag)
    assert [row.id for row in box.client.jobs()] == [job]
    assert box.client.job_page(JobQuery(parent=job, states=["HELD"])).total == NODES

    box.client.act("cancel", job)
    box.kill("daemon")
    box.ends(job, "CANCELLED")
    assert box.client.job_page(JobQuery(parent=job, states=["CANCELLED"])).total == NODES
    assert not (box.folder / "ran").exists()
    delete_and_kill_meanwhile(box, job)
