"""Watch memory over ten minutes of noisy jobs and steady keys: `python benchmarks/soak.py [SECONDS]`."""

import itertools
import statistics
import sys
import time

import psutil
from harness import COMMAND, open_bench, report
from keys import drain
from terminal import Terminal

_NOISE = """for i in $(seq 60); do
    seq -f "INFO line %g of $RANDOM" 2000; echo "ERROR $i" >&2; sleep 0.05
done
exit $((RANDOM % 3))"""
_ESCAPE = "\x1b"
_KEYS = [*"gjk\rjjk3ewkkGow1", "i", _ESCAPE, "u", _ESCAPE, "s", _ESCAPE, "?", _ESCAPE, *"oooo"]


def main(seconds: int = 600) -> bool:
    with open_bench() as bench, Terminal([COMMAND], env=bench.environment) as terminal:
        terminal.shows("No jobs yet")
        daemon = bench.client.daemon_status().pid
        watched = {"dashboard": psutil.Process(terminal.process.pid), "daemon": psutil.Process(daemon)}
        samples: dict[str, list[float]] = {name: [] for name in watched}
        deadline = time.monotonic() + seconds
        job = bench.submit("true")
        for key in itertools.cycle(_KEYS):
            if time.monotonic() > deadline:
                break
            if bench.client.job(job).state.finished:
                job = bench.submit(_NOISE, task_count=3)
            terminal.type(key)
            drain(terminal, 0.25)
            for name, process in watched.items():
                samples[name].append(process.memory_info().rss / 1e6)
    met = []
    for name, sizes in samples.items():
        fifth = len(sizes) // 5
        early, late = statistics.median(sizes[fifth : 2 * fifth]), statistics.median(sizes[-fifth:])
        detail = f"{late:.0f} MB against {early:.0f}; at most {max(sizes):.0f}"
        flat = report(
            f"Memory of the {name} in the last fifth over the second", late / early, detail, at_most=1.1
        )
        met.append(flat and max(sizes) < 150)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
