"""This module lists the causes that the runner reports by a code, so that no one has to read its words."""

from typing import Literal

CauseCode = Literal[
    "cannot-execute",
    "cannot-open",
    "output-transfer",
    "input-transfer",
    "no-initialdir",
    "not-created",
    "fail-on",
    "out-of-memory",
    "stalled",
]
"""The first five hold a submit file's task. The others fail an attempt whatever its exit code."""
