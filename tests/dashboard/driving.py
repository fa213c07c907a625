"""This module uses the dashboard as a person does: by its keys, and by what is on the screen."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from textual._context import visible_screen_stack
from textual.events import Key
from textual.keys import _character_to_key

from batch_tui.app import DashboardApp
from tests.sandbox import TIMEOUT

WIDE, SMALL = (120, 36), (80, 24)


class Person:
    """A `Person` presses keys and waits for patterns on the screen. `within` names a pane to look in."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.presses = 0

    @property
    def strips(self):
        visible_screen_stack.set(self.app._background_screens)  # what shows around a dialog
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.strips)

    def pane(self, name):
        """Return the text of the pane `jobs`, `tasks`, `log-3` or `log-4`."""
        widgets = [widget for widget in self.app.screen.query(f"#{name}") if widget.display]
        return "\n".join(line.text for widget in widgets for line in widget.render_lines(widget.size.region))

    def cursor(self, name="jobs"):
        """Return the row of a table that has the cursor."""
        return next((line for line in self.pane(name).splitlines() if line[1] == "›"), "")

    async def press(self, *keys):
        """Press keys as fast as a paste, with no pause for the screen, since typing ahead has to work."""
        self.presses += len(keys)
        for key in keys:
            character = {"space": " "}.get(key, key if len(key) == 1 else None)
            self.app.post_message(Key(_character_to_key(character) if character else key, character))
        handled = asyncio.Event()
        self.app.call_later(handled.set)
        await asyncio.wait_for(handled.wait(), TIMEOUT)

    async def backs_out(self):
        """Leave every dialog and text field."""
        for _ in range(20):
            if len(self.app.screen_stack) <= 2 and not self.app.focused:
                return
            await self.press("down", "right", "escape")
        raise AssertionError(f"stuck in {self.app.screen_stack} on {self.app.focused}")

    async def until(self, condition, what=None):
        deadline = time.monotonic() + TIMEOUT
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting for {what or condition}:\n{self.text}"
            await asyncio.sleep(0.02)
        return value

    async def sees(self, *patterns, within=None):
        def found():
            text = self.pane(within) if within else self.text
            return all(re.search(pattern, text) for pattern in patterns)

        await self.until(found, patterns)

    async def sees_no(self, pattern, within=None):
        await self.until(
            lambda: not re.search(pattern, self.pane(within) if within else self.text), f"no {pattern}"
        )

    async def is_on(self, pattern, table="jobs"):
        await self.until(lambda: re.search(pattern, self.cursor(table)), f"the cursor on {pattern}")

    async def click(self, words, times=1):
        y, line = next((y, line) for y, line in enumerate(self.text.splitlines()) if words in line)
        await self.pilot.click(offset=(line.index(words), y), times=times)


async def fill(person, **values):
    """Put these texts in the fields of the dialog that is open."""
    for name, value in values.items():
        person.app.screen.query_one(f"#{name}").value = value
    await person.pilot.pause()


@asynccontextmanager
async def dashboard(box, size=WIDE, **options):
    """Open the dashboard on a sandbox, and yield a `Person` once the first rows have come."""
    box.prepare()
    app = DashboardApp(box.home, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        person = Person(pilot)
        await person.sees("live")
        await person.until(lambda: app.screen.panes.jobs.view.loaded, "the first rows")
        yield person
