"""Time trivial tasks, two at a time, against xargs and other peers: `python benchmarks/throughput.py`.

Our time is the whole of `batch-tui run --wait`, start-up included. Every side keeps each task's output.
"""

import sys
from functools import partial

import peers
from harness import Bench, in_turn, open_bench, report

_TASKS = 5000


def run_tasks(bench: Bench, tasks: int) -> None:
    bench.cli("run", "--wait", "--tasks", tasks, "--", "sh", "-c", "true")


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
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
