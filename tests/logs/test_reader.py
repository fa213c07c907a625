"""These tests compare the log reader with a plain reference, on files that the runner's capture wrote."""

import os
import tempfile
from contextlib import contextmanager
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from batch_backend.logs import browse, marks, stream
from batch_backend.logs.attempt_log import AttemptLog
from batch_backend.logs.browse import Browser
from batch_backend.logs.layout import LogPaths
from batch_backend.logs.terminal import clean
from batch_backend.model.logs import OUTPUT, LogQuery, ReadQuery, SearchQuery, WindowQuery
from batch_backend.runner.capture import Capture
from batch_backend.runner.loop import Loop

FRAGMENTS = [b"\n", b"\n", b"plain\n", b"word", b"\nERROR bad\n", b"\nWARNING odd\n", b"\0", b"\xff", b"\r"]
FRAGMENTS += ["漢".encode()[:1], "漢".encode()[1:], b"\x1b[31m", b"Needle", b"x" * 30]
writes = st.lists(st.tuples(st.integers(0, 1), st.sampled_from(FRAGMENTS)), max_size=40)
selections = st.sampled_from([OUTPUT[:1], OUTPUT[1:], OUTPUT])


class Log:
    """A `Log` is one attempt's output, which a test both writes and reads."""

    def __init__(self, folder, cap):
        self.paths = LogPaths.of(folder, 0, 0)
        self.loop = Loop()
        self.index = {}
        self.capture = Capture(self.loop, self.paths, cap)

    def write(self, number, data):
        for start in range(0, len(data), 4096):
            os.write(self.capture.writers[number], data[start : start + 4096])
            self.loop.turn()

    def ask(self, question, query, live=False):
        with AttemptLog(self.paths) as log:
            browser = Browser(log, query, self.index, live)
            return browser.summary() if question == "summary" else getattr(browser, question)(query)

    def read(self, live=False, **fields):
        """Return every line that is there, or chunks of text if `plain`, and the cursor after them."""
        lines = []
        query = ReadQuery(wait=live, **fields)
        for _ in range(1000):
            chunk = self.ask("read", query, live)
            lines += [chunk.text] if query.plain else chunk.lines
            query.cursor = chunk.cursor
            if not chunk.more:
                return lines, chunk.cursor
        raise AssertionError("reading gets no further")


@contextmanager
def log_of(written, cap=2**40, piece=stream.PIECE):
    """Yield a log with these writes. Stretches and batches are tiny, so a few lines cross every edge."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(browse, STRETCH=16, _FIRST_STRETCH=4, _SECONDS_PER_CALL=600),
        mock.patch.object(marks, "_BATCH", 3),
        mock.patch.multiple(stream, PIECE=piece, _PEEK=8),
    ):
        log = Log(folder, cap)
        for number, data in written:
            log.write(number, data)
        yield log
        log.capture.close()


def reference(written, streams=OUTPUT):
    """Return the position, stream and text of each line, in the order in which the lines began."""
    printed = [(OUTPUT[number], byte) for number, data in written for byte in data]
    lines = []
    unended = {}
    for position, (name, byte) in enumerate(printed):
        if name not in streams:
            continue
        if name not in unended:
            unended[name] = bytearray()
            lines.append((position, name, unended[name]))
        if byte == ord("\n"):
            del unended[name]
        else:
            unended[name].append(byte)
    return [(position, name, clean(raw.decode(errors="replace")).text) for position, name, raw in lines]


def seen(lines):
    return [(line.position, line.stream, line.text) for line in lines]


@given(writes, selections, st.none() | st.integers(0, 9))
def test_reading_gives_every_line_once_and_in_order(written, streams, tail):
    expected = reference(written, streams)
    expected = expected if tail is None else expected[max(0, len(expected) - tail) :]
    with log_of(written) as log:
        assert seen(log.read(streams=streams, tail=tail)[0]) == expected
        texts, _ = log.read(streams=streams, tail=tail, plain=True)
        assert "".join(texts) == "".join(f"{text}\n" for *_, text in expected)


@given(writes, selections)
def test_following_gives_whole_lines_only_and_misses_none(written, streams):
    lines = []
    cursor = None
    with log_of([]) as log:
        for number, data in written:
            log.write(number, data)
            more, cursor = log.read(live=True, streams=streams, cursor=cursor)
            lines += more
        lines += log.read(streams=streams, cursor=cursor)[0]
    assert sorted(seen(lines)) == reference(written, streams)


@given(writes, selections, st.integers(0, 200), st.integers(0, 6), st.integers(0, 6))
def test_a_window_is_the_lines_around_a_position(written, streams, position, before, after):
    expected = reference(written, streams)
    split = sum(at < position for at, *_ in expected)
    with log_of(written) as log:
        window = log.ask(
            "window", WindowQuery(streams=streams, position=position, before=before, after=after)
        )
    assert seen(window.lines) == expected[max(0, split - before) : split + after]
    assert window.at_start == (split <= before)
    assert window.at_end == (split + after >= len(expected))


@given(writes, selections, st.integers(0, 200), st.booleans(), st.sampled_from(["needle", "漢", None]))
def test_a_search_finds_the_nearest_match_or_error(written, streams, position, backward, text):
    hits = [at for at, _, line in reference(written, streams) if (text or "error bad") in line.lower()]
    hits = [at for at in hits[::-1] if at < position] if backward else [at for at in hits if at > position]
    with log_of(written) as log:
        found = log.ask(
            "search", SearchQuery(streams=streams, position=position, backward=backward, text=text)
        )
    assert found.position == next(iter(hits), None)


@given(writes, writes)
def test_counts_and_the_level_filter_agree_with_the_lines_as_a_log_grows(first, second):
    with log_of(first) as log:
        log.ask("summary", LogQuery(), live=True)
        for number, data in second:
            log.write(number, data)
        lines, _ = log.read()
        for name, tally in log.ask("summary", LogQuery()).streams.items():
            levels = [line.level for line in lines if line.stream == name]
            assert tally.lines == len(levels)
            assert tally.errors == levels.count("error")
            assert tally.warnings == levels.count("warning")
        severe = [line for line in lines if line.level in ("warning", "error")]
        assert log.read(level="warning")[0] == severe
        assert log.ask("window", WindowQuery(level="warning", before=99)).lines == severe


@given(st.lists(st.text("a漢😀", max_size=120), max_size=6))
def test_huge_lines_come_in_pieces_that_split_no_character(texts):
    whole = "".join(f"{text}\n" for text in texts)
    with log_of([(0, whole.encode())], piece=32) as log:
        lines, _ = log.read()
        assert "".join(line.text if line.cut else f"{line.text}\n" for line in lines) == whole
        assert all(len(line.text.encode()) <= 2 * 32 + 3 for line in lines)
        assert seen(log.ask("window", WindowQuery(before=999)).lines) == seen(lines)


@given(st.integers(1, 300), st.integers(40, 200), st.booleans())
def test_a_capped_log_keeps_both_ends_and_says_what_is_missing(count, cap, with_stderr):
    whole = "".join(f"{number}\n" for number in range(count))
    written = [(0, line.encode()) for line in whole.splitlines(keepends=True)]
    if with_stderr:
        written.insert(50, (1, b"aside\n"))
    with log_of(written, cap=cap) as log:
        lines, _ = log.read()
        assert seen(log.ask("window", WindowQuery(before=999)).lines) == seen(lines)
        missing = log.capture.capped
    assert [line.text for line in lines if line.stream == "stderr"] == (["aside"] if with_stderr else [])
    text = "".join(f"{line.text}\n" for line in lines if line.stream == "stdout")
    if missing:
        head = whole[: cap // 2].removesuffix("\n")
        tail = whole[cap // 2 + missing :]
        whole = f"{head}\nWARNING: {missing:,} bytes were cut here, as the log went over its cap\n{tail}"
    assert text == whole


def test_a_stream_that_a_power_cut_left_short_does_not_hide_the_other():
    with log_of([(0, b"one\n"), (1, b"two\n"), (0, b"three\n")]) as log:
        os.truncate(log.paths.head(0), 0)
        assert [line.text for line in log.read()[0]] == ["two"]
        assert [line.text for line in log.ask("window", WindowQuery(before=9)).lines] == ["two"]


def test_a_progress_bar_of_many_pieces_shows_only_its_last_state():
    bar = b"".join(b"\r%3d%% of the work" % (step // 10) for step in range(1001))
    with log_of([(0, b"before\n"), (0, bar), (0, b"\nafter\n")], piece=1000) as log:
        expected = ["before", "100% of the work", "after"]
        assert [line.text for line in log.read()[0]] == expected
        assert [line.text for line in log.read(tail=2)[0]] == expected[1:]
        assert [line.text for line in log.ask("window", WindowQuery(before=5)).lines] == expected
        assert [line.text for line in log.ask("window", WindowQuery(position=0, after=5)).lines] == expected
        assert log.ask("summary", LogQuery()).streams[OUTPUT[0]].lines == 3
