"""Time cancels beside 1,000 running tasks, 10 dashboards and 20 clients: `python benchmarks/crowd.py`.

The clients keep submitting jobs. Everything starts under the usual soft limit of 1,024 descriptors.
"""

import fcntl
import resource
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from harness import COMMAND, Bench, open_bench, report, timed
from terminal import Terminal

from batch_backend.model.logs import ReadQuery
from batch_backend.model.states import Action, State

_RUNNING = 1000
_DASHBOARDS = 10
_CLIENTS = 20
_CANCELS = 20
_WAIT = 'echo "task $BATCH_TASK_INDEX"; flock --shared gate true'


def submit_until(bench: Bench, stop: threading.Event) -> list[str]:
    jobs = []
    while not stop.wait(0.1):
        jobs.append(bench.submit("echo small"))
    return jobs


def watch_until(terminal: Terminal, stop: threading.Event) -> None:
    while not stop.is_set():
        terminal.read(0.2)
        terminal.forget()


def output(bench: Bench, job: str, task: int) -> str:
    return "".join(chunk.text for chunk in bench.client.read_log(job, task, ReadQuery(plain=True)))


def crowd(bench: Bench) -> bool:
    bench.client.set_limit("CPUS", 2 * _RUNNING)
    stop = threading.Event()
    with ExitStack() as stack:
        gate = stack.enter_context((bench.folder / "gate").open("w"))
        fcntl.flock(gate, fcntl.LOCK_EX)
        large = bench.submit(_WAIT, task_count=_RUNNING)
        to_cancel = [bench.submit(_WAIT) for _ in range(_CANCELS)]
        while bench.client.job(large).counts != {State.RUNNING: _RUNNING}:
            time.sleep(0.1)
        terminals = [
            stack.enter_context(Terminal([COMMAND], env=bench.environment)) for _ in range(_DASHBOARDS)
        ]
        for terminal in terminals:
            terminal.shows("running")
        threads = stack.enter_context(ThreadPoolExecutor(_DASHBOARDS + _CLIENTS))
        stack.callback(stop.set)
        for terminal in terminals:
            threads.submit(watch_until, terminal, stop)
        clients = [threads.submit(submit_until, bench, stop) for _ in range(_CLIENTS)]
        cancels = []
        for job in to_cancel:
            time.sleep(1)
            cancels.append(timed(partial(bench.client.act, Action.CANCEL, job)))
        alive = sum(terminal.process.poll() is None for terminal in terminals)
    small = [job for client in clients for job in client.result()]
    wrong = sum(bench.client.wait(job).state != State.SUCCEEDED for job in [large, *small])
    wrong += sum(bench.client.wait(job).state != State.CANCELLED for job in to_cancel)
    wrong += sum(output(bench, large, task) != f"task {task}\n" for task in range(_RUNNING))
    print(f"{len(small):,} jobs came meanwhile; {wrong} results were wrong; {alive} dashboards stayed up.")
    detail = f"{max(cancels) * 1000:.0f} ms; the median is {statistics.median(cancels) * 1000:.0f}"
    quick = report(f"The slowest of {_CANCELS} cancels over a second", max(cancels), detail, at_most=1)
    return quick and not wrong and alive == _DASHBOARDS


def main() -> bool:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        with open_bench() as bench:
            return crowd(bench)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


if __name__ == "__main__":
    sys.exit(not main())
