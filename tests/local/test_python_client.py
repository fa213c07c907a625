"""These tests use the Python API as its page describes it."""

import re
import subprocess
import sys

import pytest

from batch_backend.client import Client
from batch_backend.model.errors import Unreachable


def test_the_examples_in_the_manual_run(box, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "how-to" / "scripting.md").read_text()
    squares, sweep = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", squares], env=box.environment, text=True)
    assert printed.split() == ["SUCCEEDED", "0", "1", "4", "9"]
    printed = subprocess.check_output([sys.executable, "-c", sweep], env=box.environment, text=True)
    assert printed.splitlines()[0] == "{'w': '3', 'h': '7'} {'area': 21.0}"
    assert len(printed.splitlines()) == 4


def test_a_submission_sent_twice_makes_one_job(box):
    submission = box.submission("true", hold=True)
    first = box.client.submit(submission)
    box.kill("daemon")
    assert box.client.submit(submission).id == first.id
    assert len(list(box.client.jobs())) == 1


def test_without_autostart_a_missing_daemon_is_unreachable(box):
    with Client(box.home, autostart=False) as client, pytest.raises(Unreachable, match="not running"):
        client.overview()
    assert not box.processes()
