"""Time logs in the dashboard, in a real pseudo-terminal: `python benchmarks/log_view.py`.

It times showing the end of a 1 GB log against a tiny one; finding the only error in it, against lnav if that
is installed; and a printed line reaching the screen.
"""

import os
import shutil
import statistics
import sys
import time
from functools import partial

import psutil
from harness import COMMAND, Bench, in_turn, open_bench, report, timed
from terminal import Terminal

_LINE = "2026-01-01 12:00:00 INFO step %09.0f of the long run went as it should, and here is the rest of it"
_CHATTER = f"seq -f '{_LINE}'"
_LINES = 10_000_000


def show_end(bench: Bench) -> None:
    with Terminal([COMMAND], env=bench.environment) as terminal:
        terminal.writes("the very end")
        terminal.process.kill()


def find_error(bench: Bench) -> tuple[float, float]:
    """Return the seconds from launch to the error, and the megabytes of dashboard and daemon together."""
    bench.client.stop_daemon()  # so that nothing is known about the log
    daemon = bench.client.start_daemon().pid
    began = time.perf_counter()
    with Terminal([COMMAND], env=bench.environment) as terminal:
        terminal.writes("the very end")
        terminal.type("e")
        terminal.writes("the only one")
        seconds = time.perf_counter() - began
        memory = sum(psutil.Process(pid).memory_info().rss for pid in (terminal.process.pid, daemon))
        terminal.process.kill()
    return seconds, memory / 1e6


def open_in_lnav(bench: Bench) -> None:
    (log,) = bench.home.rglob("0.0.stdout")
    with Terminal(["lnav", log], env=bench.environment | {"HOME": str(bench.folder)}) as terminal:
        terminal.shows("the very end")
        terminal.process.kill()


def delays(bench: Bench) -> list[float]:
    """Return the seconds that each of a hundred printed lines takes to reach the screen."""
    os.mkfifo(pipe := bench.folder / "lines")
    bench.submit("cat lines")
    found = []
    with Terminal([COMMAND], env=bench.environment) as terminal, pipe.open("w", buffering=1) as lines:
        terminal.shows("no output yet")
        for number in range(100):
            pause = time.monotonic() + 0.3 + number % 7 / 100
            terminal.until(lambda pause=pause: time.monotonic() > pause)
            began = time.perf_counter()
            print(f"line-{number}-", file=lines)
            terminal.writes(f"line-{number}-")
            found.append(time.perf_counter() - began)
    return found


def main() -> bool:
    with open_bench() as tiny, open_bench() as huge:
        for bench, half in ((tiny, 5), (huge, _LINES // 2)):
            line = f"{_CHATTER} {half}; echo ERROR the only one; {_CHATTER} {half}; echo the very end"
            bench.client.wait(bench.submit(line))
        base, large = in_turn(partial(show_end, tiny), partial(show_end, huge))
        detail = f"{large:.2f} s from launch against {base:.2f}"
        met = [report("Time to the end of a 1 GB log over a tiny one", large / base, detail, at_most=1.5)]
        seconds, memory = find_error(huge)
        print(f"Its only error was on screen {seconds:.1f} s after launch, with {memory:.0f} MB in use.")
        if shutil.which("lnav"):
            peer = timed(partial(open_in_lnav, huge))
            met.append(
                report("That time over lnav's to open it", seconds / peer, f"lnav {peer:.1f} s", at_most=1)
            )
        lags = delays(tiny)
    slow = statistics.quantiles(lags, n=20)[-1]
    detail = f"{slow * 1000:.0f} ms; the median is {statistics.median(lags) * 1000:.0f}"
    met.append(report("95th percentile from print to screen, over 100 ms", slow / 0.1, detail, at_most=1))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
