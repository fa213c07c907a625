"""This module starts our programs by forking a Python that has already imported them.

They are real processes, but a daemon is up in a fifth of the time, and a command likewise. That is most
of what a typical test costs. A daemon that a client starts by itself, as after a crash, is started as usual.
"""

import ctypes
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import ExitStack, chdir

_CLONE_NEWNET = 0x40000000
_FORK_SERVER = multiprocessing.get_context("forkserver")


def start_fork_server(root):
    """Start the process that is forked. It must start in the repository's root, to find what it preloads."""
    _FORK_SERVER.set_forkserver_preload(["tests.preloaded_modules"])
    with chdir(root):
        multiprocessing.forkserver.ensure_running()


def _join_network(namespace):
    """Enter the test's network namespace, which may be one that has only loopback."""
    if os.readlink(namespace) != os.readlink("/proc/self/ns/net"):
        with open(namespace) as file:
            assert not ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET)


def _become(module, arguments, cwd, env, stream_paths, network):
    """Turn this forked process into what `python -m MODULE ARGUMENTS` would be."""
    _join_network(network)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for descriptor, path in enumerate(stream_paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    os.closerange(3, 256)
    sys.stdin = open(0, errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.argv = [module, *arguments]
    status = 1
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def run_module(module, arguments, *, cwd, env, timeout, input=None, text=True):  # noqa: A002
    """Do as `subprocess.run` with `capture_output` would for `python -m MODULE ARGUMENTS`."""
    with ExitStack() as cleanup:
        streams = [
            cleanup.enter_context(tempfile.NamedTemporaryFile("w+" if text else "w+b")) for _ in range(3)
        ]
        stdin, stdout, stderr = streams
        if input:
            stdin.write(input)
            stdin.flush()
        network = f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"
        paths = [stream.name for stream in streams]
        process = _FORK_SERVER.Process(
            target=_become, args=(module, arguments, cwd, dict(env), paths, network)
        )
        process.start()
        cleanup.callback(process.kill)
        process.join(timeout)
        assert process.exitcode is not None, f"{module} {arguments} did not end"
        return subprocess.CompletedProcess(arguments, process.exitcode, stdout.read(), stderr.read())
