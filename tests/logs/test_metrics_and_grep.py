"""These tests read metrics and search lines in logs that are written by the runner's own code."""

import re

import pytest

from batch_backend.logs import grep, metrics
from batch_backend.logs.attempt_log import AttemptLog
from batch_backend.logs.browse import Browser
from batch_backend.logs.layout import LogPaths
from batch_backend.model.logs import LogQuery, WindowQuery
from batch_backend.model.states import Level
from batch_backend.runner.capture import Capture
from batch_backend.runner.loop import Loop

FILLER = b"nothing to see on this line\n" * 2000


class Printer:
    """A `Printer` is an attempt whose output the test writes."""

    def __init__(self, stem, cap):
        self.stem = stem
        self.capture = Capture(Loop(), LogPaths(stem), cap)

    def print(self, data, stream=0):
        with open(self.capture.writers[stream], "wb", buffering=0, closefd=False) as pipe:
            for start in range(0, len(data), 4096):
                pipe.write(data[start : start + 4096])
                self.capture.catch_up()
        return self

    def last(self, metric, bookmarks=None):
        rows, _ = metrics.last_values([self.stem], [metric], bookmarks or {})
        return rows[0][0]

    def grep(self, pattern, limit=1000, level=Level.DEBUG):
        search = grep.Search(pattern, 0, [0, 1], level, [])
        hits, progress = [], grep.Progress([], 0, 0, [])
        while progress.log == 0:
            progress = grep.grep([self.stem], progress.position, search, limit)
            hits += [hit for _, hit in progress.hits]
        return hits

    def shown(self):
        with AttemptLog(LogPaths(self.stem)) as log:
            return Browser(log, LogQuery(), {}, False).window(WindowQuery(position=0, after=10_000)).lines


@pytest.fixture
def attempt(tmp_path):
    printers = []

    def start(cap=2**30):
        printers.append(Printer(f"{tmp_path}/0/{len(printers)}.0", cap))
        return printers[-1]

    yield start
    for printer in printers:
        printer.capture.close()


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("loss=2\nloss: 1.5\n", 1.5),
        ("loss = -1e-3, val_loss=7 val/loss=8 loss_scale=9 myloss=1\n", -0.001),
        ('{"step": 3, "loss": 0.25}\n', 0.25),
        ("{'loss': np.float64(0.5), 'lr': 1}\n", 0.5),
        ("loss: tensor(0.75, device='cuda:0')\n", 0.75),
        ("\x1b[1;32mloss\x1b[0m: \x1b[33m93.5%\x1b[0m\n", 93.5),
        ("\r 10%|# | [loss=3]\r 20%|## | [loss=2]", 2),
        ("loss=1,234,567.5\n", 1234567.5),
        ("loss=1,acc=2\n", 1),
        ("The final loss: 4.\n", 4),
        ("loss=1\nloss: see below\nloss=1.2.3\nloss=12:30:01\nloss=3fa9\nloss: information\n", 1),
        ("loss=1\nloss=nan\n", None),
        ("loss=1e999\n", None),
        ("val_loss=1\n", None),
    ],
)
def test_a_metric_is_the_last_number_after_its_name(attempt, printed, value):
    assert attempt().print(printed.encode()).last("loss") == value


def test_a_pattern_gives_its_group_or_the_number_in_its_match(attempt):
    printer = attempt().print(b"took 3s\ntook \x1b[1m4.5\x1b[0ms\ntop1 is 77\n")
    assert printer.last(r"t=took ([\d.]+)s$") == 4.5
    assert printer.last(r"t=top1 is \d+") == 77


def test_the_later_of_the_two_streams_counts(attempt):
    printer = attempt().print(b"loss=1\n").print(b"loss=2\n", stream=1)
    assert printer.last("loss") == 2
    assert printer.print(b"loss=3\n").last("loss") == 3


def test_a_growing_log_is_read_on_from_its_bookmark(attempt):
    printer = attempt().print(b"loss=1\n" + FILLER * 5)
    bookmarks = {printer.stem: {}}
    assert printer.last("loss", bookmarks) == 1
    assert bookmarks[printer.stem][0, "loss"].offset == 7 + len(FILLER) * 5
    assert printer.print(b"loss=2").last("loss", bookmarks) == 2
    assert printer.print(b"5\n" + FILLER).last("loss", bookmarks) == 25


def test_a_long_series_is_thinned_and_keeps_its_ends(attempt):
    printer = attempt()
    settled = [metrics.StreamSeries()] * 2
    for first in (0, 1500):
        printer.print(b"".join(b"loss=%d\n" % step for step in range(first, first + 1500)))
        points, count, settled = metrics.series(printer.stem, "loss", settled)
    assert count == 3000
    assert [point.value for point in points] == [*range(0, 3000, 8), 2999]


def test_scores_are_offered_first_and_noise_is_not(attempt):
    printed = (
        b"epoch=1 lr=0.1 val/acc: 0.9 test_error=3\nKeyError: 3\ntrain.py:12\nat 12:30:01 INFO: 5 files\n"
    )
    assert metrics.metric_names([attempt().print(printed).stem]) == ["val/acc", "test_error", "lr", "epoch"]


@pytest.mark.parametrize(
    "pattern", ["red", "^done$", "one", r"\Aé", r"o\s", r"d(?!\s)", "^$", "[^a-z]$", "Error", ""]
)
@pytest.mark.parametrize("filler", [b"", FILLER * 3], ids=["small", "large"])
def test_a_search_finds_the_lines_that_the_viewer_shows(attempt, pattern, filler):
    printer = (
        attempt().print(b"r\x1b[31med\x1b[0m\r\n\nred 1\rdone \b\x1b[K\n").print("é two\n".encode(), stream=1)
    )
    printer.print(b'Traceback (most recent call last):\n  File "one.py", line 1\nKeyError: 1\n', stream=1)
    printer.print(filler + b"done")
    shown = [line for line in printer.shown() if re.search(pattern, line.text)]
    found = [(hit[0], hit[3], hit[4], hit[6]) for hit in printer.grep(pattern, limit=2000 if filler else 1)]
    assert found == [(line.position, line.level, line.text, line.continues) for line in shown]


def test_a_capped_log_is_read_at_both_ends(attempt):
    printer = attempt(cap=2**16).print(b"first=1\n" + FILLER + b"middle=2\n" + FILLER + b"last=3\n")
    assert [hit[4] for hit in printer.grep("=|WARNING")] == ["first=1", "last=3"]
    assert [printer.last(name) for name in ("first", "middle", "last", "WARNING")] == [1, None, 3, None]
