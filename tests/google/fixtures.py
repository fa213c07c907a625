"""This module provides the fixtures `serve`, `cloud` and `gcp`.

Google's libraries probe a metadata address unless told not to, so a test that uses these has only loopback.
"""

import ctypes
import os
import subprocess

import pytest

from tests.google.rig import Serve

_CLONE_NEWNET = 0x40000000


@pytest.fixture
def loopback_only(monkeypatch, tmp_path):
    """Move this thread, and so every thread and process that it starts, to a network of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(_CLONE_NEWNET):
            reason = "needs a network namespace; run as root, or under `unshare -rn`"
            if os.environ.get("CI"):
                pytest.fail(reason)
            pytest.skip(reason)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            for name in list(os.environ):
                if name.lower().endswith("_proxy") or name.startswith("GOOGLE_"):
                    monkeypatch.delenv(name)
            monkeypatch.setenv("NO_GCE_CHECK", "true")
            monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
            yield
        finally:
            assert not libc.setns(original.fileno(), _CLONE_NEWNET)


@pytest.fixture
def serve(loopback_only, box):
    """Yield a function that starts `batch-tui serve` with the given options."""
    started = []

    def start(*options):
        started.append(Serve(box, *options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def cloud(loopback_only, box):
    """Yield a fake Batch API that says what the test tells it to. The engine `gcp` points at it."""
    from tests.google.cloud import Cloud  # Google's message types are slow to import

    with Cloud(box) as fake:
        yield fake


@pytest.fixture
def gcp(cloud, serve):
    """Return `cloud` with `serve` behind it, so that jobs really run."""
    cloud.behind = serve()
    return cloud
