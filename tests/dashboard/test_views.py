"""These tests check the dialogs that show something, the themes, and a daemon that goes away."""

import os
import random
import signal

import pytest

from batch_backend.model.spec import Dependency
from batch_tui.keys import COMMANDS
from batch_tui.screens.main import MainScreen
from tests.dashboard.driving import SMALL, WIDE, dashboard
from tests.sandbox import gate

pytestmark = pytest.mark.anyio


def diamond(box):
    top = box.run("true", "fetch")
    sides = [
        box.run(line, name, after=[Dependency(job=top)])
        for name, line in (("bad", "[ -e go ]"), ("good", "true"))
    ]
    box.client.wait(box.run("true", "report", after=[Dependency(job=side) for side in sides]))
    box.client.wait("good")


async def test_quotas_name_holders_and_waiters_and_a_limit_can_be_raised(box):
    box.client.set_limit("SSD_TOTAL_GB", 500)
    box.run(gate(), "train", needs={"SSD_TOTAL_GB": 394}, timeout=600)
    box.run("true", "finetune", needs={"SSD_TOTAL_GB": 118})
    async with dashboard(box, SMALL) as person:
        await person.sees("394/500G !")
        await person.press("u")
        await person.sees("1 train +394G", "2 finetune +106G +reserved", r"2 finetune +118G +12G +\d\d:")
        await person.press("enter")
        await person.is_on("train")
        await person.press("=", *"lots", "enter")
        await person.sees("is not a size")
        await person.press(*["backspace"] * 4, *"1T", "enter")
        await person.sees("limit 1024")
        await person.press("escape")
        await person.sees("finetune +✓ succeeded")


async def test_details_show_attempts_counters_and_measured_use(box):
    box.run(f"[ $BATCH_TASK_RETRY_ATTEMPT = 1 ] || exit 9; {gate()}", retries=1, needs={"MEMORY_MIB": 100})
    async with dashboard(box) as person:
        await person.sees(r"\[1●\]")
        await person.press("2", "i")
        await person.sees(
            "2 dispatches, 2 launches", "exit 9 after", "Attempt 1 started", r"Uses now +\d+% CPU"
        )
        box.open()
        await person.sees("Attempt 1 succeeded")


async def test_the_graph_marks_what_blocks_the_rest_and_retries_it(box):
    diamond(box)
    async with dashboard(box) as person:
        await person.press("d")
        await person.sees("✓ 1 fetch ─┬─ ✗ 2 bad ! ─┬─›– 4 report", "└─ ✓ 3 good ──┘")
        box.open()
        await person.press("left", "r", "y")
        await person.sees("✓ 4 report")
        await person.press("j", "enter")
        await person.is_on("good")


async def test_a_graph_too_wide_to_draw_is_a_list(box):
    job = box.run("true", "step-0", hold=True)
    for number in range(1, 8):
        job = box.run("true", f"step-{number}", after=[Dependency(job=job)])
    async with dashboard(box, SMALL) as person:
        await person.press("d")
        await person.sees("‖ 1 step-0 ! held", "      ○ 4 step-3 queued  after 3")


async def test_help_and_the_palette_know_every_command(box):
    async with dashboard(box, (120, 100)) as person:
        await person.press("?")
        await person.sees("Quit; jobs go on")
        assert [command.help for command in COMMANDS.values() if command.help not in person.text] == []
        await person.press("escape", ":", *"light", "enter")
        await person.until(lambda: person.app.theme == "light")
        screen = person.app.screen
        for command in COMMANDS:
            assert any(hasattr(handler, f"do_{command}") for handler in screen.handlers()), command


async def test_the_palette_is_one_box_around_its_field_and_its_matches(box):
    async with dashboard(box) as person:
        await person.press(":", *"pager")
        await person.sees(
            r"━ Commands ━+┓.*\n.*┃ +pager +┃.*\n.*┃─+┃.*\n.*┃ › Open the log in the pager.*\n.*┗━"
        )
        await person.sees("Jobs keep running")


async def assert_still_usable(person):
    """Check that a key still opens its dialog over the main screen, and that Escape closes it."""
    await person.backs_out()
    await person.press("?")
    await person.sees("Submit an edited copy")
    await person.press("escape")
    assert isinstance(person.app.screen, MainScreen)


def sampled(quick, *others):
    """Return the parameters of a long test, of which the quick suite runs only the first."""
    return [quick, *(pytest.param(other, marks=pytest.mark.thorough) for other in others)]


@pytest.mark.parametrize("size", sampled(SMALL, WIDE, (20, 6), (3, 2)))
@pytest.mark.parametrize("with_jobs", sampled(True, False))
async def test_no_key_breaks_any_screen_at_any_size(box, size, with_jobs):
    if with_jobs:
        diamond(box)
    states_before = [(job.id, job.state) for job in box.client.jobs()]
    commands = [command for command in COMMANDS.values() if command.name not in ("quit", "pager")]
    keys = [command.keys.split()[0] for command in commands if command.keys]
    async with dashboard(box) as person:
        await person.pilot.resize_terminal(*size)
        for pane in "123":
            for key in keys:
                await person.press(pane, key)
                await person.backs_out()
        await person.pilot.resize_terminal(*WIDE)
        await person.sees("live")
        await assert_still_usable(person)
    assert [(job.id, job.state) for job in box.client.jobs()] == states_before


@pytest.mark.parametrize("seed", sampled(0, 1, 2))
async def test_bursts_of_random_keys_and_resizes_break_nothing(box, seed):
    diamond(box)
    jobs_before = list(box.client.jobs())
    chance = random.Random(seed)
    harmless = [command for command in COMMANDS.values() if command.name not in ("quit", "pager", "palette")]
    keys = [key for command in harmless for key in command.keys.split()]
    async with dashboard(box, read_only=True) as person:
        for _ in range(25):
            await person.press(*chance.choices(keys, k=8))
            if chance.random() < 0.2:
                await person.pilot.resize_terminal(chance.randint(1, 130), chance.randint(1, 40))
            await person.backs_out()
        await person.pilot.resize_terminal(*WIDE)
        await person.sees("live")
        await assert_still_usable(person)
    assert list(box.client.jobs()) == jobs_before


async def test_a_toast_goes_away_by_the_apps_own_timer(box, monkeypatch):
    """Textual's timer loops for ever on a toast whose time is up when it is drawn over a new dialog."""
    monkeypatch.setattr("batch_tui.app._TOAST_SECONDS", 0.5)
    async with dashboard(box) as person:
        await person.press("c")
        await person.until(lambda: person.app._notifications, "the toast")
        (toast,) = person.app._notifications
        assert toast.timeout > 3600
        await person.press("?")
        await person.until(lambda: not person.app._notifications, "the toast to go")
        await person.sees_no("Nothing is selected")


async def test_toasts_do_not_pile_up(box):
    async with dashboard(box, read_only=True) as person:
        await person.press(*"c" * 20)
        await person.sees("read-only.")
        assert len(person.app._notifications) == 1
        for number in range(9):
            person.app.notify(f"ending {number}")
        await person.sees("ending 8")
        assert [toast.message for toast in person.app._notifications] == ["ending 6", "ending 7", "ending 8"]


async def test_ascii_mode_draws_nothing_else(box):
    box.settings("[dashboard]\nascii = true\n")
    box.client.wait(box.run("echo 'é 漢 done'; exit 1"))
    async with dashboard(box) as person:
        await person.sees(r"\? \?\? done", "x failed")
        for key in "ius?d:UR":
            await person.press(key)
            await person.pilot.pause()
            assert person.text.isascii(), person.text
            await person.press("escape")


async def test_no_color_means_no_colour(box, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    box.client.wait(box.run(r"printf '\033[31mERROR red\n'; exit 1"))
    async with dashboard(box) as person:
        await person.sees("E ERROR red", "›  1 job +✗ failed")
        for key in "1siU":
            await person.press(key)
            styles = [segment.style for strip in person.strips for segment in strip if segment.style]
            assert all(
                colour is None or colour.is_default
                for style in styles
                for colour in (style.color, style.bgcolor)
            )
            await person.press("escape")


async def test_a_killed_daemon_is_started_again_and_the_log_goes_on(box):
    box.run(f"echo before; {gate('more')}; echo after; {gate()}")
    async with dashboard(box) as person:
        await person.sees("before")
        pid = box.client.daemon_status().pid
        os.kill(pid, signal.SIGKILL)
        await person.sees("stale", "daemon is not running", "job +● running")
        await person.sees("live")
        assert box.client.daemon_status().pid != pid
        box.open("more")
        await person.sees("after")


@pytest.mark.thorough
async def test_a_daemon_that_does_not_answer_is_named_and_the_keys_go_on_working(box):
    box.run(gate())
    async with dashboard(box) as person:
        await person.is_on("running")
        pid = box.client.daemon_status().pid
        os.kill(pid, signal.SIGSTOP)
        try:
            await person.sees("stale", rf"daemon \(pid {pid}\) does not answer", "job +● running")
            await person.press(":", *"doctor", "enter")
            await person.sees("━ Doctor", rf"daemon +✗ problem .*{pid}", "disk +✓ ok")
            await person.press("escape")
        finally:
            os.kill(pid, signal.SIGCONT)
        await person.sees("live")
        assert box.client.daemon_status().pid == pid


async def test_a_stopped_daemon_stays_stopped_until_an_action_needs_it(box):
    box.run(gate())
    async with dashboard(box) as person:
        await person.is_on("running")
        box.client.stop_daemon()
        await person.sees(r"stale ([2-9]|\d\d)s", "daemon was stopped", "job +● running")
        assert not box.client.daemon_status().running
        await person.press("c")
        await person.sees("Cancel 1 job")
        await person.press("y")
        await person.sees("live", "job +⊘ cancelled")
