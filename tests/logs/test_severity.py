"""These tests cover judging the severity of lines: rule by rule, and on a model-labelled corpus."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch_backend.logs.rules import RULES, Rule
from batch_backend.logs.severity import Classifier, Judged, candidates, rule_for
from batch_backend.logs.stated_level import FIELD_FORMS, WORD_FORMS, LevelForm, stated_level
from batch_backend.logs.terminal import clean
from batch_backend.logs.traces import TRACES, Trace
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import Level

FILES = sorted((Path(__file__).parent.parent / "data" / "severity").glob("*.jsonl"))
LETTERS = {Level.DEBUG: "D", Level.INFO: ".", Level.WARNING: "W", Level.ERROR: "E"}
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\nKeyError: 7'


def cases(path: Path) -> list[list[dict[str, Any]]]:
    return [json.loads(row)["lines"] for row in path.read_bytes().splitlines()]


def gutter(log: str, *user_rules: SeverityRule) -> str:
    """Return a letter for each line's level, or a bar if it continues a block."""
    verdicts = map(Classifier(user_rules).feed, log.split("\n"))
    return "".join("|" if continues else LETTERS[level] for level, continues in verdicts)


def missed_by_candidates(lines: list[bytes], *user_rules: SeverityRule) -> list[bytes]:
    offsets = list(candidates(b"".join(line + b"\n" for line in lines), user_rules))
    missed = []
    starts = set()
    start = 0
    for line in lines:
        classifier = Classifier(user_rules)
        level = classifier.feed(clean(line.decode(errors="replace")).text).level
        if (level.rank >= Level.WARNING.rank or classifier.in_block) and start not in offsets:
            missed.append(line)
        starts.add(start)
        start += len(line) + 1
    assert offsets == sorted(starts.intersection(offsets))
    return missed


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_decides_its_example(rule: Rule) -> None:
    assert rule_for(rule.example) is rule
    assert Classifier().feed(rule.example) == Judged(rule.level, False)


@pytest.mark.parametrize("form", FIELD_FORMS + WORD_FORMS, ids=lambda form: form.name)
def test_each_form_reads_its_example(form: LevelForm) -> None:
    assert stated_level(form.example) == (Level.WARNING, form)
    assert gutter(form.example) == "W"


@pytest.mark.parametrize("trace", TRACES, ids=lambda trace: trace.name)
def test_each_trace_is_one_error(trace: Trace) -> None:
    first, *rest = trace.example.split("\n")
    assert trace.opens.search(first.removeprefix("==7=="))
    continued = "".join("|" if line else "." for line in rest)
    assert gutter(f"{trace.example}\nnext step") == f"E{continued}."


STATED = [
    ("DEBUG:root:cannot open cache", "D"),
    ("12:00:00 TRC open failed", "D"),
    ("[12:00:00 INF] open failed", "."),
    ("[12:00:00 WRN] slow", "W"),
    ("[12:00:00 FTL] stop", "E"),
    ("3:04PM ERR no rows", "E"),
    ("ERRO[0003] no rows", "E"),
    ("INFO[0003] open failed", "."),
    ("2026-01-05T10:00:00.000Z\terror\tjob/main.go:7\tno rows", "E"),
    ("2026/01/05 10:00:00 [crit] 7#7: no rows", "E"),
    ("[Mon Jan 05 10:00:00 2026] [core:warn] [pid 7] slow", "W"),
    ("[2026-01-05T10:00:00Z ERROR job::load] no rows", "E"),
    ("[2026-01-05 10:00:00] job.ERROR: no rows", "E"),
    ("26/01/05 10:00:00 WARN TaskSetManager: task failed", "W"),
    ("[2026-01-05 10:00:00,000: ERROR/MainProcess] no rows", "E"),
    ("[2026-01-05 10:00:00,000] ERROR in app: no rows", "E"),
    ("2026-01-05 10:00:00,000 - job - error - no rows", "E"),
    ("2026-01-05 10:00:00,000,job,ERROR,no rows", "E"),
    ("2026-01-05 10:00:00 ERROR: 3 rows lost", "E"),
    ("2026-01-05T10:00:00.000+0000 ERROR 7 --- [main] a.B : no rows", "E"),
    ("[Warning] slow", "W"),
    ("fail: Job.Loader[0]", "E"),
    ("7:M 05 Jan 2026 10:00:00.000 # slow", "W"),
    ("E/Loader( 7): no rows", "E"),
    ("F0105 10:00:00.000000 7 a.cc:3] stop", "E"),
    ("<11>no rows", "E"),
    ("<14>open failed", "."),
    ('{"log.level":"warn","message":"open failed"}', "W"),
    ('{"msg":"ERROR: none","level":"info"}', "."),
    ('{"levelno": 40}', "E"),
    ('{"level":40}', "W"),
    ('{"level":3}', "E"),
    ('{"level":300}', "W"),
    ('{"SeverityNumber":17}', "E"),
    ('{"s":"E","msg":"no rows"}', "E"),
    ("{'level': 'error', 'event': 'no rows'}", "E"),
    ('{"msg":"' + "x" * 5000 + '","level":"error"}', "E"),
    ("t=1 lvl=eror msg=stop", "E"),
    ("INFO the child said ERROR: no rows", "."),
    ("WARNING shard 3 SKIPPED", "W"),
]


@pytest.mark.parametrize(("line", "letter"), STATED, ids=lambda value: value[:50])
def test_a_stated_level_wins(line: str, letter: str) -> None:
    assert gutter(line) == letter


@pytest.mark.parametrize(
    "line",
    [
        "98.2% mapped, 0 errors",
        "wrote error.log",
        "/dev/sda1 on / type ext4 (rw,errors=remount-ro)",
        "error: 0.013",
        "Error rate: 3%",
        "Setting the log level to ERROR",
        "Searching the logs for ERROR lines",
        "passed: 12, failed: 0",
        "12 passed, 0 failed",
        "finished without errors",
        "iter   error   time",
        "curl --fail -o failed/a",
        "I think this is fine",
        "E = 1.5",
    ],
)
def test_a_mention_is_not_a_failure(line: str) -> None:
    assert gutter(line) == "."


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (f"{TRACEBACK}\n{TRACEBACK}\ndone", "E|||E|||."),
        (
            f"{TRACEBACK}\n\nDuring handling of the above exception, another one:\n\n{TRACEBACK}",
            "E|||.|.||||",
        ),
        (f"Process Process-1:\n{TRACEBACK}", "E||||"),
        ("\n".join(f"[rank1]: {line}" for line in TRACEBACK.split("\n")), "E|||"),
        (f" 50%|#####     | 1/2 [00:01<00:01]{TRACEBACK}", "E|||"),
        ('  File "a.py", line 1, in f\n    g()\nKeyError: 7', "E||"),
        ('  File "a.py", line 1, in f\n    g()\nINFO: carrying on', "E|."),
        ("Error: Cannot find module 'a'\nRequire stack:\n- /job/b.js\n    at load (b.js:1:2)", "E..|"),
        ("Unhandled exception. System.Exception: no\n   at Job.Main() in /job/a.cs:line 3", "E|"),
        ("ERROR: LoadError: no rows\nStacktrace:\n [1] f()\n   @ Main a.jl:3\ndone", "E|||."),
        ("Error: no config\n\nCaused by:\n    No such file or directory (os error 2)", "E.||"),
        ("Error in f() :\n  no samples\nCalls: g -> f\nExecution halted", "E|||"),
        ("Warning messages:\n1: cannot open a\n2: cannot open b\ndone", "W||."),
        ('a.py:3: UserWarning: slow\n  warn("failed to converge")\ndone', "W|."),
        ("ERROR one\nERROR two\n   Compiling job", "EE."),
    ],
)
def test_blocks(log: str, expected: str) -> None:
    assert gutter(log) == expected


def test_a_block_ends_so_that_a_search_can_skip_ahead() -> None:
    classifier = Classifier()
    states = []
    for line in ["start", *TRACEBACK.split("\n"), "done"]:
        classifier.feed(line)
        states.append(classifier.in_block)
    assert states == [False, True, True, True, True, False]


def test_user_rules_win_and_the_first_of_them_decides() -> None:
    user_rules = [
        SeverityRule(pattern="harmless", level=Level.INFO),
        SeverityRule(pattern=r"loss=nan|^\d+ left", level=Level.ERROR),
    ]
    log = "ERROR harmless\nINFO loss=nan\nharmless loss=nan\n3 left\nERROR real"
    assert gutter(log, *user_rules) == ".E.EE"
    assert missed_by_candidates([b"ok", b"3 left\r", b"loss=\x1b[1mnan", b"x\r3 left"], *user_rules) == []


def test_a_user_rule_that_agrees_keeps_a_traceback_whole() -> None:
    assert gutter(TRACEBACK, SeverityRule(pattern="KeyError", level=Level.ERROR)) == "E|||"


def test_the_middle_of_a_long_line_is_not_examined() -> None:
    assert gutter(f"{'a' * 2**20} Permission denied {'a' * 2**20}") == "."


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_corpus_is_judged_well(path: Path) -> None:
    pairs: Counter[tuple[str, str]] = Counter()
    for case in cases(path):
        classifiers: dict[str, Classifier] = defaultdict(Classifier)
        for line in case:
            level = classifiers[line["stream"]].feed(clean(line["text"]).text).level
            if line["level"]:
                pairs[line["level"], level.replace("debug", "info")] += 1
    labels = Counter(label for label, _ in pairs.elements())
    assert sum(pairs[label, label] for label in labels) / labels.total() >= 0.90
    assert pairs["info", "error"] / labels["info"] <= 0.02
    assert pairs["error", "error"] / labels["error"] >= 0.85


CORPUS = [line["text"].encode() for path in FILES for case in cases(path) for line in case]


def test_candidates_miss_nothing_in_the_corpus() -> None:
    examples = [entry.example for entry in (*RULES, *FIELD_FORMS, *WORD_FORMS, *TRACES)]
    written = "\n".join(examples + [line for line, _ in STATED]).encode().split(b"\n")
    assert missed_by_candidates(CORPUS + written) == []


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.sampled_from(CORPUS),
    st.integers(0, 40),
    st.sampled_from(
        [b"\x1b[1m", b"\x1b[K", b"\0", b"x\b", b"\r", b"\xff", b"\xc2\x85", b"\xe2\x80\xae", b"7"]
    ),
)
def test_candidates_see_through_whatever_cleaning_removes(line: bytes, at: int, inserted: bytes) -> None:
    assert missed_by_candidates([line[:at] + inserted + line[at:]]) == []


def test_candidates_pass_over_chatter() -> None:
    chatter = (
        b"2026-01-01 12:00:00 INFO processed record 12345 of shard 7 in 12 ms\n"
        b"\x1b[32mINFO\x1b[0m step 7\r\n"
        b'{"level":30,"msg":"tick"}\n\n'
    )
    assert list(candidates(b"")) == []
    log = chatter + b"Killed\n" + chatter + b"Killed"
    assert list(candidates(log)) == [log.index(b"Killed"), log.rindex(b"Killed")]
