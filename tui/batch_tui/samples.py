"""This module submits the examples that come with the package."""

import os
import shutil
import sys
from pathlib import Path

from batch_backend.client import Client
from batch_backend.formats.jobfile import read_job, read_job_file
from batch_backend.model.quotas import CPUS, MEMORY, SKIP_QUOTA_LABEL
from batch_backend.options import submissions

_EXAMPLES = Path(__file__).with_name("examples")
_PIPELINE = ("fetch", "align", "report")


def _submit(client: Client, name: str, folder: str, **changes: object) -> str:
    file = _EXAMPLES / f"{name}.yaml"
    submission = read_job(file.read_bytes(), file.name, folder)
    submission.spec = submissions.revised(submission.spec, **changes)
    # The examples call python3, and the only one sure to exist is the one that runs this.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    return client.submit(submissions.with_environment(submission, {"PATH": path})).id


def submit_pipeline(client: Client, folder: str) -> list[str]:
    """Submit three jobs that follow each other, and return their ids.

    They write no file and change no limit, so they are safe in any home.
    """
    return [_submit(client, name, folder) for name in _PIPELINE]


def stage_demo(client: Client, folder: Path) -> None:
    """Submit every example, to run in the new `folder`. This changes limits, so use a temporary home."""
    folder.mkdir()
    client.set_limit(CPUS, 10)  # the examples mostly sleep
    client.set_limit(MEMORY, 4096)
    client.set_limit("SSD_TOTAL_GB", 500)
    for name in ("attempts", "gang", "never-twice"):
        _submit(client, name, str(folder))
    _submit(client, "stockout", str(folder), labels={SKIP_QUOTA_LABEL: "true"})
    for name in ("quota-holder", "quota-waiter"):
        _submit(client, name, str(folder))
    copy = shutil.copytree(_EXAMPLES / "diamond", folder / "diamond")
    client.submit(submissions.with_environment(read_job_file(copy / "diamond.dag", str(copy))))
    for name in ("leak", "render", "sweep"):
        _submit(client, name, str(folder))
    submit_pipeline(client, str(folder))
