"""Measure what measuring costs, and time the timeline of a huge job: `python benchmarks/measuring.py`.

With `--before FOLDER`, a checkout of an earlier version, it also compares the rate of trivial tasks and the
idle cost with that version's.
"""

import sqlite3
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
from harness import Bench, earlier_checkout, in_turn, medians, open_bench, report, timed
from throughput import run_tasks

from batch_backend.model.usage import TimelineQuery

_RUNNING = 200
_SECONDS = 20
_TASKS = 3000
_HUGE = 1_000_000
_WORKLOADS = {
    "sleeping tasks of two processes": "sleep 600; true",
    "tasks that start a process every second": "while sleep 1; do :; done",
}
_FILL_ATTEMPTS = """
WITH RECURSIVE numbers (task) AS (SELECT ?2 UNION ALL SELECT task + 1 FROM numbers WHERE task + 1 < ?3)
INSERT INTO attempts
    (job, task, attempt, began, ended, gpus, outcome, seconds, cpu_seconds, peak_memory_mib, log_bytes)
SELECT ?1, task, 0, ?4, ?4 + 2, '', 'SUCCEEDED', 2 + task % 1000 / 100.0, 1, 12, 0 FROM numbers
"""


def percent_of_a_core(bench: Bench) -> float:
    """Return what the daemon and the runner use together over the next while."""
    status = bench.client.daemon_status()
    processes = [psutil.Process(pid) for pid in (status.pid, status.runner_pid)]

    def used() -> float:
        return sum(process.cpu_times().user + process.cpu_times().system for process in processes)

    before = used()
    time.sleep(_SECONDS)
    return 100 * (used() - before) / _SECONDS


def cost_of_measuring(what: str, shell: str) -> bool:
    with open_bench() as bench:
        needs = {"CPUS": 0.001, "MEMORY_MIB": 16}
        job = bench.submit(shell, task_count=_RUNNING, needs=needs, enforce_memory=True, stall_timeout=3600)
        while bench.client.usage(job).tasks < _RUNNING:
            time.sleep(0.2)
        percent = percent_of_a_core(bench)
        first, *_, last = points = bench.client.usage_history(job).points
        interval = (last.time - first.time).total_seconds() / (len(points) - 1)
    detail = f"{percent:.2f}% for the daemon and the runner, with a point of history every {interval:.1f} s"
    return report(f"CPU with {_RUNNING} {what}, over 3%", percent / 3, detail, at_most=1)


def timeline_of_a_huge_job() -> bool:
    """Time the views of a job whose first tasks really ran. The others are put in the database."""
    with open_bench() as bench:
        small = bench.submit("true", task_count=10)
        bench.client.wait(small)
        huge = bench.submit("true", task_count=_HUGE)
        time.sleep(10)
        bench.client.act("cancel", huge)
        bench.client.wait(huge)
        bench.client.stop_daemon(cancel_all=True)
        with closing(sqlite3.connect(bench.home / "state.db")) as database, database:
            (first,) = database.execute("SELECT max(task) + 1 FROM attempts WHERE job = ?", [huge]).fetchone()
            database.execute(_FILL_ATTEMPTS, [int(huge), first, _HUGE, time.time()])
        bench.client.start_daemon()

        def views(job: str) -> None:
            bench.client.timeline(job, TimelineQuery(lanes=10))
            bench.client.usage_history(job)
            bench.client.describe_job(job)

        few, many = in_turn(partial(views, small), partial(views, huge), rounds=41)
    what = f"Time of the timeline, history and totals of {_HUGE:,} tasks over 10"
    return report(what, many / few, f"{many * 1000:.1f} ms against {few * 1000:.1f}", at_most=1.5)


def compare_with(checkout: Path) -> bool:
    with open_bench(checkout=checkout) as before, open_bench() as now:
        for bench in (before, now):
            bench.client.set_limit("CPUS", 2)
        rounds = [[timed(partial(run_tasks, bench, _TASKS)) for bench in (before, now)] for _ in range(7)]
        seconds_before, seconds_now = medians(rounds)
        idle_before = percent_of_a_core(before)
        idle_now = percent_of_a_core(now)
    rates = f"{_TASKS / seconds_now:,.0f}/s against {_TASKS / seconds_before:,.0f}"
    idle = f"{idle_now:.2f}% against {idle_before:.2f}%"
    met = [
        report("Rate of trivial tasks over before", seconds_before / seconds_now, rates, at_least=0.95),
        report("Idle CPU over before plus 0.1%", idle_now / (idle_before + 0.1), idle, at_most=1),
    ]
    return all(met)


def main() -> bool:
    checkout = earlier_checkout(__doc__)
    met = [cost_of_measuring(what, shell) for what, shell in _WORKLOADS.items()]
    met.append(timeline_of_a_huge_job())
    if checkout:
        met.append(compare_with(checkout))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
