"""A `Sandbox` gives one test a home of its own, with a real daemon."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from batch_backend.client import Client
from batch_backend.home import Home
from batch_backend.model.logs import ReadQuery
from batch_backend.model.spec import JobSpec, Runnable, Submission
from tests.preloaded import run_module

TIMEOUT = 45


def until(condition, what=None):
    """Return the condition's value as soon as it is true."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.01)
    return value


def skip_or_fail(reason):
    """Skip a test that lacks a tool. Under `.ci/run`, which installs them all, fail it instead."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def gate(name="go"):
    """Return a shell line that blocks until the test calls `Sandbox.open(name)`."""
    return f'while [ ! -e "{name}" ]; do sleep 0.02; done'


class Sandbox:
    """The daemon starts on first use, so a test may write `settings` first. It allows 4 CPUs."""

    def __init__(self, root, home=None):
        self.home = home or root / "home"
        self.folder = root / "work"
        self.folder.mkdir()
        self.settings("")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("BATCH_")},
            "BATCH_TUI_HOME": str(self.home),
            "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        }
        self._client = Client(self.home)
        self._prepared = False
        self._first_daemon = None

    def settings(self, text):
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / "config.toml").write_text(text)

    def prepare(self):
        if not self._prepared:
            self._prepared = True
            self._start_daemon()
            self._client.set_limit("CPUS", 4)

    def _start_daemon(self):
        Home(self.home).create()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BATCH_")}
        done = run_module("batch_backend.server", [str(self.home)], cwd="/", env=environment, timeout=TIMEOUT)
        if done.returncode == 0:
            self._first_daemon = psutil.Process(Home(self.home).daemon_lock.owner().pid)

    @property
    def client(self):
        self.prepare()
        return self._client

    def cli(self, *arguments, status=0, prepare=True, **options):
        """Run `batch-tui` as a process of its own. `status=None` accepts any."""
        if prepare:
            self.prepare()
        options = {"cwd": self.folder, "env": self.environment, "text": True, **options}
        words = list(map(str, arguments))
        if prepare and options.keys() <= {"cwd", "env", "text", "input"}:
            done = run_module("batch_tui", words, timeout=100, **options)
        else:
            command = [sys.executable, "-m", "batch_tui", *words]
            done = subprocess.run(command, capture_output=True, check=False, timeout=100, **options)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def submission(self, shell, name="job", *, hold=False, items=None, **spec):
        spec = JobSpec(name=name, folder=str(self.folder), runnables=[Runnable(shell=shell)], **spec)
        return Submission(spec=spec, environment=self.environment, hold=hold, items=items)

    def run(self, shell, name="job", **fields):
        """Submit a shell line through the client, which is quicker than the command. Return its id."""
        return self.client.submit(self.submission(shell, name, **fields)).id

    def open(self, name="go"):
        """Let the tasks that wait at `gate(name)` go on."""
        (self.folder / name).touch()

    def reaches(self, job, state):
        """Wait until the job is in this state, and return its row."""

        def row_in_state():
            row = self.client.job(job)
            return row if row.state == state else None

        return until(row_in_state, f"{job} to be {state}")

    def ends(self, job, state="SUCCEEDED"):
        """Wait until the job has ended, check its state, and return its row."""
        row = self.client.wait(job, TIMEOUT)
        assert row.state == state, row.why
        return row

    def task(self, job, index=0):
        return self.client.describe_task(job, index)

    def output(self, job, task=0, **query):
        chunks = self.client.read_log(job, task, ReadQuery(plain=True, **query))
        return "".join(chunk.text for chunk in chunks)

    def prints(self, job, text, task=0, **query):
        until(lambda: text in self.output(job, task, **query), f"{job}.{task} to print {text!r}")

    def submit(self, text, *options, **cli):
        """Submit the text as a job file, and return the id."""
        return self.cli("submit", "-", *options, input=text, **cli).stdout.strip()

    def kill(self, who, *, revived=False):
        """SIGKILL this home's "daemon" or "runner", and wait until it is dead.

        A daemon stays dead until the next request, unless it is to be `revived` by the runner.
        """
        if who == "daemon" and not revived:
            Home(self.home).stop_marker.touch()
        pid = getattr(Home(self.home), f"{who}_lock").owner().pid
        (process,) = (found for found in self.processes() if found.pid == pid)
        process.kill()
        until(lambda: not alive(pid), f"the {who} to die")

    def terminal(self, *arguments, columns=120):
        """Return what `batch-tui` writes to a pseudo-terminal."""
        return self.terminal_shell(
            shlex.join([sys.executable, "-m", "batch_tui", *map(str, arguments)]), columns
        )

    def terminal_shell(self, line, columns=120):
        """Return what a shell line writes to a pseudo-terminal."""
        self.prepare()
        controller, terminal = os.openpty()
        environment = self.environment | {"COLUMNS": str(columns), "TERM": "xterm-256color"}
        environment.pop("NO_COLOR", None)
        with subprocess.Popen(
            line, shell=True, cwd=self.folder, env=environment, stdout=terminal, stderr=terminal
        ):
            os.close(terminal)
            written = b""
            with suppress(OSError), open(controller, "rb", buffering=0) as screen:
                while data := screen.read(65536):
                    written += data
        return written.decode().replace("\r\n", "\n")

    def processes(self):
        """Return the daemon, the runner and every task of this home."""
        found = []
        home = str(self.home)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                is_task = "BATCH_TUI_ATTEMPT" in variables and variables.get("BATCH_TUI_HOME") == home
                words = process.cmdline()
                is_ours = home in words and any(word.startswith("batch_backend.") for word in words)
                if (
                    is_task or is_ours or process == self._first_daemon
                ) and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def close(self):
        """Fail the test if it leaves a process behind, or if the daemon met a bug."""
        try:
            with self._client:
                if self.processes():
                    self._client.stop_daemon(cancel_all=True)
            until(lambda: not self.processes(), "every process to end")
        finally:
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
        diagnostics = self.home / "daemon.log"
        text = diagnostics.read_text() if diagnostics.exists() else ""
        assert "Traceback" not in text, text
        assert "Warning:" not in text, text
