"""This module provides `on` and its kin: a sandbox whose commands go to one engine."""

from contextlib import closing

import pytest

from tests.engines.rig import On
from tests.rigs.fixtures import CLUSTER_FIXTURES


def _on(request, box, engine):
    cluster = None
    if engine in CLUSTER_FIXTURES:
        cluster = request.getfixturevalue(CLUSTER_FIXTURES[engine])
    elif engine == "gcp":
        request.getfixturevalue("gcp")
    with closing(On(box, engine, cluster)) as on:
        yield on


@pytest.fixture(params=["local", "htcondor", "slurm", "gcp"])
def on(request, box):
    """Yield each engine in turn. `gcp` is the google engine, with `serve` behind it."""
    yield from _on(request, box, request.param)


@pytest.fixture(params=["htcondor", "slurm"])
def on_cluster(request, box):
    yield from _on(request, box, request.param)


@pytest.fixture
def on_pool(request, box, pool):
    yield from _on(request, box, "htcondor")


@pytest.fixture
def on_slurm(request, box, slurm):
    yield from _on(request, box, "slurm")


@pytest.fixture
def on_accounted_slurm(box, accounted_slurm):
    with closing(On(box, "slurm", accounted_slurm)) as on:
        yield on
