"""This module starts real daemons quickly, by forking them from a process that has done their imports.

Importing takes a daemon over a second, which is longer than most of the dashboard's tests take.
Run as a program, it is that process: it reads a home from each line of stdin, and answers with a line.
"""

import os
import subprocess
import sys

import psutil

from batch_backend.home import Home
from tests.sandbox import Sandbox, alive


class Forker:
    """A `Forker` is the handle of the process that forks daemons."""

    def __init__(self, root):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BATCH_")}
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.dashboard.warm_start"],
            cwd=root,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start_daemon(self, home):
        print(home, file=self._process.stdin, flush=True)
        complaint = self._process.stdout.readline()
        assert complaint == "\n", complaint

    def close(self):
        self._process.communicate()


class WarmSandbox(Sandbox):
    """A `WarmSandbox` gets its first daemon from a `Forker`. Any later one starts in the usual way."""

    def __init__(self, root, forker):
        super().__init__(root)
        self._forker = forker
        self._forked = None

    def prepare(self):
        if not self._prepared:
            home = Home(self.home)
            home.create()
            self._forker.start_daemon(self.home)
            self._forked = psutil.Process(home.daemon_lock.owner().pid)
        super().prepare()

    def processes(self):
        """Return the forked daemon too, whose command line does not name its home."""
        is_there = self._forked and self._forked.is_running() and alive(self._forked.pid)
        return super().processes() + ([self._forked] if is_there else [])


def _fork_daemons():
    import batch_backend.server.daemon  # noqa: F401
    from batch_backend.server.__main__ import main

    for line in sys.stdin:
        sys.argv[1:] = [line.removesuffix("\n")]
        if (child := os.fork()) == 0:
            status = main()
            sys.stdout.flush()
            os._exit(status)
        os.waitpid(child, 0)


if __name__ == "__main__":
    _fork_daemons()
