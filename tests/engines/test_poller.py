"""These tests check when a remote engine is polled. Their clock jumps, so they take no real time."""

import asyncio
import selectors
from contextlib import aclosing
from itertools import pairwise
from types import SimpleNamespace

import pytest

from batch_backend.engines.common.background import Background
from batch_backend.engines.remote import poller
from batch_backend.engines.remote.mirror import Mirror
from batch_backend.engines.remote.records import Snapshot

INTERVAL = 15
POLL_SECONDS = 2


class JumpingSelector(selectors.DefaultSelector):
    """Where an event loop would sleep, this moves `now` on instead."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return super().select(0)


class CountingDriver:
    """This notes when it is polled, and has no jobs."""

    interval = INTERVAL
    timeout = 60
    stale_after = 10

    def __init__(self):
        self.times = []

    async def poll(self, _mirror):
        self.times.append(asyncio.get_running_loop().time())
        await asyncio.sleep(POLL_SECONDS)
        return Snapshot(jobs=[])

    async def follow_up(self, _mirror):
        pass


@pytest.fixture
def poll_times(monkeypatch, tmp_path):
    """Return a function that runs `scenario(poller)`, and returns when each poll began."""
    selector = JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    monkeypatch.setattr(poller, "time", SimpleNamespace(monotonic=loop.time, time=loop.time))
    driver = CountingDriver()

    async def run(scenario):
        async with Background() as background:
            await scenario(poller.Poller("far", driver, Mirror("far", tmp_path), background))
        return driver.times

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        yield lambda scenario: runner.run(run(scenario))


async def watch(engine, seconds):
    """Listen for changes as a dashboard does, and read at each one."""
    async with aclosing(engine.follow(heartbeat=1)) as changes:
        async for _ in changes:
            await engine.freshen()
            if asyncio.get_running_loop().time() >= seconds:
                return


def test_many_listeners_share_one_poll_an_interval_and_polls_stop_when_they_have_gone(poll_times):
    async def scenario(engine):
        await asyncio.gather(*(watch(engine, seconds) for seconds in (30, 60, 100)))
        await asyncio.sleep(100 * INTERVAL)

    times = poll_times(scenario)
    assert times == pytest.approx([0, 17, 34, 51, 68, 85])


def test_readers_alone_cause_one_poll_an_interval_at_most(poll_times):
    async def scenario(engine):
        for _ in range(100):
            await asyncio.gather(*(engine.freshen() for _ in range(4)))
            await asyncio.sleep(1)

    gaps = [later - earlier for earlier, later in pairwise(poll_times(scenario))]
    assert gaps == pytest.approx([POLL_SECONDS + INTERVAL] * 6)


def test_nothing_is_asked_while_nobody_looks(poll_times):
    assert poll_times(lambda _: asyncio.sleep(100 * INTERVAL)) == []
