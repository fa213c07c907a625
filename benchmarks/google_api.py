"""Time `serve` through Google's own client: `python benchmarks/google_api.py`. It takes minutes."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from google.auth.credentials import AnonymousCredentials
from google.cloud.batch_v1 import BatchServiceClient, Job, JobStatus
from harness import COMMAND, Bench, in_turn, open_bench, report

PARENT = "projects/p/locations/us-central1"
JOB = Job(task_groups=[{"task_spec": {"runnables": [{"script": {"text": "true"}}]}}])
FEW = 1000
MANY = 10_000


@contextmanager
def served(bench: Bench) -> Iterator[BatchServiceClient]:
    """Start `serve`, and yield a client for it.

    The client is given credentials, so it never looks for any.
    """
    command = [COMMAND, "serve"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=bench.folder, env=bench.environment, text=True, **pipes) as serve:
        try:
            options = {"api_endpoint": serve.stdout.readline().strip()}
            yield BatchServiceClient(
                transport="rest", credentials=AnonymousCredentials(), client_options=options
            )
        finally:
            serve.terminate()


def create(google: BatchServiceClient) -> Job:
    return google.create_job(parent=PARENT, job=JOB, job_id=f"j-{uuid.uuid4().hex}")


def to_success(google: BatchServiceClient) -> None:
    """Create a job, and poll until it has succeeded."""
    job = create(google)
    while job.status.state != JobStatus.State.SUCCEEDED:
        assert job.status.state != JobStatus.State.FAILED
        time.sleep(0.01)
        job = google.get_job(name=job.name)


def fill(bench: Bench, google: BatchServiceClient, count: int) -> None:
    """Create so many jobs, and wait until all have ended."""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, [google] * count))
    while any(not state.finished for state, jobs in bench.client.overview().counts.items() if jobs):
        time.sleep(0.2)


def list_all(google: BatchServiceClient, count: int) -> None:
    """List the jobs as often as it takes to read MANY, so that both sizes are exposed to the same noise."""
    for _ in range(MANY // count):
        assert sum(1 for _ in google.list_jobs(parent=PARENT)) == count


def main() -> bool:
    os.environ |= {"NO_GCE_CHECK": "true", "no_proxy": "127.0.0.1"}
    with open_bench() as bench, served(bench) as google:
        through_google, through_command = in_turn(
            partial(to_success, google), partial(bench.cli, "run", "--wait", "--", "true"), rounds=11
        )
    what = "Create to SUCCEEDED through Google's client, over `run --wait`"
    met = report(
        what,
        through_google / through_command,
        f"{through_google * 1000:.0f} ms against {through_command * 1000:.0f}",
        at_most=2,
    )

    with open_bench() as small, served(small) as few, open_bench() as large, served(large) as many:
        fill(small, few, FEW)
        fill(large, many, MANY)
        short, long = in_turn(partial(list_all, few, FEW), partial(list_all, many, MANY), rounds=3)
    what = f"Time for each job in a list of {MANY:,} finished jobs, over one of {FEW:,}"
    times = f"{long / MANY * 1000:.2f} ms against {short / MANY * 1000:.2f}"
    return report(what, long / short, times, at_most=1.5) and met


if __name__ == "__main__":
    sys.exit(not main())
