"""This module is the process in which the daemon has logs searched: `python -m batch_backend.logs.worker`.

A regular expression cannot be interrupted, and stops every thread of its process while it runs. A person's
pattern may take years, so it is run here, where the kernel ends a search that has stopped making progress.

Each request on stdin is a pickled function with its arguments, and each reply is what that returned. Both
follow their length. The worker exits when stdin ends.
"""

import pickle
import signal
import struct
import sys
import warnings

LENGTH = struct.Struct("<Q")
CPU_SECONDS = 4
"""A search may use this much CPU time between two calls of `made_progress`."""
OUT_OF_TIME = signal.SIGVTALRM


def made_progress() -> None:
    """Start the time limit anew. Outside the worker there is none."""
    remaining, _ = signal.getitimer(signal.ITIMER_VIRTUAL)
    if remaining:
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)


def main() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    warnings.simplefilter("ignore")  # about what a pattern may mean in later versions of Python
    signal.signal(OUT_OF_TIME, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while header := requests.read(LENGTH.size):
        (length,) = LENGTH.unpack(header)
        function, arguments = pickle.loads(requests.read(length))
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            reply = pickle.dumps(function(*arguments))
        except OSError as error:
            reply = pickle.dumps(error)
        replies.write(LENGTH.pack(len(reply)) + reply)
        replies.flush()


if __name__ == "__main__":
    main()
