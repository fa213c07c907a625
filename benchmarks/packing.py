"""This benchmark times trivial tasks on Slurm, packed and as a plain array.

Run it as `python benchmarks/packing.py`. It starts the tests' Slurm cluster, so it needs root and what
`.ci/run` installs.
"""

import os
import sys
from pathlib import Path

from harness import Bench, open_bench, report, timed

from batch_backend.client import Client
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.states import State

sys.path.append(str(Path(__file__).parent.parent))
from tests.rigs.clusters import Slurm

PLAIN = 200
PACKED = 3000
HUGE = 100_000


def submit(bench: Bench, client: Client, *, hold: bool = False, **fields: object) -> str:
    job = {"name": "bench", "folder": str(bench.folder), "runnables": [Runnable(command=["true"])]} | fields
    submission = Submission(spec=JobSpec.model_validate(job), environment=bench.environment, hold=hold)
    return client.submit(submission).id


def seconds_per_task(bench: Bench, client: Client, tasks: int, pack: int | None) -> float:
    def run() -> None:
        row = client.wait(submit(bench, client, task_count=tasks, pack=pack))
        assert row.counts == {State.SUCCEEDED: tasks}, row.why

    return timed(run) / tasks


def seconds_to_list(bench: Bench, client: Client, tasks: int) -> float:
    def submit_and_list() -> None:
        job = submit(bench, client, task_count=tasks, hold=True)
        client.edit(job, name="listed")  # an action asks the cluster, before and after
        assert client.job(job).counts == {State.HELD: tasks}
        next(iter(client.tasks(job)))

    return timed(submit_and_list)


def main() -> bool:
    if reason := Slurm.missing():
        sys.exit(reason)
    with Slurm() as cluster:
        settings = f'[engines.slurm]\ninterval = 2\ntools = "{cluster.bin}"\n'
        with open_bench(settings) as bench, Client(bench.home, "slurm") as client:
            plain = seconds_per_task(bench, client, PLAIN, None)
            packed = seconds_per_task(bench, client, PACKED, PACKED // 12)
            few = seconds_to_list(bench, client, PLAIN)
            many = seconds_to_list(bench, client, HUGE)
    met = report(
        f"Time per task of a plain array of {PLAIN} over that of {PACKED:,} packed",
        plain / packed,
        f"{plain * 1000:.0f} ms, {packed * 1000:.0f} ms, on {os.cpu_count()} cores",
        at_least=10,
    )
    what = f"Submitting and listing {HUGE:,} tasks over {PLAIN}"
    return report(what, many / few, f"{many:.2f} s, {few:.2f} s", at_most=10) and met


if __name__ == "__main__":
    sys.exit(not main())
