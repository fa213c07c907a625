"""These tests use the Python API as its page describes it."""

import re
import subprocess
import sys

import pytest

from batch_backend.client import Client
from batch_backend.model.errors import Unreachable


def test_the_example_in_the_manual_runs(box, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "python-client.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", example], env=box.environment, text=True)
    assert printed.split() == ["SUCCEEDED", "0", "1", "4", "9"]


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
