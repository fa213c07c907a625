"""These tests let a reply of the daemon come just as the screen that asked for it closes.

Textual takes a closing screen's widgets away first, and only then cancels its workers. The workers here
are those that no `Loader` runs: slow commands, and the search for a failed task's last error.
"""

import asyncio
import threading
from contextlib import suppress

import pytest
from textual.widget import Widget
from textual.worker import WorkerCancelled

from batch_backend.client import Client
from batch_tui.screens.main import MainScreen
from batch_tui.session import EngineChosen
from tests.dashboard.driving import dashboard
from tests.sandbox import TIMEOUT, gate

pytestmark = pytest.mark.anyio


class HeldReply:
    """A `HeldReply` keeps a method of `Client` from returning until `release` is set."""

    def __init__(self, monkeypatch, method):
        self.is_waiting = False
        self.release = threading.Event()
        original = getattr(Client, method)

        def held(*arguments, **options):
            reply = original(*arguments, **options)
            self.is_waiting = True
            assert self.release.wait(TIMEOUT)
            return reply

        monkeypatch.setattr(Client, method, held)


class SlowToClose(Widget):
    """This widget keeps its parent half closed, with its other children gone, while a reply is handled."""

    DEFAULT_CSS = "SlowToClose { display: none; }"

    def __init__(self, reply, worker):
        super().__init__()
        self.reply = reply
        self.worker = worker

    def on_mount(self):
        self.others = [child for child in self.parent.children if child is not self]

    async def on_unmount(self):
        while any(other.is_attached for other in self.others):
            await asyncio.sleep(0)
        self.reply.release.set()
        with suppress(WorkerCancelled):
            await self.worker.wait()


async def close_during_reply(person, reply, *, worker_owner, parent, close):
    """Close the screen, let the reply come meanwhile, and check that the dashboard is none the worse."""
    app = person.app
    await person.until(lambda: reply.is_waiting, "the request")
    (worker,) = (worker for worker in app.workers if worker.node is worker_owner)
    await parent.mount(SlowToClose(reply, worker))
    if close == "quit":
        await app._shutdown()
    elif close == "escape":
        while parent in app.screen_stack:
            await person.press("escape")
    else:
        app.post_message(EngineChosen(app.screen.session.for_engine("local")))
    await person.until(lambda: worker.is_finished and not parent.is_attached, "the screen to close")
    assert worker.error is None or worker.is_cancelled
    if close != "quit":
        await person.pilot.pause()
        assert isinstance(app.screen, MainScreen)
        await person.is_on("job")


@pytest.mark.parametrize("close", ["switch engine", "quit"])
@pytest.mark.parametrize(
    ("key", "method"),
    [("p", "act"), ("c", "act"), ("e", "log_search"), ("S", "describe_job"), ("@", "engines")],
)
async def test_a_slow_command_of_the_main_screen(box, monkeypatch, close, key, method):
    box.run(f"echo ERROR here; {gate()}", task_count=2, parallelism=1)
    async with dashboard(box) as person:
        await person.sees("E ERROR here")
        reply = HeldReply(monkeypatch, method)
        await person.press(key)
        app = person.app
        await close_during_reply(person, reply, worker_owner=app, parent=app.screen, close=close)


@pytest.mark.parametrize(
    ("keys", "method"),
    [(["d", "c"], "act"), (["=", "3", "enter"], "set_limit"), (["s", *"true", "enter"], "submit")],
    ids=["graph", "quotas", "submit"],
)
async def test_a_slow_command_of_a_dialog(box, monkeypatch, keys, method):
    box.run("true", hold=True)
    async with dashboard(box) as person:
        await person.is_on("job")
        reply = HeldReply(monkeypatch, method)
        await person.press(*keys)
        app = person.app
        await close_during_reply(person, reply, worker_owner=app, parent=app.screen, close="escape")


@pytest.mark.parametrize("close", ["switch engine", "quit"])
async def test_the_search_for_the_last_error(box, monkeypatch, close):
    box.client.wait(box.run("echo ERROR here; exit 1"))
    reply = HeldReply(monkeypatch, "log_search")
    async with dashboard(box) as person:
        logs = person.app.screen.panes.logs
        await close_during_reply(person, reply, worker_owner=logs, parent=logs, close=close)
