"""This module reads job files for property tests, and asserts what must hold for any input at all."""

import json
import re

from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import BadInput
from batch_backend.model.plain import to_json
from batch_backend.model.spec import Submission


def read_or_refuse(data: bytes, source: str, folder: str = "/work") -> Submission | str:
    """Return the submission, or the message with which the file is refused.

    A submission must reach the daemon unchanged. A refusal must be one line that names a file, and no line
    that the file lacks.
    """
    try:
        submission = read_job(data, source, folder)
    except BadInput as error:
        message = str(error)
        assert len(message.splitlines()) == 1
        assert "\x1b" not in message
        place = re.match(r"(.+?)(?:, line (\d+))?: \S", message)
        assert place, message
        if place[1] == source and place[2]:
            assert 1 <= int(place[2]) <= len(data.decode(errors="replace").splitlines()) + 1, message
        return message
    sent = json.loads(to_json(submission))
    assert json.loads(to_json(Submission.model_validate(sent))) == sent
    return submission.model_copy(update={"request_id": ""})  # so that two readings can be compared
