"""This benchmark times a refresh of a cluster's queue against the queries alone.

Run it as `python benchmarks/clusters.py`. It starts the tests' HTCondor pool and Slurm cluster, so it needs
root and what `.ci/run` installs.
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
from tests.rigs.clusters import Pool, Slurm, until_tool_says

MANY = 2000
FEW = 10


class Watcher:
    """A `Watcher` refreshes as the daemon does, but reads the machines every time."""

    def __init__(self, cluster, folder: Path, runner: asyncio.Runner) -> None:
        module = importlib.import_module(f"batch_backend.engines.{cluster.kind}.driver")
        options = {"interval": "0.001", "tools": str(cluster.bin)}
        self._driver = module.create_driver(cluster.kind, options, folder)
        self._mirror = Mirror(cluster.kind, folder)
        self._runner = runner
        self.commands = []
        """Those that the last refresh ran."""
        self._tools = self._driver._adapter.tools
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
        """Run the commands of the last refresh, and do nothing with their output."""
        for program, *arguments in self.commands:
            subprocess.run(
                [self._tools.path(program), *arguments], env=self._tools.environment, capture_output=True
            )

    def is_full(self) -> bool:
        """Return whether every CPU is taken, by the cluster's own figures, which lag."""
        return bool(self.count(State.RUNNING)) and not any(
            machine.free.cpus for machine in self._driver._adapter.machines
        )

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
        text = "".join(f"executable = {program}\n{rest}" for program in programs[: 1 if as_one else tasks])
        cluster.run("condor_submit", input=text, cwd=folder)


def measure(cluster, folder: Path, runner: asyncio.Runner, as_one: bool) -> bool:
    watcher = Watcher(cluster, folder, runner)
    all_cpus = {"slurm": 4, "htcondor": 8}[cluster.kind]
    submit(cluster, folder, 1, as_one=True, cpus=all_cpus)
    until_tool_says(watcher.is_full, "the machine to fill")
    calls = {}
    queued = 0
    for size in (FEW, MANY):
        submit(cluster, folder, size - queued, as_one=as_one)
        queued = size
        first = timed(watcher.refresh)
        assert watcher.count(State.PENDING) == size
        assert as_one or watcher.jobs() == size + 1
        calls[size] = len(watcher.commands)
    refresh, raw = in_turn(watcher.refresh, watcher.queries, rounds=15)
    what = f"{cluster.kind}, {MANY:,} queued {'tasks of an array' if as_one else 'separate jobs'}"
    met = report(
        f"{what}: calls over those for {FEW}",
        calls[MANY] / calls[FEW],
        f"{calls[MANY]} against {calls[FEW]}",
        at_most=1,
    )
    times = f"{refresh * 1000:.0f} ms against {raw * 1000:.0f}; {first * 1000:.0f} when they were new"
    return report(f"{what}: a refresh over the raw queries", refresh / raw, times, at_most=2) and met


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
