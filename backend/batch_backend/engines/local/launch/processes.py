"""This module finds an attempt's processes from outside the runner, to end them."""

import asyncio
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from batch_backend.runner.processes import start_time
from batch_backend.runner.protocol import MARKER

_POLL_INTERVAL = 0.02


def _in_sessions(sessions: Collection[int]) -> list[psutil.Process]:
    """Return every process that is in one of these sessions."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) in sessions:
                found.append(psutil.Process(pid))
    return found


def _marked(markers: Collection[str]) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            if process.environ().get(MARKER) in markers:
                found.append(process)
    return found


def _alive(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    alive = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process)
    return alive


def find(leaders: Collection[tuple[int, int | None]], markers: Collection[str]) -> set[psutil.Process]:
    """Return the live processes of the attempts with these leaders and markers.

    A pid alone proves nothing, as it may be in new use.
    A session is ours if its leader still has the start time on record, or a member bears our marker.
    The marker also finds a process whose pid the runner did not live to write down.
    """
    marked = _marked(markers)
    sessions = {pid for pid, began in leaders if began is not None and start_time(pid) == began}
    for process in marked:
        with suppress(OSError):
            sessions.add(os.getsid(process.pid))
    return _alive([*marked, *_in_sessions(sessions)])


async def end(leaders: Collection[tuple[int, int | None]], markers: Collection[str], grace: float) -> None:
    """Send TERM, and after `grace` seconds KILL, until no process of these attempts is left.

    Two scans in a row must find nothing, because a process in mid-exec hides from one.
    """
    deadline = time.monotonic() + grace
    known: set[psutil.Process] = set()
    empty_scans = 0
    while empty_scans < 2:
        found = _alive(known) | await asyncio.to_thread(find, leaders, markers)
        for process in list(found):
            try:
                if time.monotonic() >= deadline:
                    process.kill()
                elif process not in known:
                    process.terminate()
                    process.resume()
            except psutil.Error:  # gone, or another user's and beyond us
                found.remove(process)
        known = found
        empty_scans = 0 if found else empty_scans + 1
        await asyncio.sleep(_POLL_INTERVAL)
