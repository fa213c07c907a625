"""This module puts this process where a user's program would be: in the sandbox's folder and environment."""

import pytest

from tests.engines.conftest import on  # noqa: F401


@pytest.fixture(autouse=True)
def _inside_the_sandbox(box, monkeypatch):
    monkeypatch.chdir(box.folder)
    for name in ("BATCH_TUI_HOME", "PATH"):
        monkeypatch.setenv(name, box.environment[name])
