"""Time `logs --grep` and `results` over 10,000 tasks against `grep -r`: `python benchmarks/results.py`.

Each side is a whole command, on logs that are in the page cache. The daemon is started anew before each of
our rounds, and asked only about another job, so that nothing it remembers of an earlier round helps.
Logs of two sizes are tried.
"""

import sys
from collections.abc import Callable
from functools import partial

from harness import Bench, medians, open_bench, report, timed

_TASKS = 10_000
_TRAINING = """awk -v task=$BATCH_TASK_INDEX 'BEGIN {
    for (step = 1; step <= STEPS; step++)
        printf "epoch %d step %d loss=%.4f lr=0.001 took 12ms\\n", step / 10, step, 1 / step
    if (task % 100 == 0) print "WARNING gradient overflow at step " task
    print "accuracy=" task / 10000
}'"""


def from_a_new_daemon(bench: Bench, work: Callable[[], object]) -> float:
    bench.client.stop_daemon()
    bench.cli("results", "other", "--metric", "accuracy")
    bench.cli("logs", "other", "--grep", "accuracy")
    return timed(work)


def measure(lines: int) -> bool:
    with open_bench() as bench:
        bench.client.wait(bench.submit("echo accuracy=1", name="other", task_count=200))
        job = bench.submit(_TRAINING.replace("STEPS", str(lines)), task_count=_TASKS)
        bench.client.wait(job)
        grep = partial(bench.process, "grep", "-r", "gradient overflow", bench.home / "logs")
        search = partial(bench.cli, "logs", job, "--grep", "gradient overflow")
        results = partial(bench.cli, "results", job, "--metric", "accuracy", "--csv")
        assert len(search().splitlines()) == len(grep().splitlines()) == _TASKS // 100
        assert len(results().splitlines()) == _TASKS + 1
        rounds = [
            [timed(grep), from_a_new_daemon(bench, search), from_a_new_daemon(bench, results)]
            for _ in range(5)
        ]
    base, *ours = medians(rounds)
    met = True
    for what, seconds, target in zip(("logs --grep", "results"), ours, (3, 5), strict=True):
        times = f"{seconds * 1000:.0f} ms against {base * 1000:.0f}"
        what = f"Time of {what} over grep -r, {_TASKS:,} logs of {lines:,} lines"
        met &= report(what, seconds / base, times, at_most=target)
    return met


def main() -> bool:
    return all([measure(20), measure(1000)])


if __name__ == "__main__":
    sys.exit(not main())
