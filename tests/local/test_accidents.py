"""An accident in the state folder harms at most the job that it belongs to, and never cancels one."""

import logging
import shutil

import pytest

from batch_backend.model.errors import BatchError
from batch_backend.server.diagnostics import FoldRepeats
from tests.sandbox import gate, until


def test_a_log_that_cannot_be_read_stops_neither_its_job_nor_others(box):
    job = box.run(f"echo oops >&2; {gate()}; exit 3")
    box.prints(job, "oops")
    folder = box.home / "logs" / "0" / job
    shutil.rmtree(folder)
    folder.touch()  # even root cannot read through this
    assert box.client.job(job).state == "RUNNING"
    box.open()
    assert "exit 3: its output is lost, or cannot be read" in box.ends(job, "FAILED").why
    box.ends(box.run("true"))
    with pytest.raises(BatchError, match=r"the log of task 1\.0 cannot be read: .*Not a directory"):
        box.output(job)


def test_a_message_that_repeats_is_written_seldom_and_with_a_count():
    fold = FoldRepeats()
    records = [logging.makeLogRecord({"msg": "no %s", "args": ("luck",), "created": at}) for at in range(200)]
    records.append(logging.makeLogRecord({"msg": "other", "created": 200}))
    assert [record.getMessage() for record in records if fold.filter(record)] == [
        "no luck",
        "no luck (59 more times since it was last written)",
        "no luck (119 more times since it was last written)",
        "other",
    ]
