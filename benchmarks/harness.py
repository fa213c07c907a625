"""This module has what the benchmarks share: a throw-away home, interleaved timing, and one way to report.

A time alone says as much about the machine as about us. So every result is a ratio of two things that were
timed in turn, in one run.
"""

import argparse
import atexit
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from batch_backend.client import Client
from batch_backend.model.queries import JobQuery
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.states import State

COMMAND = str(Path(sys.executable).with_name("batch-tui"))
CHECKOUT = Path(__file__).parent.parent
HISTORY = 100_000
"""How many finished jobs a home with a long history has."""

# Linux counts the peak memory of a parent into its child's, so a new, small interpreter is the parent.
_PRINT_EXIT_CODE_AND_PEAK = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)
"""


class Bench:
    """A `Bench` is a home of its own, with a client for it and a folder to work in.

    Its commands, and the daemon that they start, are those of `checkout`.
    """

    def __init__(self, root: Path, settings: str, checkout: Path) -> None:
        self.home = root / "home"
        self.folder = root / "work"
        self.home.mkdir()
        self.folder.mkdir()
        (self.home / "config.toml").write_text(settings)
        self.environment = os.environ | {"BATCH_TUI_HOME": str(self.home)}
        if checkout != CHECKOUT:
            self.environment["PYTHONPATH"] = f"{checkout}/backend:{checkout}/tui"
        self.client = Client(self.home)

    def process(self, *command: object) -> str:
        """Run a program in the folder, and return what it printed."""
        words = list(map(str, command))
        return subprocess.run(
            words, cwd=self.folder, env=self.environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def cli(self, *arguments: object) -> str:
        return self.process(COMMAND, *arguments)

    def cost(self, *arguments: object, exit_code: int = 0) -> tuple[float, float]:
        """Run one of our commands, which must end with this exit code, and return its seconds and peak MB."""
        words = [sys.executable, "-S", "-c", _PRINT_EXIT_CODE_AND_PEAK, COMMAND, *map(str, arguments)]
        began = time.perf_counter()
        done = subprocess.run(words, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        code, peak_kib = map(int, done.stdout.split()[-2:])
        assert code == exit_code, done.stderr
        return seconds, peak_kib * 1024 / 10**6

    def submit(self, shell: str, *, hold: bool = False, **fields: object) -> str:
        """Submit a shell line through the client, with these fields in its spec, and return the job's id."""
        job = {"name": "bench", "folder": str(self.folder), "runnables": [Runnable(shell=shell)]} | fields
        submission = Submission(spec=JobSpec.model_validate(job), environment=self.environment, hold=hold)
        return self.client.submit(submission).id

    def wait_for_successes(self, jobs: int) -> None:
        """Return when the home has so many jobs, and all have succeeded."""
        while self.client.overview().counts != {State.SUCCEEDED: jobs}:
            time.sleep(0.01)


@contextmanager
def open_bench(
    settings: str = "", *, history: bool = False, started: bool = True, checkout: Path = CHECKOUT
) -> Iterator[Bench]:
    """Yield a `Bench`, whose daemon is running if it is to be `started`, and leave nothing behind.

    With `history`, it has many finished jobs.
    """
    for source in ("backend", "tui"):  # as an installation does, even where Python writes no bytecode
        compileall.compile_dir(checkout / source, quiet=1)
    with tempfile.TemporaryDirectory(prefix="batch-tui-") as root:
        bench = Bench(Path(root), settings, checkout)
        if history:
            shutil.copy(Path(_long_history().name, "state.db"), bench.home)
        with bench.client:
            try:
                if started:
                    bench.cli("daemon", "start")
                yield bench
            finally:
                bench.client.stop_daemon(cancel_all=True)


def earlier_checkout(description: str | None) -> Path | None:
    """Return the folder that the benchmark was given with `--before`, if any."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--before", type=Path, metavar="FOLDER", help="a checkout to compare with")
    checkout: Path | None = parser.parse_args().before
    return checkout and checkout.resolve()


@cache
def _long_history() -> tempfile.TemporaryDirectory[str]:
    """Return a folder with the database of a long history.

    The jobs are really run, which takes minutes, so the benchmarks of one run share them.
    """
    kept = tempfile.TemporaryDirectory(prefix="batch-tui-")
    atexit.register(kept.cleanup)
    with open_bench() as bench, ThreadPoolExecutor(4) as threads:
        bench.environment = {"PATH": os.defpath}
        bench.client.set_limit("CPUS", 16)
        list(threads.map(bench.submit, ["true"] * HISTORY))
        bench.wait_for_successes(HISTORY)
        bench.client.stop_daemon(cancel_all=True)
        shutil.copy(bench.home / "state.db", kept.name)
    return kept


@contextmanager
def another_client(bench: Bench) -> Iterator[list[float]]:
    """Ask for a page of jobs twenty times a second meanwhile. The list gets the seconds that each took."""
    waits: list[float] = []
    is_over = threading.Event()

    def keep_asking() -> None:
        while not is_over.wait(0.05):
            waits.append(timed(lambda: bench.client.job_page(JobQuery(limit=20))))

    bench.client.job_page(JobQuery(limit=20))
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(keep_asking)
        try:
            yield waits
        finally:
            is_over.set()
            asking.result()


def timed(work: Callable[[], object]) -> float:
    """Return how many seconds the work takes."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turn(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """Return the median seconds of each piece of work.

    They take turns, so that a busy moment hits all alike.
    """
    return medians([[timed(work) for work in works] for _ in range(rounds)])


def medians(rounds: list[list[float]]) -> list[float]:
    """Return the median of each column."""
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def report(
    what: str, ratio: float, detail: str, *, at_least: float | None = None, at_most: float | None = None
) -> bool:
    """Print the ratio beside its target, and return whether that is met."""
    met = True
    target = ""
    if at_least is not None:
        met = ratio >= at_least
        target = f"at least {at_least:g}"
    elif at_most is not None:
        met = ratio <= at_most
        target = f"at most {at_most:g}"
    verdict = f", target {target} x: {'met' if met else 'MISSED'}" if target else ""
    print(f"{what}: {ratio:.2f} x{verdict} ({detail})", flush=True)
    return met
