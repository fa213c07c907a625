"""Check the rate with ten times the tasks, and with a long history: `python benchmarks/scale.py`."""

import sys
from functools import partial

from harness import HISTORY, in_turn, open_bench, report
from throughput import run_tasks

_FEW = 5000
_MANY = 50_000


def main() -> bool:
    with open_bench() as new, open_bench(history=True) as old:
        for bench in (new, old):
            bench.client.set_limit("CPUS", 2)
        few, stored = in_turn(partial(run_tasks, new, _FEW), partial(run_tasks, old, _FEW))
        before, many, after = in_turn(
            *(partial(run_tasks, new, tasks) for tasks in (_FEW, _MANY, _FEW)), rounds=1
        )
    compared = {
        f"with {HISTORY:,} finished jobs over none": (_FEW / stored, _FEW / few),
        f"of {_MANY:,} tasks over {_FEW:,}": (_MANY / many, 2 * _FEW / (before + after)),
    }
    met = [
        report(f"Rate {what}", rate / base, f"{rate:,.0f}/s against {base:,.0f}", at_least=0.9)
        for what, (rate, base) in compared.items()
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
