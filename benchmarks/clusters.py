"""A refresh of a cluster's queue against the queries alone: `python benchmarks/clusters.py`.

It starts the tests' HTCondor pool and Slurm cluster, so it needs root and what `.ci/run` installs.
"""

import asyncio
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import in_turn, report, timed

from batch_backend.engines.remote.mirror import Mirror
from batch_backend.model.states import State

sys.path.append(str(Path(__file__).parent.parent))
from tests.rigs.clusters import Pool, Slurm
from tests.sandbox import until

MANY, FEW = 2000, 10


class Watcher:
    """What the daemon does for a refresh. The interval is so short that each one reads the machines too."""

    def __init__(self, cluster, folder: Path, runner: asyncio.Runner) -> None:
        module = importlib.import_module(f"batch_backend.engines.{cluster.kind}.driver")
        options = {"interval": "0.001", "tools": str(cluster.bin)}
        self._driver = module.create_driver(cluster.kind, options, folder)
        self._mirror, self._runner, self.commands = Mirror(folder), runner, []
        self._tools = self._driver._site.tools
        output = self._tools.output

        def recorded(*command, **options):
            self.commands.append(command)
            return output(*command, **options)

        self._tools.output = recorded
        runner.run(self._mirror.open())

    def refresh(self) -> None:
        async def once() -> None:
            await self._mirror.merge(await self._driver.poll(self._mirror), time.monotonic())

        self.commands = []
        self._runner.run(once())

    def queries(self) -> None:
        for program, *arguments in self.commands:
            subprocess.run(
                [self._tools.path(program), *arguments], env=self._tools.environment, capture_output=True
            )

    def is_full(self) -> bool:
        """By the cluster's own figures, which lag."""
        return bool(self.count(State.RUNNING)) and not any(it.free[0] for it in self._driver._site.machines)

    def jobs(self) -> int:
        return len(self._mirror.jobs)

    def count(self, state: State) -> int:
        self.refresh()
        return sum(job.counts.get(state, 0) for job in self._mirror.jobs.values())


def submit(cluster, folder: Path, tasks: int, *, as_one: bool, cpus: int = 1) -> None:
    if cluster.kind == "slurm":
        array = [f"--array=1-{tasks}"] if as_one else []
        for _ in range(1 if as_one else tasks):
            cluster.run("sbatch", *array, f"-c{cpus}", "--wrap=sleep 3000", cwd=folder)
    else:
        rest = f"arguments = 3000\nrequest_cpus = {cpus}\nqueue {tasks if as_one else 1}\n"
        programs = ["/bin/sleep", "/bin/./sleep"] * tasks  # another program begins another cluster
        text = "".join(f"executable = {it}\n{rest}" for it in programs[: 1 if as_one else tasks])
        cluster.run("condor_submit", input=text, cwd=folder)


def measure(cluster, folder: Path, runner: asyncio.Runner, as_one: bool) -> bool:
    watcher = Watcher(cluster, folder, runner)
    submit(
        cluster, folder, 1, as_one=True, cpus={"slurm": 4, "htcondor": 8}[cluster.kind]
    )  # fills the machine
    until(lambda: watcher.is_full() or time.sleep(0.2))
    calls, queued = {}, 0
    for size in (FEW, MANY):
        submit(cluster, folder, size - queued, as_one=as_one)
        first, queued = timed(watcher.refresh), size
        assert watcher.count(State.PENDING) == size
        assert as_one or watcher.jobs() == size + 1
        calls[size] = len(watcher.commands)
    ours, raw = in_turn(watcher.refresh, watcher.queries, rounds=15)
    what = f"{cluster.kind}, {MANY:,} queued {'tasks of an array' if as_one else 'separate jobs'}"
    met = report(
        f"{what}: calls over those for {FEW}",
        calls[MANY] / calls[FEW],
        f"{calls[MANY]} against {calls[FEW]}",
        at_most=1,
    )
    times = f"{ours * 1000:.0f} ms against {raw * 1000:.0f}; {first * 1000:.0f} when they were new"
    return report(f"{what}: a refresh over the raw queries", ours / raw, times, at_most=2) and met


def main() -> bool:
    met = True
    for kind, settings in ((Slurm, f"MaxArraySize={MANY + 1}"), (Pool, "")):
        if reason := kind.missing():
            sys.exit(reason)
        for as_one in (True, False):
            with (
                kind(settings) as cluster,
                tempfile.TemporaryDirectory() as folder,
                asyncio.Runner() as runner,
            ):
                os.environ["LOGNAME"] = cluster.user
                met &= measure(cluster, Path(folder), runner, as_one)
    return met


if __name__ == "__main__":
    sys.exit(not main())
