"""Run every benchmark, or those that are named: `.venv/bin/python benchmarks [NAME...]`."""

import importlib
import sys
import time
from pathlib import Path

_NOT_BENCHMARKS = {"__main__", "harness", "peers", "terminal"}
_RUN_LAST = ("soak", "chaos")  # ten minutes each


def main() -> bool:
    known = {file.stem for file in Path(__file__).parent.glob("*.py")} - _NOT_BENCHMARKS
    names = sys.argv[1:] or sorted(known, key=lambda name: (name in _RUN_LAST, name))
    if unknown := set(names) - known:
        sys.exit(f"There is no benchmark {', '.join(unknown)}; choose from {', '.join(sorted(known))}.")
    del sys.argv[1:]  # some have options of their own
    missed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        began = time.monotonic()
        if not importlib.import_module(name).main():
            missed.append(name)
        print(f"({time.monotonic() - began:.0f} s)")
    print(f"\nMissed a target: {', '.join(missed)}." if missed else "\nEvery target was met.")
    return not missed


sys.exit(not main())
