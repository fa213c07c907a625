"""This module records what real clusters say of a few jobs, for test_reconciliation.py.

It is no part of the suite. To write tests/data/clusters anew: `pytest tests/engines/record_queues.py`.
"""

import json
import socket
import time
from pathlib import Path

import pytest

from batch_backend.engines.htcondor import ads
from batch_backend.engines.slurm import queue
from tests.rigs.clusters import until_tool_says
from tests.sandbox import until

DATA = Path(__file__).parent.parent / "data" / "clusters"


class Recorder:
    """A `Recorder` notes, at named moments, a cluster's queue and the files of one job."""

    def __init__(self, on):
        self._on = on
        self.job = None
        self._request = None
        self._moments = {}

    def _ads(self, *command):
        printed = self._on.tool(*command, "-json", "-attributes", ads.JOB_ATTRIBUTES)
        return json.loads(printed or "[]")

    def _listed(self):
        if self._on.engine == "htcondor":
            return {
                "factories": self._ads("condor_q", "-factory"),
                "queue": self._ads("condor_q"),
                "history": self._ads("condor_history"),
            }
        environment = self._on.cluster.environment() | {"SLURM_TIME_FORMAT": "%s"}
        printed = self._on.cluster.run(*queue.SQUEUE, env=environment)
        return {"queue": printed.replace(queue.GAP, "|").split(f"{queue.END}\n")[:-1]}

    def note(self, moment, *states):
        """Wait until the job's tasks are in these states, and note all that tells so."""
        self._on.become(self.job, *states)
        found = {"time": time.time(), **self._listed(), "files": {}}
        for folder in (self._on.home / "engines" / self._on.engine / "jobs").glob("*"):
            if (folder / "receipt-0").read_text().split(".")[0].strip() == self.job:
                self._request = folder.name
                for path in [folder / "orders", *sorted(folder.glob("tasks/*.journal"))]:
                    found["files"][str(path.relative_to(folder))] = path.read_text()
        self._moments[moment] = found

    def await_empty_queue(self):
        command = ["squeue", "-h"] if self._on.engine == "slurm" else ["condor_q", "-af", "ClusterId"]
        until_tool_says(lambda: not self._on.tool(*command), "the queue to empty")

    def save(self, name):
        recording = {"id": self.job, "request": None, "spec": None, "moments": self._moments}
        if self._request:
            spec = self._on.client.describe_job(self.job).spec
            recording |= {
                "request": self._request,
                "spec": spec.model_dump(mode="json", exclude_defaults=True),
            }
        text = _compact(recording)
        for real, neutral in [
            (self._on.home, "/home"),
            (self._on.folder, "/work"),
            (self._on.cluster.folder, "/cluster"),
            (self._on.cluster.programs, "/bin" if self._on.engine == "htcondor" else "/usr/bin"),
            (f" {socket.gethostname()}\\n", " node1\\n"),
        ]:
            text = text.replace(str(real), neutral)
        (DATA / self._on.engine).mkdir(parents=True, exist_ok=True)
        (DATA / self._on.engine / f"{name}.json").write_text(text + "\n")


def _compact(value, depth=0):
    """Return JSON with one line for each ad, row and file."""
    if depth == 4 or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    indent = "\n" + " " * (depth + 1)
    if isinstance(value, list):
        return "[" + ",".join(indent + _compact(entry, depth + 1) for entry in value) + "]"
    entries = (f"{indent}{json.dumps(key)}: {_compact(entry, depth + 1)}" for key, entry in value.items())
    return "{" + ",".join(entries) + "}"


@pytest.fixture
def on(on_cluster):
    return on_cluster


@pytest.fixture
def recorder(on, request):
    recorder = Recorder(on)
    yield recorder
    recorder.save(request.node.originalname.removeprefix("test_"))


def test_array(on, recorder):
    line = f"echo x >> ran; {on.gate()}; [ $BATCH_TASK_INDEX != 1 ] || exit 3"
    recorder.job = on.run(line, task_count=3, parallelism=2, retries=1)
    until(lambda: len(on.lines("ran")) == 2)
    recorder.note("running", "RUNNING", "RUNNING", "PENDING")
    on.open()
    recorder.await_empty_queue()
    recorder.note("ended", "SUCCEEDED", "FAILED", "SUCCEEDED")


def test_cancel(on, recorder):
    recorder.job = on.run(f"echo x >> ran; {on.gate()}", task_count=4, parallelism=1)
    until(lambda: on.lines("ran"))
    on.cli("cancel", f"{recorder.job}.2")
    recorder.note("one", "RUNNING", "PENDING", "CANCELLED", "PENDING")
    on.cli("cancel", recorder.job)
    recorder.await_empty_queue()
    recorder.note("all", *["CANCELLED"] * 4)


def test_hold(on, recorder):
    recorder.job = on.run("true", task_count=3, parallelism=1, hold=True)
    recorder.note("held", "HELD", "HELD", "HELD")


def test_launch_limit(on, recorder):
    recorder.job = on.run("exit 3", retries=5, max_launches=1)
    recorder.note("held", "HELD")


def test_no_folder(on, recorder):
    recorder.job = on.start("--folder", "missing", "--", "true")
    recorder.note("held", "HELD")


def test_interrupted(on, recorder):
    recorder.job = on.run(f"echo x >> ran; {on.gate()}")
    until(lambda: on.lines("ran"))
    interrupt = ["scontrol", "requeue"] if on.engine == "slurm" else ["condor_vacate_job"]
    on.tool(*interrupt, recorder.job)
    until(lambda: len(on.lines("ran")) == 2)
    recorder.note("again", "RUNNING")


def test_fail_fast(on, recorder):
    line = f"[ $BATCH_TASK_INDEX = 0 ] || {{ touch go; sleep 600; }}; {on.gate()}; exit 3"
    recorder.job = on.run(line, task_count=2, fail_fast=True)
    recorder.await_empty_queue()
    recorder.note("ended", "FAILED", "CANCELLED")


def test_retry(on, recorder):
    recorder.job = on.run("[ $BATCH_TASK_INDEX = 0 -o -e fixed ]", task_count=2)
    recorder.note("failed", "SUCCEEDED", "FAILED")
    on.open("fixed")
    on.cli("retry", recorder.job)
    recorder.await_empty_queue()
    recorder.note("retried", "SUCCEEDED", "SUCCEEDED")


def test_skipped(on, recorder):
    first = on.run(f"{on.gate()}; false")
    recorder.job = on.start("--after", first, "--tasks", 3, "--parallel", 1, "--", "true")
    on.says(recorder.job, f"Waits for {first}")
    recorder.note("waiting", "PENDING", "PENDING", "PENDING")
    on.open()
    recorder.await_empty_queue()
    recorder.note("skipped", "SKIPPED", "SKIPPED", "SKIPPED")


def test_native(on, recorder):
    index = "$SLURM_ARRAY_TASK_ID" if on.engine == "slurm" else "$1"
    script = f"#!/bin/sh\necho x >> ran; {on.gate()}\ncase {index} in 1) exit 3;; 2) kill -9 $$;; esac\n"
    on.write("job.sh", script)
    if on.engine == "slurm":
        job = on.tool("sbatch", "--parsable", "--array=0-2", "job.sh")
    else:
        text = "executable = job.sh\narguments = $(Process)\noutput = $(Process).out\nqueue 3"
        job = on.tool("condor_submit", "-terse", input=text).partition(".")[0]
    recorder.job = on.listed(job).id
    until(lambda: len(on.lines("ran")) == 3)
    recorder.note("running", "RUNNING", "RUNNING", "RUNNING")
    on.open()
    recorder.await_empty_queue()
    recorder.note("ended", "SUCCEEDED", "FAILED", "FAILED")
