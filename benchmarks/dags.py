"""Time the diamond against DAGMan, and a large DAG against a small one: `python benchmarks/dags.py`.

The diamond needs the pool that the tests use. Each side is timed from the command to the DAG's end.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import Bench, another_client, in_turn, open_bench, report, timed

from batch_backend.home import Home
from batch_backend.model.queries import PruneRequest
from batch_backend.model.states import State

ROOT = Path(__file__).parent.parent
SIZES = (10_000, 100_000)
WIDTH = 100


def diamond() -> bool:
    sys.path.append(str(ROOT))
    from tests.rigs.clusters import Pool

    if reason := Pool.missing():
        print(f"The diamond against DAGMan: not measured, as {reason}")
        return True
    with open_bench() as bench, Pool() as pool:
        shutil.copytree(ROOT / "examples" / "diamond", bench.folder, dirs_exist_ok=True)
        shutil.copy(bench.folder / "b.sh.fixed", bench.folder / "b.sh")

        def dagman() -> None:
            pool.run("condor_submit_dag", "-force", "diamond.dag", cwd=bench.folder)
            while "Job terminated" not in (log := (bench.folder / "diamond.dag.dagman.log").read_text()):
                time.sleep(0.05)
            assert "return value 0" in log

        dagman_seconds, our_seconds = in_turn(
            dagman, lambda: bench.cli("submit", "diamond.dag", "--wait"), rounds=3
        )
    times = f"{dagman_seconds:.1f} s against {our_seconds:.2f}"
    return report("Time of the diamond on DAGMan over ours", dagman_seconds / our_seconds, times, at_least=10)


def write_dag(bench: Bench, count: int, *, layered: bool) -> None:
    """Write a DAG whose nodes have a variable, a retry and, if layered, two parents in the layer above."""
    (bench.folder / "node.sub").write_text("executable = /bin/true\narguments = $(n)\nqueue\n")
    with open(bench.folder / "large.dag", "w") as file:
        for number in range(count):
            print(f'JOB n{number} node.sub\nVARS n{number} n="{number}"\nRETRY n{number} 1', file=file)
            if layered and number > WIDTH:
                print(f"PARENT n{number - WIDTH} n{number - WIDTH - 1} CHILD n{number}", file=file)


def peak_kib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def load(count: int, *, layered: bool) -> tuple[float, float, float]:
    """Return the time of `submit`, its peak MB with the daemon's, and another client's longest wait."""
    with open_bench() as bench:
        bench.client.set_limit("CPUS", 1)
        write_dag(bench, count, layered=layered)
        with another_client(bench) as waits:
            seconds, memory = bench.cost("submit", "large.dag", "--hold")
            assert bench.client.job("large").node_count == count
            owner = Home(bench.home).daemon_lock.owner()
            assert owner
            memory += peak_kib(owner.pid) * 1024 / 10**6
        bench.client.stop_daemon()
        os.remove(bench.home / "state.db")  # `actions` times the cancel of so many nodes
        return seconds, memory, max(waits)


def large_dags(*, layered: bool) -> bool:
    small_time, small_memory, _ = load(SIZES[0], layered=layered)
    time_taken, memory, wait = load(SIZES[1], layered=layered)
    what = f"to load {SIZES[1]:,} {'layered' if layered else 'independent'} nodes over {SIZES[0]:,}"
    times = f"{time_taken:.1f} s against {small_time:.1f}; the aim is 6 s"
    sizes = f"{memory:.0f} MB against {small_memory:.0f}; the aim is 400 MB"
    met = [
        report(f"Time {what}", time_taken / small_time, times, at_most=12),
        report(f"Memory {what}", memory / small_memory, sizes, at_most=12),
        report(
            "Longest wait of another client meanwhile, over 250 ms",
            wait / 0.25,
            f"{wait * 1000:.0f} ms",
            at_most=1,
        ),
    ]
    return all(met) and memory <= 400


def actions(count: int) -> bool:
    """Run a large DAG as a SUBDAG, then hold, cancel and delete it, while another client keeps asking."""
    with open_bench() as bench:
        client = bench.client
        client.set_limit("CPUS", 1)
        write_dag(bench, count, layered=True)
        (bench.folder / "outer.dag").write_text("SUBDAG EXTERNAL large large.dag\n")
        steps: list[tuple[list[str], Callable[[], object]]] = [
            (["submit", "outer.dag"], lambda: client.job("large").node_count),
            (["hold", "outer"], lambda: client.job("outer").state == State.HELD),
            (["cancel", "outer"], lambda: client.job("outer").state == State.CANCELLED),
            (
                ["delete", "outer"],
                lambda: client.prune(PruneRequest(preview=True)).storage.database_bytes < 2**20,
            ),
        ]
        met = True
        for command, is_through in steps:
            with another_client(bench) as waits:
                began = time.perf_counter()
                answer = timed(partial(bench.cli, *command))
                while not is_through():
                    time.sleep(0.25)
            what = f"Longest wait of another client at `{command[0]}` of {count:,} nodes, over 250 ms"
            times = f"answered in {answer:.1f} s, through in {time.perf_counter() - began:.1f} s"
            met &= report(what, max(waits) / 0.25, f"{max(waits) * 1000:.0f} ms; {times}", at_most=1)
        return met


def main() -> bool:
    return all([diamond(), large_dags(layered=True), large_dags(layered=False), *map(actions, SIZES)])


if __name__ == "__main__":
    sys.exit(not main())
