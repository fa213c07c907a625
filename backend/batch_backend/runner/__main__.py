"""This is the runner's entry point: `python -m batch_backend.runner HOME LOCK LISTENER`.

The daemon starts it. LOCK and LISTENER are inherited descriptors: the runner's lock and its socket.
"""

import os
import socket
import sys
from pathlib import Path

from batch_backend.home import Home, Lock
from batch_backend.runner.service import Runner


def main() -> None:
    home = Home(Path(sys.argv[1]))
    lock = int(sys.argv[2])
    listener = int(sys.argv[3])
    for descriptor in (lock, listener):
        os.set_inheritable(descriptor, False)
    Lock.sign(lock)
    Runner(home.journal, home.claims, socket.socket(fileno=listener)).serve()


if __name__ == "__main__":
    main()
