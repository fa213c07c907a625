"""Time submitting a million tasks against submitting one: `python benchmarks/submit.py`."""

import sys
from functools import partial

from harness import in_turn, open_bench, report


def main() -> bool:
    met = True
    with open_bench() as bench:
        bench.client.set_limit("CPUS", 0)  # nothing starts, so only the submission is timed
        ways = {
            "the whole command": (lambda tasks: bench.cli("run", "--tasks", tasks, "--", "true"), 7),
            "the request alone": (lambda tasks: bench.submit("true", task_count=tasks), 101),
        }
        for way, (submit, rounds) in ways.items():
            one, million = in_turn(partial(submit, 1), partial(submit, 1_000_000), rounds=rounds)
            times = f"{million * 1000:.1f} ms against {one * 1000:.1f}"
            met &= report(f"Time to submit 1,000,000 tasks over 1, {way}", million / one, times, at_most=1.5)
    return met


if __name__ == "__main__":
    sys.exit(not main())
