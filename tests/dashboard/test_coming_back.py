"""These tests check what the dashboard remembers between visits, and that it follows its settings."""

import pytest

from batch_backend.model.states import Action
from tests.dashboard.driving import dashboard
from tests.sandbox import gate

pytestmark = pytest.mark.anyio


def header(person):
    return person.text.splitlines()[0]


async def test_a_line_says_what_ended_since_the_last_visit_and_what_needs_the_user(box):
    box.client.wait(box.run("exit 1", "old"))
    box.client.wait(box.run("true", "older"))
    async with dashboard(box) as person:
        await person.sees("✗ 1 failed")
        assert "away" not in person.text
    for name, line in (("fine", "true"), ("broken", "exit 1"), ("good", "true")):
        box.client.wait(box.run(line, name))
    box.run("true", hold=True)
    async with dashboard(box) as person:
        await person.sees(
            r"While you were away: 1 job failed \(broken\), 2 succeeded\.",
            r"Needs you: 1 held, 1 earlier failure\.",
        )
        await person.press("escape")
        await person.sees_no("Needs you")
    async with dashboard(box) as person:
        await person.sees("Needs you: 1 held, 2 earlier failures")
        assert "away" not in person.text


async def test_a_failure_that_was_looked_at_stops_counting_until_it_fails_again(box):
    first = box.client.wait(box.run("exit 1", "first")).id
    box.client.wait(box.run("exit 1", "second"))
    (box.home / "dashboard.local.json").write_text("not what was written")
    async with dashboard(box) as person:
        await person.sees("✗ 2 failed")
        await person.press("j")
        await person.until(lambda: "✗ 1 failed" in header(person))
    async with dashboard(box) as person:
        await person.until(lambda: "✗ 1 failed" in header(person))
        box.client.act(Action.RETRY, first)
        await person.until(lambda: "✗ 2 failed" in header(person))
        await person.until(lambda: person.app.title == "2 failed - batch-tui")
        await person.press(":", *"dismiss", "enter")
        await person.until(lambda: "failed" not in header(person))
        await person.sees("first +✗ failed", "second +✗ failed")


async def test_settings_are_read_again_and_a_wrong_one_is_shown_while_the_old_ones_stay(box):
    box.run(gate())
    async with dashboard(box) as person:
        box.settings('[dashboard]\ntheme = "light"\n[dashboard.keys]\ncancel = "f9"\n')
        await person.sees("F9 cancel")
        assert person.app.theme == "light"
        box.settings('[dashboard]\ntheme = "pink"\n')
        await person.sees("last good settings", "dashboard.theme", "F9 cancel")
        assert person.app.theme == "light"
    async with dashboard(box) as person:
        await person.sees("last good settings", "job +● running")
        box.settings("")
        await person.sees_no("last good settings")
