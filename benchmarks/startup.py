"""Time `batch-tui jobs` against a bare httpx call for the same rows: `python benchmarks/startup.py`."""

import sys
from functools import partial

from harness import in_turn, open_bench, report

BARE = """
import sys, httpx
with httpx.Client(transport=httpx.HTTPTransport(uds=sys.argv[1], verify=False)) as client:
    print(client.get("http://daemon/v1/engines/local/jobs").raise_for_status().json())
"""


def main() -> bool:
    with open_bench() as bench:
        for _ in range(20):
            bench.client.wait(bench.submit("true"))
        bare, command = in_turn(
            partial(bench.process, sys.executable, "-c", BARE, bench.home / "daemon.sock"),
            partial(bench.cli, "jobs"),
            rounds=11,
        )
    times = f"{command * 1000:.0f} ms against {bare * 1000:.0f}"
    return report("Time of `batch-tui jobs` over a bare httpx call", command / bare, times, at_most=1.5)


if __name__ == "__main__":
    sys.exit(not main())
