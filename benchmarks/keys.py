"""Time a key until its frame is drawn, in a real pseudo-terminal: `python benchmarks/keys.py`.

It compares 100,000 jobs and an array of 1,000,000 tasks with ten rows, and then a task that prints as fast as
it can with a quiet one. Keys come 25 times a second, as when one is held down. Filling the home takes
minutes.
"""

import statistics
import sys
import time

import psutil
from harness import COMMAND, HISTORY, Bench, open_bench, report, timed
from terminal import Terminal

_REPEAT = 0.04
_DOWN_AND_UP = "j" * 9 + "k" * 9
_PAGES = ["\x1b[6~", "\x1b[6~", "\x1b[5~", "\x1b[5~"]


def drain(terminal: Terminal, seconds: float) -> None:
    """Read and drop what the program writes, for so many seconds."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        terminal.read(left)
    terminal.forget()


def press(terminal: Terminal, keys: str | list[str]) -> list[float]:
    """Return the seconds from each key to the next cursor mark, which is drawn only when the cursor moves."""

    def one(key: str) -> None:
        terminal.type(key)
        terminal.writes("›")

    times = []
    for key in keys:
        times.append(timed(lambda key=key: one(key)))
        drain(terminal, _REPEAT)
    return times


def opened(bench: Bench, expected: str) -> Terminal:
    terminal = Terminal([COMMAND], env=bench.environment)
    terminal.shows(expected, "1 Jobs")
    return terminal


def compare(what: str, small: list[float], large: list[float], at_most: float | None) -> bool:
    median, base = statistics.median(large), statistics.median(small)
    slow = statistics.quantiles(large, n=20)[-1]
    detail = f"{median * 1000:.1f} ms against {base * 1000:.1f}; 95th percentile {slow * 1000:.1f}"
    return report(what, median / base, detail, at_most=at_most)


def main() -> bool:
    with open_bench() as small, open_bench(history=True) as large:
        for _ in range(9):
            small.client.wait(small.submit("true"))
        for bench, tasks in ((small, 10), (large, 1_000_000)):
            bench.submit("true", hold=True, task_count=tasks)
        times: dict[tuple[str, Terminal], list[float]] = {}
        with opened(small, "not started") as few, opened(large, "not started") as many:
            for table, way_in in (("jobs", ""), ("tasks", "\r")):
                few.type(way_in)
                many.type(way_in * 2)  # so many tasks in one state are one row, until that is opened
                for _ in range(5):
                    for terminal in (few, many):
                        drain(terminal, 0.5)
                        times.setdefault((table, terminal), []).extend(press(terminal, _DOWN_AND_UP))
            pages = press(many, _PAGES * 10)
            memory = psutil.Process(many.process.pid).memory_info().rss / 1e6
        met = [
            compare(
                f"A key among {HISTORY:,} jobs over one among 10", times["jobs", few], times["jobs", many], 2
            ),
            compare(
                "A key among 1,000,000 tasks over one among 10", times["tasks", few], times["tasks", many], 2
            ),
            compare("A page of those over a key among 10", times["tasks", few], pages, None),
        ]
        print(f"The dashboard took {memory:.0f} MB.")

    with open_bench('log_cap = "1G"') as bench:
        bench.submit(
            "yes INFO a task that prints as fast as it can $BATCH_TASK_INDEX", hold=True, task_count=10
        )
        with opened(bench, "not started") as terminal:
            terminal.type("\r")
            drain(terminal, 0.5)
            quiet = press(terminal, "jk" * 40)
            bench.cli("release", "1.0")
            drain(terminal, 1)
            noisy = press(terminal, "jk" * 40)
        met.append(compare("A key beside a flood of output over one in quiet", quiet, noisy, None))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
