"""This module runs `batch-tui` inside the test's own process, which saves half a second a call.

It suits a command that only reads a daemon's reply and prints it. A test of the process itself, of its
terminal or of its signals uses `Sandbox.cli`.
"""

import io
import json
import os
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from batch_tui.cli import main


class Printed(NamedTuple):
    stdout: str
    stderr: str


def run_cli(box, *arguments, status=0):
    """Run a command in the sandbox's folder and environment, check its status, and return what it printed."""
    box.prepare()
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    stderr = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["batch-tui", *map(str, arguments)]),
        mock.patch.dict(os.environ, box.environment, clear=True),
        chdir(box.folder),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        actual_status = main()
    printed = Printed(stdout.buffer.getvalue().decode(), stderr.getvalue())
    assert actual_status == status, printed
    return printed


def run_json(box, *arguments, status=0):
    return json.loads(run_cli(box, *arguments, "--json", status=status).stdout)
