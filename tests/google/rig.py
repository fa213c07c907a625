"""This module runs `batch-tui serve` as a process, and points Google's own client at it."""

import json
import signal
import subprocess
import sys
from functools import cached_property

import httpx

from tests.sandbox import until

PARENT = "projects/p/locations/us-central1"


def job_of(*scripts, group=None, job=None, **task):
    """Return a Google job with a runnable for each script's text, or for each dict.

    `group` and `job` add fields to the task group and the job, and other keywords to the task spec.
    """
    runnables = [step if isinstance(step, dict) else {"script": {"text": step}} for step in scripts]
    spec = {"runnables": runnables, **task}
    return {"taskGroups": [{"taskSpec": spec, **(group or {})}], **(job or {})}


class Serve:
    """A `Serve` is a running `batch-tui serve`.

    `google` is Google's client for it, and `http` a plain one.
    """

    def __init__(self, box, *options):
        box.prepare()
        command = [sys.executable, "-m", "batch_tui", "serve", *map(str, options)]
        self.process = subprocess.Popen(
            command,
            cwd=box.folder,
            env=box.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        self.origin, _, self.secret = self.url.rstrip("/").partition("/k/")
        self.http = httpx.Client(base_url=f"{self.url}v1/", timeout=60, verify=False)

    def stop(self):
        self.http.close()
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGINT)
            stderr = self.process.communicate(timeout=30)[1]
            assert self.process.returncode == 0, stderr
            assert "Traceback" not in stderr, stderr

    @cached_property
    def google(self):
        from google.auth.credentials import AnonymousCredentials

        return self.client(AnonymousCredentials(), self.url)

    @staticmethod
    def client(credentials, url):
        from google.cloud import batch_v1

        options = {"api_endpoint": url}
        return batch_v1.BatchServiceClient(transport="rest", credentials=credentials, client_options=options)

    def create(self, job_id, body, parent=PARENT, **request):
        from google.cloud import batch_v1

        job = batch_v1.Job.from_json(json.dumps(body))
        return self.google.create_job({"parent": parent, "job_id": job_id, "job": job, **request})

    def reaches(self, job_id, state):
        """Wait until the job is in this state, and return it."""

        def job_in_state():
            job = self.google.get_job(name=f"{PARENT}/jobs/{job_id}")
            return job if job.status.state.name == state else None

        return until(job_in_state, state)
