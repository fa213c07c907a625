"""These fixtures run the dashboard's tests on asyncio, inside the sandbox."""

import gc

import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def rare_garbage_collection():
    """Collect less often. Textual makes so many objects that collecting took a fifth of a long test."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    yield
    gc.set_threshold(*thresholds)


@pytest.fixture(autouse=True)
def in_the_sandbox(request, monkeypatch):
    """Move into the sandbox, as the dashboard submits with this process's folder and environment."""
    monkeypatch.delenv("NO_COLOR", raising=False)
    if "box" in request.fixturenames:
        box = request.getfixturevalue("box")
        monkeypatch.chdir(box.folder)
        monkeypatch.setenv("BATCH_TUI_HOME", str(box.home))
