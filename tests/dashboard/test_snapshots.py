"""These tests compare a few layouts, character for character.

`scripts/test --snapshot-update` accepts a change.
"""

import re

import pytest

from batch_backend.model.spec import Dependency
from tests.dashboard.driving import SMALL, WIDE, dashboard

pytestmark = pytest.mark.anyio


def stable_lines(person):
    """Return the screen without the header and gauges, which name the host, the time and the memory."""
    return [
        re.sub(r"@\S*\??[ ━]*", lambda match: "@".ljust(len(match[0]), "━"), line)
        for line in person.text.splitlines()[2:]
    ]


@pytest.mark.parametrize("size", [WIDE, SMALL], ids=["wide", "small"])
async def test_the_main_screen(box, snapshot, size):
    first = box.run("true", "align", task_count=24, hold=True)
    box.run("true", "report", after=[Dependency(job=first)])
    async with dashboard(box, size) as person:
        await person.sees("Waits for 1 align", "not started")
        log_panes = 2 if size == WIDE else 1
        await person.until(lambda: person.text.count("not started") == log_panes)
        assert stable_lines(person) == snapshot


async def test_the_first_run(box, snapshot):
    async with dashboard(box, SMALL) as person:
        await person.sees("Jobs keep running")
        await person.sees_no("stdout")
        await person.pilot.pause()
        assert stable_lines(person) == snapshot


async def test_a_confirmation(box, snapshot):
    box.run("true", "align", task_count=24, hold=True)
    async with dashboard(box, SMALL) as person:
        await person.sees("not started")
        await person.press("c")
        await person.sees("y cancel it")
        assert [line[6:74] for line in stable_lines(person)[6:14]] == snapshot
