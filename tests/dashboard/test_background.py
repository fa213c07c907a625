"""These tests check what a `Loader` does when its screen closes.

Textual takes a closing screen's widgets away first, and only then cancels its workers.
"""

import asyncio

import pytest
from textual.app import App
from textual.screen import Screen
from textual.widget import Widget
from textual.worker import WorkerFailed

from batch_tui.background import Loader

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("look", [lambda _, gone: gone.screen, lambda screen, _: screen.query_one("#gone")])
async def test_a_reply_that_comes_while_its_screen_closes_is_dropped(look):
    looked = asyncio.Event()

    class Lingering(Widget):
        async def on_unmount(self):
            await looked.wait()

    async def load():
        while gone.is_attached:
            await asyncio.sleep(0)
        looked.set()
        look(screen, gone)

    app = App()
    async with app.run_test():
        screen = Screen()
        gone = Widget(id="gone")
        await app.push_screen(screen)
        await screen.mount(gone, Lingering())
        Loader(screen, load).now()
        await app.pop_screen()
        await looked.wait()
    assert not app.return_code


async def test_a_widget_that_an_open_screen_lacks_is_still_a_fault():
    app = App()

    async def load():
        app.screen.query_one("#absent")

    async def run():
        async with app.run_test():
            loader = Loader(app.screen, load)
            loader.now()
            await loader.done()

    with pytest.raises(WorkerFailed, match="absent"):
        await run()
