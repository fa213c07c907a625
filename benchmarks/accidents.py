"""Cause ordinary accidents while jobs run: `python benchmarks/accidents.py [--rounds N] [--seed N]`.

All jobs are submitted first. From then on no command is typed, and the well-behaved jobs must still all end
rightly. It runs in a mount namespace of its own, where the home is on a small file system that can be filled.
"""

import argparse
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from chaos import kill, process_of
from harness import Bench, open_bench

from batch_backend.home import Home
from batch_backend.model.spec import Runnable
from batch_backend.model.states import Action

TASKS_PER_JOB = 30
JOBS_PER_ROUND = 12
PATIENCE = 60.0
"""Whatever has not mended itself after so many seconds never will."""


def comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def remove(home: Home, pattern: str) -> bool:
    """Remove files from the home, and return whether they come back."""
    paths = list(home.path.glob(pattern))
    for path in paths:
        path.unlink()
    return comes_true(lambda: all(path.exists() for path in paths))


def spoil_logs(home: Home, job: int) -> bool:
    """Put a file in the place of a job's log folder, which not even root can then read or write."""
    with suppress(OSError):
        shutil.rmtree(home.logs(job))
        home.logs(job).touch()
    return True


def suspend(home: Home, who: str) -> bool:
    if process := process_of(home, who):
        process.suspend()
        time.sleep(1)
        process.resume()
    return process is not None


def kill_daemon(home: Home) -> bool:
    """Kill the daemon, and return whether another takes its place."""
    return (
        kill(home, "server") and comes_true(home.daemon_lock.is_held) and comes_true(partial(answers, home))
    )


def answers(home: Home) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(home.daemon_socket) == 0


def fill_disk(home: Home) -> bool:
    filler = home.path / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass
    time.sleep(1)
    filler.unlink()
    return True


def submit_bad_jobs(bench: Bench) -> list[str]:
    """Submit a job whose log will be spoilt, and two that block on a pipe. None takes a CPU from the rest."""
    for name in ("script", "copy"):
        os.mkfifo(bench.folder / name)
    free = {"CPUS": 0}
    return [
        bench.submit("echo oops >&2; sleep 1; exit 1", retries=10_000, needs=free),
        bench.submit("true", runnables=[Runnable(script_path="script")], needs=free),
        bench.submit("echo hello", logs_path="copy", needs=free),
    ]


def accidents_of(home: Home, noisy_job: int) -> dict[str, Callable[[], bool]]:
    """Return each accident by name. It returns whether what it broke was mended."""
    patterns = ("daemon.lock", "daemon.sock", "runner.lock", "runner.sock", "state.db*")
    return {
        **{f"removing {pattern}": partial(remove, home, pattern) for pattern in patterns},
        "spoiling a log folder": partial(spoil_logs, home, noisy_job),
        "suspending the daemon": partial(suspend, home, "server"),
        "suspending the runner": partial(suspend, home, "runner"),
        "killing the daemon": partial(kill_daemon, home),
        "filling the disk": partial(fill_disk, home),
    }


def faults(bench: Bench, good: list[str], bad: list[str], marks: Path) -> Iterator[str]:
    """Yield a line for each broken promise."""
    expected = len(good) * TASKS_PER_JOB
    while (before := len(marks.read_text().split())) < expected:
        if not comes_true(lambda: len(marks.read_text().split()) > before):
            yield f"with no command typed, only {before} of {expected} tasks ran"
            return
    yield from (
        f"{name} ran {runs} times" for name, runs in Counter(marks.read_text().split()).items() if runs > 1
    )
    for job in good:
        bench.client.wait(job, PATIENCE)
        for task in bench.client.tasks(job):
            if task.exit_code != task.index % 3:
                yield f"{job}.{task.index} is {task.state} with exit code {task.exit_code}"
    bench.client.act(Action.CANCEL, *bad)
    if not comes_true(lambda: all(bench.client.job(job).state.finished for job in bad)):
        yield "a blocked job could not be cancelled"
    yield from (f"{quota.usage} of {quota.name} leaked" for quota in bench.client.quotas() if quota.usage)
    if "Traceback" in (diagnostics := Home(bench.home).diagnostics.read_text()):
        yield diagnostics


def run(rounds: int, seed: int, marks: Path) -> bool:
    chance = random.Random(seed)
    found = []
    with open_bench('kill_grace = "1s"') as bench:
        bench.client.set_limit("CPUS", 4)
        bad = submit_bad_jobs(bench)
        shell = f'sleep 0.2; echo "$BATCH_TASK_UID" >> {marks}; exit $((BATCH_TASK_INDEX % 3))'
        good = [bench.submit(shell, task_count=TASKS_PER_JOB) for _ in range(rounds * JOBS_PER_ROUND)]
        accidents = accidents_of(Home(bench.home), int(bad[0]))
        for _ in range(rounds):
            for name in chance.sample(sorted(accidents), len(accidents)):
                if not accidents[name]():
                    found.append(f"nothing mended {name}")
        found += faults(bench, good, bad, marks)
    for fault in found:
        print(fault)
    print(
        f"Faults in {len(good) * TASKS_PER_JOB:,} well-behaved tasks under "
        f"{rounds * len(accidents)} accidents of {len(accidents)} kinds: {len(found)}, "
        f"target 0: {'MISSED' if found else 'met'}"
    )
    return not found


def main(rounds: int = 5, seed: int = 1) -> bool:
    """Run the benchmark in a process that has a mount namespace of its own."""
    options = ["--rounds", str(rounds), "--seed", str(seed), "--in-namespace"]
    return not subprocess.run(["unshare", "-rm", sys.executable, __file__, *options], check=False).returncode


def main_in_namespace(rounds: int, seed: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="batch-tui-") as small, tempfile.NamedTemporaryFile() as marks:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", small], check=True)
        tempfile.tempdir = small
        try:
            return run(rounds, seed, Path(marks.name))
        finally:
            subprocess.run(["umount", "--lazy", small], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each has every kind of accident once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.exit(not (main_in_namespace if arguments.in_namespace else main)(arguments.rounds, arguments.seed))
