"""This module holds the `demo` command, which opens the dashboard on the examples in a temporary home.

It is not in `cli`, because nothing there may import Textual.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from batch_backend.client import Client


@click.command()
def demo() -> None:
    """Open the dashboard on sample jobs that really run.

    They use a temporary state folder. When you quit, they are stopped and the folder is removed.
    """
    from batch_backend.client import Client
    from batch_tui import launch, samples

    launch.require_terminal()
    for number in (signal.SIGHUP, signal.SIGTERM):  # exit by an exception, so that the clean-up runs
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="batch-tui-demo-") as root, Client(Path(root, "home")) as client:
        try:
            samples.stage_demo(client, Path(root, "examples"))
            signal.signal(signal.SIGHUP, lambda *_: _leave_at_once(client, root))
            launch.open_dashboard(client.engine, home=client.home)
        finally:
            _stop_everything(client)


def _stop_everything(client: Client) -> None:
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    client.stop_daemon(cancel_all=True)


def _leave_at_once(client: Client, root: str) -> None:
    """Clean up and exit without closing the dashboard, which could wait for ever to write to no terminal."""
    try:
        _stop_everything(client)
        shutil.rmtree(root)
    finally:
        os._exit(128 + signal.SIGHUP)
