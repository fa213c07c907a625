"""Time the start of commands against a bare httpx call: `python benchmarks/startup.py`.

It also times the first command on a new home, which starts the daemon. With `--before FOLDER`, a checkout of
an earlier version, it compares that with the earlier version's.
"""

import sys
from functools import partial
from pathlib import Path

from harness import CHECKOUT, COMMAND, Bench, earlier_checkout, in_turn, medians, open_bench, report, timed
from terminal import Terminal

_BARE = """
import sys, httpx
with httpx.Client(transport=httpx.HTTPTransport(uds=sys.argv[1], verify=False)) as client:
    print(client.get("http://daemon/v1/engines/local/jobs").raise_for_status().json())
"""
_BARE_SERVER = "import fastapi, uvicorn"
_ROUNDS = 11


def on_a_terminal(bench: Bench, *arguments: str) -> None:
    with Terminal([COMMAND, *arguments], env=bench.environment) as terminal:
        while terminal.read(10):  # which gives nothing once the command has ended
            pass
        assert terminal.process.wait() == 0


def complete(bench: Bench, line: str) -> None:
    """Complete the last word of the line, as bash asks for that."""
    asked = ["_BATCH_TUI_COMPLETE=bash_complete", f"COMP_WORDS={line}", f"COMP_CWORD={line.count(' ')}"]
    assert bench.process("env", *asked, COMMAND).strip()


def commands() -> bool:
    with open_bench() as bench:
        for _ in range(20):
            bench.client.wait(bench.submit("true"))
        held = bench.submit("true", hold=True)
        works = {
            "`jobs` in a pipe": partial(bench.cli, "jobs"),
            "`jobs` on a terminal": partial(on_a_terminal, bench, "jobs"),
            "`run`": partial(bench.cli, "run", "--", "true"),
            "`why`": partial(bench.cli, "why", held),
            "completing a command": partial(complete, bench, "batch-tui "),
            "completing a job": partial(complete, bench, "batch-tui cancel be"),
        }
        bare_call = partial(bench.process, sys.executable, "-c", _BARE, bench.home / "daemon.sock")
        bare, *ours = in_turn(bare_call, *works.values(), rounds=_ROUNDS)
    met = [
        report(f"Time of {what} over a bare httpx call", seconds / bare, _both(seconds, bare), at_most=0.6)
        for what, seconds in zip(works, ours, strict=True)
    ]
    return all(met)


def first_run(checkout: Path) -> float:
    """Return the seconds that `run` takes on a home that has never been used."""
    with open_bench(started=False, checkout=checkout) as bench:
        return timed(partial(bench.cli, "run", "--", "true"))


def first_command(before: Path | None) -> bool:
    checkouts = [CHECKOUT, before] if before else [CHECKOUT]
    with open_bench(started=False) as bench:
        imports = partial(bench.process, sys.executable, "-c", _BARE_SERVER)
        bare, now, *earlier = medians([[timed(imports), *map(first_run, checkouts)] for _ in range(_ROUNDS)])
    what = "Time of the first `run` on a new home"
    met = [report(f"{what} over importing FastAPI and uvicorn", now / bare, _both(now, bare), at_most=2.2)]
    met += [report(f"{what} over before", now / then, _both(now, then), at_most=0.67) for then in earlier]
    return all(met)


def _both(seconds: float, other: float) -> str:
    return f"{seconds * 1000:.0f} ms against {other * 1000:.0f}"


def main() -> bool:
    before = earlier_checkout(__doc__)
    return all([commands(), first_command(before)])


if __name__ == "__main__":
    sys.exit(not main())
