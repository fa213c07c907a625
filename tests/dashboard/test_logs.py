"""These tests read, follow and search logs in the dashboard."""

import re

import pytest

from tests.dashboard.driving import SMALL, dashboard
from tests.sandbox import gate

pytestmark = pytest.mark.anyio


async def test_severity_comes_from_the_text_and_not_the_stream(box):
    box.run("echo 'ERROR on stdout'; echo 'Reading lists, 0 errors' >&2; echo 'WARNING slow' >&2")
    async with dashboard(box) as person:
        await person.sees("E ERROR on stdout", "1 error", within="log-3")
        await person.sees(
            "│   Reading lists", "W WARNING slow", "1 warning", "── exit 0 after", within="log-4"
        )


async def test_follow_yields_to_the_reader_and_counts_what_is_new(box):
    box.run(f"seq -f 'line %g' 100; {gate('more')}; seq -f 'line %g' 101 130; {gate()}")
    async with dashboard(box) as person:
        await person.sees("line 100", "100 lines · following")
        await person.press("l", "k", "k")
        await person.sees("paused")
        view = re.findall(r"line \d+", person.pane("log-3"))
        box.open("more")
        await person.sees("paused, 30 new lines")
        assert re.findall(r"line \d+", person.pane("log-3")) == view
        assert view[-1] == "line 98"
        await person.press("G")
        await person.sees("line 130", "following")
        await person.press("f")
        await person.sees("paused")


def numbers_in_view(person):
    return [int(number) for number in re.findall(r"line (\d+)", person.pane("log-3"))]


async def test_scrolling_passes_every_line_once(box):
    box.client.wait(box.run("seq -f 'line %g' 150"))
    async with dashboard(box) as person:
        await person.sees("line 150")
        await person.press("l", "g")
        for first in range(1, 130, 14):
            page = list(range(first, first + 14))
            await person.until(lambda page=page: numbers_in_view(person) == page)
            await person.press("pagedown")
        await person.sees("line 150", "end of log")
        for last in range(136, 14, -14):
            await person.press("pageup")
            await person.until(lambda last=last: numbers_in_view(person)[-1:] == [last])


async def test_pages_that_are_typed_ahead_of_the_log_are_all_turned(box):
    box.client.wait(box.run("seq -f 'line %g.' 1000"))
    async with dashboard(box) as person:
        await person.sees("line 1000")
        await person.press("l", "g", *["pagedown"] * 20)
        await person.sees("line 281.", "line 294.")
        await person.press(*["pageup"] * 15)
        await person.sees("line 71\\.", "line 84\\.")


async def test_a_failed_job_opens_its_first_failed_task_at_the_last_error(box):
    line = "[ $BATCH_TASK_INDEX = 17 ] || exit 0; echo ERROR early; seq 500; echo ERROR late; seq 500; exit 1"
    box.client.wait(box.run(line, task_count=30))
    async with dashboard(box) as person:
        await person.sees("E ERROR late", r"1\.17 · attempt", "2 errors")
        await person.press("E")
        await person.sees("E ERROR early")
        await person.press("e")
        await person.sees("E ERROR late")
        await person.press("e")
        await person.sees("E ERROR early")


async def test_search_goes_from_match_to_match_in_both_streams(box):
    box.client.wait(box.run("seq 200000; echo a Needle one; seq 200000; echo needle two >&2; seq 900 >&2"))
    async with dashboard(box) as person:
        await person.sees("200000")
        await person.press("l", "/", *"needle", "enter")
        await person.sees("a Needle one")
        await person.press("n")
        await person.sees("needle two")
        await person.press("N")
        await person.sees("a Needle one")
        await person.press("/", *"absent", "enter")
        await person.sees("'absent' is not in this log")


async def test_streams_levels_times_and_wrapping(box):
    long = "start" + "-" * 150 + "finish"
    box.client.wait(box.run(f"echo DEBUG fine; echo {long}; echo WARNING odd >&2"))
    async with dashboard(box) as person:
        await person.sees("D DEBUG fine", "start-+…")
        await person.press("3", *["right"] * 7)
        await person.sees("-finish")
        await person.press("w")
        await person.sees("start-", "-finish")
        await person.press("o", "t")
        await person.sees(
            r"stdout \+ stderr", r"D \d\d:\d\d:\d\d\.\d{3} out DEBUG fine", "W .* err WARNING odd"
        )
        await person.press("v", "v")
        await person.sees_no("start-")
        await person.sees("WARNING odd", "warning and above")
        await person.press("v")
        await person.sees("nothing of level error or above")
        await person.press("v", "o", "o", "o")
        await person.sees("3 system", "Attempt 0 started", "Attempt 0 succeeded")


async def test_each_attempt_has_its_own_log_and_a_retry_is_followed(box):
    line = f'echo "try $BATCH_TASK_RETRY_ATTEMPT"; [ $BATCH_TASK_RETRY_ATTEMPT != 1 ] || {gate()}; exit 7'
    box.run(line, retries=2)
    async with dashboard(box) as person:
        await person.sees("try 1", r"0✗ \[1●\]")
        box.open()
        await person.sees("try 2", r"0✗ 1✗ \[2✗\]")
        await person.press("[", "[")
        await person.sees("try 0", r"\[0✗\]", "── exit 7")
        await person.press("[")
        await person.sees("no earlier attempt")
        await person.press("]")
        await person.sees("try 1")


async def test_an_earlier_attempt_stays_in_view_when_another_task_fails(box):
    first = f'echo "try $BATCH_TASK_RETRY_ATTEMPT"; [ $BATCH_TASK_RETRY_ATTEMPT = 1 ] && {gate("never")}'
    box.run(f"if [ $BATCH_TASK_INDEX = 0 ]; then {first}; else {gate()}; fi; exit 7", task_count=2, retries=1)
    async with dashboard(box) as person:
        await person.sees("try 1")
        await person.press("[")
        await person.sees("try 0")
        box.open()
        await person.sees("1 ✗ failed", within="tasks")
        await person.sees("x", within="jobs")
        await person.sees("try 0")


async def test_only_colour_and_weight_survive(box):
    text = r"\033[31mred\033[0m \033[41mback\033[2J\033]0;title\007 [b]x[/b] \377\000end\ttab"
    box.client.wait(box.run(f"head -c 10000000 /dev/zero | tr '\\0' y; echo; printf '{text}\\n'"))
    async with dashboard(box) as person:
        await person.sees(r"red back \[b\]x\[/b\] .end +tab", "yyyy")
        segments = [segment for strip in person.strips for segment in strip]
        red, back = (
            next(segment for segment in segments if segment.text.strip().startswith(word))
            for word in ("red", "back")
        )
        assert red.style.color != back.style.color
        assert red.style.bgcolor == back.style.bgcolor
        assert all(segment.text.isprintable() for segment in segments)
        await person.press("l", "w", "pageup", "g")
        await person.sees("y{50}")


async def test_empty_logs_say_which_kind_of_empty(box):
    box.client.wait(box.run("echo gone", "removed"))
    for file in (box.home / "logs").rglob("0.0.*"):
        file.unlink()
    box.run(gate(), "silent")
    box.run("true", "waiting", hold=True)
    async with dashboard(box, SMALL) as person:
        for words in ("not started", "no output yet", "log removed"):
            await person.sees(words)
            await person.press("j")


async def test_zoom_and_copy(box):
    box.client.wait(box.run("echo one; echo two"))
    async with dashboard(box) as person:
        await person.sees("two")
        await person.press("y")
        assert person.app.clipboard == "1"
        await person.press("l", "+", "y")
        await person.sees_no("1 Jobs")
        assert person.app.clipboard == "one\ntwo"
        await person.press("escape")
        await person.sees("1 Jobs", "4 stderr")
