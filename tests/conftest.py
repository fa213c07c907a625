import compileall
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.google.fixtures import cloud, gcp, loopback_only, serve  # noqa: F401
from tests.preloaded import start_fork_server
from tests.rigs.fixtures import accounted_slurm, pool, pytest_itemcollected, slurm  # noqa: F401
from tests.sandbox import Sandbox

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # it would keep the tests' jobs off their pretended GPUs
# A shell starts a background command with Ctrl-C ignored, and the tests' programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    """Where Python is told to write no bytecode, each of a thousand processes would compile us anew."""
    for source in ("backend", "tui"):
        compileall.compile_dir(session.config.rootpath / source, quiet=1)


@pytest.fixture(scope="session", autouse=True)
def fork_server(pytestconfig):
    start_fork_server(pytestconfig.rootpath)


@pytest.fixture
def box(tmp_path):
    sandbox = Sandbox(tmp_path)
    yield sandbox
    sandbox.close()
