"""This module provides the fixtures `pool` and `slurm`: a real cluster whose tools are on the PATH of `box`.

The tests of one pytest worker share a cluster of each kind, which is reset between them. A test that
adds to the configuration, with `@pytest.mark.cluster_settings(TEXT)`, gets a cluster of its own. One
that stops the controller, or whose jobs are slow to go, leaves the next test a new cluster.
"""

import os
from contextlib import ExitStack, contextmanager

import pytest

from tests.rigs.clusters import AccountedSlurm, Pool, Slurm

CLUSTER_FIXTURES = {Pool.kind: "pool", Slurm.kind: "slurm"}
"""The name of the fixture for each engine that is a cluster."""
_ENGINE_FIXTURES = ("on", "on_cluster")
"""The fixtures whose parameter names an engine."""
_SHARED = pytest.StashKey[dict]()


def pytest_itemcollected(item):
    """Give the marker `cluster` to every test that uses a real cluster."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    by_fixture = any(name in item.fixturenames for name in (*CLUSTER_FIXTURES.values(), "accounted_slurm"))
    by_parameter = any(parameters.get(name) in CLUSTER_FIXTURES for name in _ENGINE_FIXTURES)
    if by_fixture or by_parameter:
        item.add_marker(pytest.mark.cluster)


class SharedCluster:
    """A `SharedCluster` lends one running cluster to one test after another."""

    def __init__(self, kind):
        self._kind = kind
        self._cluster = None
        self._running = ExitStack()

    def close(self):
        self._cluster = None
        self._running.close()

    @contextmanager
    def lend(self):
        """Yield the cluster with no trace of earlier tests. If it cannot be cleaned, it is not lent again."""
        try:
            # Only now has the last test's daemon, which called the tools too, surely stopped.
            if self._cluster and not self._cluster.reset():
                self.close()
            if not self._cluster:
                self._cluster = self._running.enter_context(self._kind())
            yield self._cluster
            if self._cluster.was_stopped:
                self.close()
            else:
                self._cluster.cancel_all()
        except BaseException:
            self.close()
            raise


def _shared(kind, config):
    clusters = config.stash.setdefault(_SHARED, {})
    if kind not in clusters:
        clusters[kind] = SharedCluster(kind)
        config.add_cleanup(clusters[kind].close)
    return clusters[kind]


def require(kind):
    """Skip the test if this kind of cluster cannot run here. In CI, fail it."""
    if reason := kind.missing():
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)


def _for_one_test(kind, request, box, monkeypatch):
    require(kind)
    settings = "\n".join(mark.args[0] for mark in request.node.iter_markers("cluster_settings"))
    is_own = settings or kind is AccountedSlurm
    with kind(settings) if is_own else _shared(kind, request.config).lend() as cluster:
        box.environment = cluster.environment(box.environment)
        for name, value in cluster.environment().items():  # for a daemon that `box.client` starts
            monkeypatch.setenv(name, value)
        yield cluster


@pytest.fixture
def pool(request, box, monkeypatch):
    yield from _for_one_test(Pool, request, box, monkeypatch)


@pytest.fixture
def slurm(request, box, monkeypatch):
    yield from _for_one_test(Slurm, request, box, monkeypatch)


@pytest.fixture
def accounted_slurm(request, box, monkeypatch):
    yield from _for_one_test(AccountedSlurm, request, box, monkeypatch)
