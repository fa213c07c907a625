"""Time big input at a usual size and at ten times it: `python benchmarks/big_input.py`.

These are a list of items, a job file full of unknown keys, and the tail of a log full of carriage returns.
"""

import sys
from functools import partial

from harness import Bench, another_client, in_turn, open_bench, report, timed

_MB = 10**6


def refusal(bench: Bench, size: int) -> tuple[float, float]:
    """Return the seconds and the peak megabytes that it takes to refuse so many bytes of unknown keys."""
    (bench.folder / "x.yaml").write_text("".join(f"k{number:06}: 1\n" for number in range(size // 11)))
    return bench.cost("submit", "x.yaml", exit_code=2)


def unknown_keys(bench: Bench) -> bool:
    usual, _ = refusal(bench, _MB // 2)
    large, memory = refusal(bench, 5 * _MB)
    detail = f"{large:.2f} s in {memory:.0f} MB against {usual:.2f} s; the aim is 1 s and 200 MB"
    met = report("Time to refuse 5 MB of unknown keys over 0.5 MB", large / usual, detail, at_most=2)
    return met and large <= 1 and memory <= 200


def carriage_returns(bench: Bench, size: int) -> bool:
    tails = []
    for line_end in ("\\n", "\\r"):
        job = bench.submit(f"echo start; yes 50% | head -c {size} | tr '\\n' '{line_end}'; echo; echo end")
        bench.client.wait(job)
        tails.append(partial(bench.cli, "logs", job, "--tail", 3))
    assert tails[1]() == "start\n50%\nend\n"
    plain, redrawn = in_turn(*tails)
    what = f"Time of the tail of {size // _MB} MB of carriage returns over one of line feeds"
    return report(what, redrawn / plain, f"{redrawn * 1000:.0f} ms against {plain * 1000:.0f}", at_most=1.5)


def many_items(count: int) -> bool:
    with open_bench() as bench:
        (bench.folder / "items").write_text(
            "".join(f"data/a-folder/of-samples/file-{n:09}.gz\n" for n in range(count))
        )
        bench.cli("run", "--hold", "--", "true")
        with another_client(bench) as waits:
            seconds = timed(partial(bench.cli, "run", "--hold", "--each", "items", "--", "echo", "{}"))
    what = f"Longest wait of another client while {count:,} items are submitted, over 250 ms"
    return report(
        what, max(waits) / 0.25, f"{max(waits) * 1000:.0f} ms; the command took {seconds:.1f} s", at_most=1
    )


def main() -> bool:
    with open_bench() as bench:
        met = [unknown_keys(bench)]  # first, as a child's peak memory is never below its parent's
        met += [carriage_returns(bench, 10 * _MB), carriage_returns(bench, 100 * _MB)]
    return all([*met, many_items(100_000), many_items(1_000_000)])


if __name__ == "__main__":
    sys.exit(not main())
