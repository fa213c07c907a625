"""Time a grid of a million tasks against one task, and a large table: `python benchmarks/params.py`."""

import sys
from functools import partial

from harness import Bench, in_turn, open_bench, report
from keys import compare, drain, opened, press

_GRID = ["--param", "lr=1..100", "--param", "width=1..100", "--param", "seed=1..100"]
_ONE = ["--param", "lr=50", "--param", "width=50", "--param", "seed=50"]
_TEN = ["--param", "lr=50", "--param", "width=50", "--param", "seed=1..10"]
_TABLE_ROWS = 100_000
_TABLE_SECONDS = 2


def submit(bench: Bench, sources: list[str]) -> str:
    return bench.cli("run", "--hold", *sources, "--", "echo", "{lr}", "{width}", "{seed}").strip()


def submitting_and_selecting(bench: Bench) -> list[bool]:
    one, million = in_turn(partial(submit, bench, _ONE), partial(submit, bench, _GRID), rounds=7)
    times = f"{million * 1000:.0f} ms against {one * 1000:.0f}"
    met = [report("Time to submit a grid of 1,000,000 over one task", million / one, times, at_most=1.5)]
    jobs = [submit(bench, _ONE), submit(bench, _GRID)]
    for name in ("lr", "seed"):  # the slowest axis picks one block of tasks, and the fastest 10,000 apart
        listings = [partial(bench.cli, "tasks", job, "--where", f"{name}=50", "--limit", 100) for job in jobs]
        one, million = in_turn(*listings, rounds=7)
        times = f"{million * 1000:.0f} ms against {one * 1000:.0f}"
        met.append(report(f"Time of tasks --where {name}=50 in it", million / one, times, at_most=1.5))
    return met


def scrolling() -> bool:
    """Ten tasks stand against the million, because the cursor cannot move among one."""
    with open_bench() as small, open_bench() as large:
        submit(small, _TEN)
        submit(large, _GRID)
        with opened(small, "held") as few, opened(large, "held") as many:
            few.type("\r")
            many.type("\r\r")  # so many tasks in one state are one row, until that is opened
            times: list[list[float]] = [[], []]
            for _ in range(5):
                for terminal, seconds in zip((few, many), times, strict=True):
                    drain(terminal, 0.5)
                    seconds += press(terminal, "j" * 9 + "k" * 9)
    return compare("A key in that grid over one among 10 tasks", times[0], times[1], 1.5)


def table(bench: Bench) -> bool:
    rows = [f"s{row},data/s{row}_1.fq.gz,data/s{row}_2.fq.gz,liver,{row % 7}" for row in range(_TABLE_ROWS)]
    (bench.folder / "samples.csv").write_text("\n".join(["sample,left,right,tissue,batch", *rows]))
    command = ["run", "--hold", "--table", "samples.csv", "--creates", "out/{sample}.bam"]
    (seconds,) = in_turn(partial(bench.cli, *command, "--", "echo", "{left}", "{right}"))
    what = f"Time to submit a table of {_TABLE_ROWS:,} rows over {_TABLE_SECONDS} s"
    return report(what, seconds / _TABLE_SECONDS, f"{seconds:.2f} s", at_most=1)


def main() -> bool:
    with open_bench() as bench:
        met = [*submitting_and_selecting(bench), table(bench)]
    return all([*met, scrolling()])


if __name__ == "__main__":
    sys.exit(not main())
