"""Time the dashboard's start against a minimal Textual app: `python benchmarks/launch.py`.

It also measures what the dashboard, the daemon and the runner use while idle.
"""

import sys
import time

import psutil
from harness import COMMAND, Bench, medians, open_bench, report
from keys import drain
from terminal import Terminal

_MINIMAL = """
from textual.app import App
from textual.widgets import Static

class Minimal(App):
    def compose(self):
        yield Static("batch-tui")

Minimal().run()
"""
_IDLE_SECONDS = 30


def launch(bench: Bench, command: list[str], *milestones: str) -> list[float]:
    """Run the command, and return the seconds until it writes each of the milestones."""
    times = []
    began = time.perf_counter()
    with Terminal(command, env=bench.environment) as terminal:
        for words in milestones:
            terminal.writes(words, anywhere=True)
            times.append(time.perf_counter() - began)
        terminal.process.kill()
    return times


def idle(what: str, terminal: Terminal, pids: list[int], cpu_limit: float) -> bool:
    processes = list(map(psutil.Process, pids))
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    drain(terminal, _IDLE_SECONDS)
    percent = 100 * (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / _IDLE_SECONDS
    detail = f"{percent:.2f}% and {sum(process.memory_info().rss for process in processes) / 1e6:.0f} MB"
    return report(f"Idle CPU of the {what} over {cpu_limit:g}%", percent / cpu_limit, detail, at_most=1)


def main() -> bool:
    with open_bench() as bench:
        for _ in range(20):
            bench.client.wait(bench.submit("true"))
        rounds = [
            launch(bench, [sys.executable, "-c", _MINIMAL], "batch-tui")
            + launch(bench, [COMMAND], "batch-tui", "succeeded", "TASKS")
            for _ in range(9)
        ]
        minimal, frame, jobs, tables = medians(rounds)
        met = [
            report(
                f"Time to {what} over a minimal app's first frame",
                seconds / minimal,
                f"{seconds:.2f} s against {minimal:.2f}",
                at_most=target,
            )
            for what, seconds, target in (
                ("the first frame", frame, 1.5),
                ("jobs on screen", jobs, 1.7),
                ("the whole table of jobs", tables, 2.5),
            )
        ]
        status = bench.client.daemon_status()
        with Terminal([COMMAND], env=bench.environment) as terminal:
            terminal.shows("no output")
            drain(terminal, 2)
            met.append(idle("dashboard", terminal, [terminal.process.pid], 1))
            met.append(idle("daemon and runner", terminal, [status.pid, status.runner_pid], 0.5))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
