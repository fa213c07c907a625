"""Reach and pass each stated limit, within 2 GB and a minute: `python benchmarks/limits.py`.

At a limit the job must be taken. Past it, the answer must be exit 2 and a message that names the limit.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from harness import COMMAND, open_bench

_CAPS = ["timeout", "60", "prlimit", f"--as={2 * 10**9}", "--"]
_MIB = 2**20


class Case(NamedTuple):
    """A `Case` is some files, and what must become of them."""

    what: str
    files: dict[str, str]
    """The first is submitted."""
    refusal: str | None = None
    """What the refusal must say, or None if the job must be taken."""


def job(script: str = "true", **group: object) -> str:
    return json.dumps({"taskGroups": [{"taskSpec": {"runnables": [{"script": {"text": script}}]}, **group}]})


def included(depth: int) -> dict[str, str]:
    files = {f"{level}.dag": f"INCLUDE {level + 1}.dag\n" for level in range(depth)}
    return files | {f"{depth}.dag": "JOB a x.sub NOOP\n"}


def dag(nodes: int) -> dict[str, str]:
    return {
        "x.dag": "".join(f"JOB n{number} x.sub\n" for number in range(nodes)),
        "x.sub": "shell = true\nqueue\n",
    }


def cases() -> Iterator[Case]:
    yield Case("10,000,000 tasks", {"x.json": job(taskCount=10**7)})
    yield Case("10,000,001 tasks", {"x.json": job(taskCount=10**7 + 1)}, "10,000,000")
    yield Case("`queue 10000000`", {"x.sub": "shell = true\nqueue 10000000\n"})
    yield Case("`queue 10000001`", {"x.sub": "shell = true\nqueue 10000001\n"}, "10,000,000")
    yield Case("A job file of 16 MiB", {"x.json": job("#" * (16 * _MIB - 100))})
    yield Case("A job file of 17 MiB", {"x.json": job("#" * 17 * _MIB)}, "16 MiB")
    aliases = "".join(f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]\n" for level in range(12))
    yield Case("YAML aliases that expand to terabytes", {"x.yaml": f"a0: &a0 text\n{aliases}"}, "16 MiB")
    macros = "".join(f"a{level + 1} = {f'$(a{level})' * 10}\n" for level in range(12))
    yield Case("Macros that do", {"x.sub": f"a0 = text\n{macros}shell = $(a12)\nqueue\n"}, "16 MiB")
    yield Case("JSON nested 100,000 deep", {"x.json": '{"a":' * 10**5 + "1" + "}" * 10**5}, "32")
    yield Case("YAML nested 100,000 deep", {"x.yaml": "a: " + "[" * 10**5 + "]" * 10**5}, "32")
    yield Case("Includes 31 deep", included(31))
    yield Case("Includes 40 deep", included(40), "32")
    yield Case("200,000 nodes", dag(200_000))
    yield Case("200,001 nodes", dag(200_001), "200,000")


def main() -> bool:
    met = []
    for case in cases():
        with open_bench() as bench:
            for name, text in case.files.items():
                (bench.folder / name).write_text(text)
            began = time.perf_counter()
            command = [*_CAPS, COMMAND, "submit", "--hold", next(iter(case.files))]
            done = subprocess.run(
                command, cwd=bench.folder, env=bench.environment, capture_output=True, text=True
            )
            seconds = time.perf_counter() - began
            if case.refusal:
                outcome = "refused"
                met.append(done.returncode == 2 and case.refusal in done.stderr)
            else:
                outcome = "taken"
                met.append(done.returncode == 0)
            if not met[-1]:
                outcome = f"MISSED, with exit {done.returncode} and {done.stderr[-300:]!r}"
            print(f"{case.what}: {outcome} in {seconds:.1f} s", flush=True)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
