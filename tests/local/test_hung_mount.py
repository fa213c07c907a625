"""A file system that hangs stalls only the jobs that use it, which say so and can be cancelled."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import BatchError
from tests import hung_mount
from tests.sandbox import skip_or_fail, until

SUBMIT_FILE = "executable = /bin/true\nlog = events\nqueue"


@pytest.fixture
def hung(box, tmp_path):
    """A folder that never answers the box's daemon and runner."""
    folder = tmp_path / "hung"
    folder.mkdir()
    daemon = [sys.executable, "-m", "batch_backend.server", box.home]
    command = ["unshare", "-rm", sys.executable, hung_mount.__file__, folder, *daemon]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mounter:
        if mounter.stdout.readline() != "ready\n":
            skip_or_fail("this system allows no FUSE mount in a namespace")
        yield folder


def submit_held(box, folder, name, text):
    (folder / name).write_text(text)
    submission = read_job(text.encode(), name, str(folder))
    submission.hold = True
    return box.client.submit(submission).id


def events(box, job):
    return " ".join(event.description for event in box.client.describe_job(job).events)


def test_jobs_in_a_folder_that_hangs_stall_alone(box, hung):
    doomed = box.folder / "doomed"
    doomed.mkdir()
    for folder in (doomed, box.folder):
        (folder / "one.sub").write_text(SUBMIT_FILE)
    with_disk = box.submission("true", hold=True, disk_gb=0.001, on_stockout="fail", notify="true")
    with_disk.spec.folder = str(doomed)
    needs_disk = box.client.submit(with_disk).id
    logged = submit_held(box, doomed, "one.sub", SUBMIT_FILE)
    dag = submit_held(box, doomed, "x.dag", "JOB A one.sub")
    doomed.rename(box.folder / "away")
    doomed.symlink_to(hung)

    with ThreadPoolExecutor() as threads:
        new = box.submission("true")
        new.spec.folder = str(doomed)
        submitting = threads.submit(box.client.submit, new)
        box.client.act("release", needs_disk, dag)
        assert "its folder does not answer" in box.client.why(needs_disk).text
        assert "one.sub is being read" in box.client.why(dag).text

        healthy = submit_held(box, box.folder, "x.dag", "JOB A one.sub")
        box.client.act("release", healthy)
        box.ends(healthy)
        until(lambda: "Job terminated" in (box.folder / "events").read_text(), "the event log")

        for job in (logged, dag, needs_disk):
            box.client.act("cancel", job)
            box.ends(job, "CANCELLED")
        assert f"The folder {doomed} does not answer" in events(box, logged)
        box.ends(box.run("true"))
        with pytest.raises(BatchError, match=f"the folder {doomed} has not answered"):
            submitting.result()

    box.client.stop_daemon()
    doomed.unlink()
    (box.folder / "away").rename(doomed)
    box.client.start_daemon()
    until((doomed / "x.dag.rescue001").exists, "the rescue file")
    until(lambda: (doomed / "events").read_text().count("Job was aborted") == 1, "the event log")
