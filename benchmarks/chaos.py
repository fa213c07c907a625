"""Kill daemon and runner at random while tasks run: `python benchmarks/chaos.py [--kills N] [--seed N]`.

Each task leaves a mark as its first act. In the end the marks are compared with what batch-tui says.
"""

import argparse
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import psutil
from harness import Bench, open_bench

from batch_backend.home import Home
from batch_backend.model.errors import Unreachable
from batch_backend.model.logs import ReadQuery
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.states import Action, State

MARK = 'echo "$BATCH_JOB_ID.$BATCH_TASK_INDEX" >> marks; echo first'
PAUSE = "sleep $((BATCH_TASK_INDEX == 2 ? 2 : 0)).0$((RANDOM % 10)) & wait"  # some outlast a restart
SLOW = f"{MARK}; {PAUSE}; echo last; exit $((BATCH_TASK_INDEX % 3))"
QUICK = f"{MARK}; echo last; exit $((BATCH_TASK_INDEX % 3))"
ROUND = [
    ("once", SLOW, {"task_count": 20, "max_launches": 1, "needs": {"SEATS": 1}}),
    ("once", QUICK, {"task_count": 20, "max_launches": 1}),
    ("once", SLOW, {"task_count": 3, "max_launches": 1, "gang": True}),
    ("again", SLOW, {"task_count": 17, "needs": {"SEATS": 1}}),
    ("again", QUICK, {"task_count": 40}),
]
"""These jobs, of a hundred tasks in all, are submitted for every ten kills."""


def submit(bench: Bench, number: int) -> str:
    """Submit a job, again and again until a daemon acknowledges it, and return its id."""
    kind, shell, fields = ROUND[number % len(ROUND)]
    job = {"name": f"{kind}-{number}", "folder": str(bench.folder), "runnables": [Runnable(shell=shell)]}
    submission = Submission(spec=JobSpec.model_validate(job | fields), environment=bench.environment)
    while True:
        with suppress(Unreachable):
            return bench.client.submit(submission).id


def kill(home: Home, who: str) -> bool:
    """Kill the "server" or the "runner", and return whether there was one.

    Only a process that signed this home's lock, and that names this home on its command line, is killed.
    """
    owner = (home.daemon_lock if who == "server" else home.runner_lock).owner()
    try:
        process = psutil.Process(owner.pid) if owner else None
        if not process or not {f"batch_backend.{who}", str(home.path)} <= set(process.cmdline()):
            return False
        process.kill()
    except psutil.Error:
        return False
    with suppress(psutil.Error):
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.001)
    return True


def faults(bench: Bench, acknowledged: list[str], tally: Counter[str]) -> Iterator[str]:
    """Yield a line for each broken promise, and count in `tally` what happened to the tasks."""
    marks = Counter((bench.folder / "marks").read_text().split())
    if (known := sorted(job.id for job in bench.client.jobs())) != sorted(acknowledged):
        yield f"jobs vanished or doubled: {set(known) ^ set(acknowledged)}"
    for job in bench.client.jobs():
        gang = bench.client.describe_job(job.id).spec.gang
        for task in bench.client.tasks(job.id):
            name = f"{job.name}.{task.index}"
            counters = task.counters
            tally.update(tasks=1, lost=counters.exceptions, reconnects=counters.reconnects)
            tally.update(held=task.state == State.HELD)
            if marks[name] > 1 and job.name.startswith("once"):
                yield f"{name} has a launch limit of 1 and ran {marks[name]} times"
            if not counters.launches - counters.exceptions <= marks[name] <= counters.launches and not gang:
                yield f"{name} ran {marks[name]} times, but its counters say {counters}"
            if gang or (task.state == State.HELD and counters.exceptions and job.name.startswith("once")):
                continue
            log = "".join(
                part.text for part in bench.client.read_log(job.id, task.index, ReadQuery(plain=True))
            )
            if (task.exit_code, log) != (task.index % 3, "first\nlast\n"):
                yield f"{name} is {task.state} with exit code {task.exit_code} and the log {log!r}"
    yield from (f"{quota.usage} of {quota.name} leaked" for quota in bench.client.quotas() if quota.usage)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "BATCH_TUI_ATTEMPT" in (variables := process.environ()) and variables["PWD"] == str(
                bench.folder
            ):
                yield f"process {process.pid} leaked: {process.cmdline()}"


def settle(bench: Bench) -> None:
    """Wait until every job has ended or is held for good.

    A task that may run again is held if it was lost five times in a row, so those are released.
    """
    while unfinished := [job for job in bench.client.jobs() if not job.state.finished]:
        if again := [job.id for job in unfinished if job.name.startswith("again")]:
            bench.client.act(Action.RELEASE, *again)
        elif all(job.state == State.HELD for job in unfinished):
            return
        time.sleep(0.2)


def main(kills: int = 1000, seed: int = 1) -> bool:
    chance = random.Random(seed)
    tally = Counter[str]()
    with open_bench('kill_grace = "1s"') as bench, ThreadPoolExecutor(1) as submitter:
        bench.client.set_limit("CPUS", 4)
        bench.client.set_limit("SEATS", 3)
        submitted: list[Future[str]] = []
        for number in range(kills):
            who = chance.choice(["server", "runner"])
            pause = chance.uniform(0, 0.15)
            if chance.random() < 0.9:  # else the kill may find a daemon that is still starting
                bench.client.start_daemon()
            if number % 2 == 0:
                submitted.append(submitter.submit(submit, bench, number // 2))
            time.sleep(pause)
            while not kill(Home(bench.home), who):
                bench.client.start_daemon()
            tally[who] += 1
        acknowledged = [future.result() for future in submitted]
        settle(bench)
        found = list(faults(bench, acknowledged, tally))
        if "Traceback" in (diagnostics := Home(bench.home).diagnostics.read_text()):
            found.append(diagnostics)
    for fault in found:
        print(fault)
    print(
        f"Faults in {tally['tasks']:,} tasks under {tally['server']:,} kills of the daemon and "
        f"{tally['runner']:,} of the runner: {len(found)}, target 0: {'MISSED' if found else 'met'} "
        f"({tally['lost']:,} attempts lost, {tally['reconnects']:,} reconnects, {tally['held']:,} tasks held)"
    )
    return not found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="ten tasks are submitted for each")
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(not main(**vars(parser.parse_args())))
