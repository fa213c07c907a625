"""This is the runner's entry point: `python -m batch_backend.runner HOME LOCK LISTENER`.

The daemon starts it. LOCK and LISTENER are inherited descriptors: the runner's lock and its socket.
"""

import gc
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from batch_backend.home import Home, Lock
from batch_backend.runner.service import Runner

_PROCESS_NAME = "batch-runner"


def main() -> None:
    home = Home(Path(sys.argv[1]))
    lock = int(sys.argv[2])
    listener = int(sys.argv[3])
    for descriptor in (lock, listener):
        os.set_inheritable(descriptor, False)
    Lock.sign(lock)
    with suppress(OSError):  # only Linux has this file
        Path("/proc/self/comm").write_text(_PROCESS_NAME)
    gc.freeze()  # so that no collection looks through the modules
    Runner(home, lock, socket.socket(fileno=listener)).serve()


if __name__ == "__main__":
    main()
