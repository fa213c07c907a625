"""Kill daemon and runner at random while tasks run: `python benchmarks/chaos.py [--kills N] [--seed N]`.

Jobs are paused, resumed and edited in between, and some have a start time.
Each task leaves a mark as its first act. In the end the marks are compared with what batch-tui says.
"""

import argparse
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

import psutil
from harness import Bench, open_bench

from batch_backend.home import Home
from batch_backend.model.errors import Unreachable
from batch_backend.model.logs import ReadQuery
from batch_backend.model.queries import JobQuery
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.states import Action, State
from batch_backend.model.views import ActionResult

MARK = 'echo "$BATCH_JOB_ID.$BATCH_TASK_INDEX" >> marks; echo first'
PAUSE = "sleep $((BATCH_TASK_INDEX == 2 ? 2 : 0)).0$((RANDOM % 10)) & wait"  # some outlast a restart
SLOW = f"{MARK}; {PAUSE}; echo last; exit $((BATCH_TASK_INDEX % 3))"
QUICK = f"{MARK}; echo last; exit $((BATCH_TASK_INDEX % 3))"
STUCK_SECONDS = 60
"""No task takes a tenth as long, so if the queue stands still for so long, one has stayed frozen."""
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
    job: dict[str, object] = {
        "name": f"{kind}-{number}",
        "folder": str(bench.folder),
        "runnables": [Runnable(shell=shell)],
    }
    if number % 7 == 0:
        job["not_before"] = datetime.now(UTC) + timedelta(seconds=1)
    submission = Submission(spec=JobSpec.model_validate(job | fields), environment=bench.environment)
    while True:
        with suppress(Unreachable):
            return bench.client.submit(submission).id


def steer(bench: Bench, chance: random.Random) -> int:
    """Pause, resume or edit something at random, and return how many of its targets that changed."""
    client = bench.client
    unfinished = list(islice(client.jobs(JobQuery(states=[State.RUNNING, State.QUEUED], order="oldest")), 6))
    if not unfinished:
        return 0
    job = chance.choice(unfinished)
    target = chance.choice([job.id, f"{job.id}.{chance.randrange(job.task_count)}"])
    paused = [job.id for job in unfinished if job.paused] or [job.id]
    actions: list[Callable[[], list[ActionResult]]] = [
        lambda: client.pause(target),
        lambda: client.resume(target),
        lambda: client.resume(*paused),
        lambda: [client.pause_all() if chance.random() < 0.3 else client.resume_all()],
        lambda: client.edit(job.id, parallelism_by=chance.choice([-1, 1])),
        lambda: client.edit(
            job.id, to_front=True, timeout=chance.choice([0, 600]), cpus=chance.choice([0.5, 1])
        ),
    ]
    return sum(result.applied for result in chance.choice(actions)())


def process_of(home: Home, who: str) -> psutil.Process | None:
    """Return the "server" or the "runner", if it signed this home's lock and was given this home."""
    owner = (home.daemon_lock if who == "server" else home.runner_lock).owner()
    with suppress(psutil.Error):
        process = psutil.Process(owner.pid) if owner else None
        if process and {f"batch_backend.{who}", str(home.path)} <= set(process.cmdline()):
            return process
    return None


def kill(home: Home, who: str) -> bool:
    """Kill the "server" or the "runner", and return whether there was one."""
    if not (process := process_of(home, who)):
        return False
    try:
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
        spec = bench.client.describe_job(job.id).spec
        gang = spec.gang
        if spec.not_before and job.start_time and job.start_time < spec.not_before:
            yield f"{job.name} started at {job.start_time}, before {spec.not_before}"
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
            variables = process.environ()
            if "BATCH_TUI_ATTEMPT" in variables and variables.get("BATCH_TUI_HOME") == str(bench.home):
                yield f"process {process.pid} leaked: {process.cmdline()}"


def settle(bench: Bench) -> Iterator[str]:
    """Resume everything, and wait until every job has ended or is held for good. Yield those that stick.

    A task that may run again is held if it was lost five times in a row, so those are released.
    """
    bench.client.resume_all()
    last_counts = None
    last_change = time.monotonic()
    while unfinished := [job for job in bench.client.jobs() if not job.state.finished]:
        if again := [job.id for job in unfinished if job.name.startswith("again")]:
            bench.client.act(Action.RELEASE, *again)
        elif all(job.state == State.HELD for job in unfinished):
            return
        if (counts := [job.counts for job in unfinished]) != last_counts:
            last_counts = counts
            last_change = time.monotonic()
        elif time.monotonic() - last_change > STUCK_SECONDS:
            yield from (f"{job.name} is stuck or frozen: {job.why}" for job in unfinished)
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
                tally["steered"] += steer(bench, chance)
            if number % 2 == 0:
                submitted.append(submitter.submit(submit, bench, number // 2))
            time.sleep(pause)
            while not kill(Home(bench.home), who):
                bench.client.start_daemon()
            tally[who] += 1
        acknowledged = [future.result() for future in submitted]
        found = [*settle(bench), *faults(bench, acknowledged, tally)]
        if "Traceback" in (diagnostics := Home(bench.home).diagnostics.read_text()):
            found.append(diagnostics)
    for fault in found:
        print(fault)
    print(
        f"Faults in {tally['tasks']:,} tasks under {tally['server']:,} kills of the daemon and "
        f"{tally['runner']:,} of the runner: {len(found)}, target 0: {'MISSED' if found else 'met'} "
        f"({tally['lost']:,} attempts lost, {tally['reconnects']:,} reconnects, "
        f"{tally['held']:,} tasks held, {tally['steered']:,} pauses, resumes and edits)"
    )
    return not found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="ten tasks are submitted for each")
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(not main(**vars(parser.parse_args())))
