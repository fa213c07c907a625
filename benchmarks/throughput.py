"""Time trivial tasks, two at a time, against xargs and other peers: `python benchmarks/throughput.py`.

Our time is the whole of `batch-tui run --wait`, start-up included. Every side keeps each task's output.
"""

import sys
from functools import partial

import peers
from harness import Bench, in_turn, open_bench, report

from batch_backend.model.states import State

_TASKS = 5000
_SEPARATE_JOBS = 1000


def run_tasks(bench: Bench, tasks: int) -> None:
    bench.cli("run", "--wait", "--tasks", tasks, "--", "sh", "-c", "true")


def run_separate_jobs(bench: Bench, jobs: int) -> None:
    """Submit one job after another from Python, each of one task, and return when all have succeeded."""
    succeeded = bench.client.overview().counts.get(State.SUCCEEDED, 0)
    for _ in range(jobs):
        bench.submit("true")
    bench.wait_for_successes(succeeded + jobs)


def report_separate_jobs(bench: Bench) -> None:
    separate, array = in_turn(
        partial(run_separate_jobs, bench, _SEPARATE_JOBS), partial(run_tasks, bench, _SEPARATE_JOBS), rounds=3
    )
    rates = f"{_SEPARATE_JOBS / separate:,.0f}/s against {_SEPARATE_JOBS / array:,.0f}"
    report(f"Rate of {_SEPARATE_JOBS:,} separate jobs over one array", array / separate, rates)


def main() -> bool:
    met = []
    with open_bench() as bench:
        bench.client.set_limit("CPUS", 2)
        for tasks, target, others in ((2000, 0.7, []), (_TASKS, 0.8, list(peers.installed()))):
            sizes = {peer: min(tasks, peer.max_tasks) for peer in [peers.XARGS, *others]}
            our_seconds, *peer_seconds = in_turn(
                partial(run_tasks, bench, tasks),
                *(partial(bench.process, *peer.command(size)) for peer, size in sizes.items()),
                rounds=3,
            )
            for (peer, size), seconds in zip(sizes.items(), peer_seconds, strict=True):
                rate = tasks / our_seconds
                peer_rate = size / seconds
                what = f"Rate of {tasks:,} tasks over {peer.name}"
                rates = f"{rate:,.0f}/s against {peer_rate:,.0f}"
                met.append(
                    report(what, rate / peer_rate, rates, at_least=target if peer is peers.XARGS else 1)
                )
        report_separate_jobs(bench)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
