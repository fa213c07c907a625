"""Time a task printing 1 GB against the same program writing to a file: `python benchmarks/output.py`.

The task is timed from the submit request to the job's end.
"""

import sys

from harness import medians, open_bench, report, timed

_PRINT = "dd if=/dev/zero bs=64K count=15259 status=none"


def main() -> bool:
    with open_bench() as bench:
        rounds = []
        for _ in range(7):
            direct = timed(lambda: bench.process("sh", "-c", f"{_PRINT} > out"))
            (bench.folder / "out").unlink()
            rounds.append([direct, timed(lambda: bench.client.wait(bench.submit(_PRINT)))])
            assert bench.client.describe_job("bench").log_bytes >= 10**9
            bench.cli("delete", "bench")
    direct, as_task = medians(rounds)
    rates = f"{1000 / as_task:,.0f} MB/s against {1000 / direct:,.0f}"
    return report("Rate of a task's output over `> file`", direct / as_task, rates, at_least=0.5)


if __name__ == "__main__":
    sys.exit(not main())
