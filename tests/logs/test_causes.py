"""These tests cover finding the line that says why a task failed, and grouping failures that are alike."""

import pytest

from batch_backend.logs.causes import error_line, generalise
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import Level

FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n'


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("", None),
        ("INFO open failed\nWARNING slow\n0 errors", None),
        (f"{FRAMES}ValueError: truncated record at 31\ncleaning up", "ValueError: truncated record at 31"),
        (f"{FRAMES}KeyError: 1\n{FRAMES}queue.Empty", "queue.Empty"),
        (
            f"{FRAMES}KeyError: 1\n\nThe above exception was the direct cause of:\n\n{FRAMES}OSError: no",
            "OSError: no",
        ),
        (
            f"cat: a: Is a directory\n{FRAMES}CalledProcessError: 'cat' returned non-zero exit status 1.",
            "CalledProcessError: 'cat' returned non-zero exit status 1.",
        ),
        ("\n".join(f"[rank3]: {line}" for line in f"{FRAMES}KeyError: 1".split("\n")), "KeyError: 1"),
        (
            'Exception in thread "main" java.lang.Error: no\n\tat A.main(A.java:2)',
            'Exception in thread "main" java.lang.Error: no',
        ),
        (
            "a.RowException: 1\n\tat A.f(A.java:2)\nCaused by: java.io.EOFException: cut\n\t... 1 more",
            "java.io.EOFException: cut",
        ),
        ("TypeError: no size\n    at f (a.js:1:2)\n\nNode.js v20.1.0", "TypeError: no size"),
        ("panic: no\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:5 +0x1\nexit status 2", "panic: no"),
        ("thread 'main' panicked at a.rs:1:9:\nbad shard\nnote: run with `RUST_BACKTRACE=1`", "bad shard"),
        (
            "a.c:1:10: fatal error: mpi.h: gone\ncompilation terminated.\nmake: *** [Makefile:2: a] Error 1",
            "a.c:1:10: fatal error: mpi.h: gone",
        ),
        (
            "error[E0308]: mismatched types\nFor more information about this error, try `rustc`.\n"
            "error: could not compile `job` due to 1 previous error",
            "error[E0308]: mismatched types",
        ),
        ("error: no such branch\nAborting", "error: no such branch"),
        ("Error in f() :\n  no samples\nExecution halted", "Error in f() : no samples"),
        (
            "terminate called after throwing an instance of 'E'\n  what():  no\nAborted",
            "what():  no",
        ),
        ("npm error code 1\nnpm error Missing script: b\nnpm error Try this", "npm error Missing script: b"),
        ("ERROR early\n12:00:00,322 Failed to open a", "12:00:00,322 Failed to open a"),
        ("make: *** [Makefile:2: a] Error 1", "make: *** [Makefile:2: a] Error 1"),
    ],
)
def test_error_line(log: str, expected: str | None) -> None:
    assert error_line(log.split("\n")) == expected


def test_error_line_follows_user_rules() -> None:
    user_rules = [
        SeverityRule(pattern="nan", level=Level.ERROR),
        SeverityRule(pattern="harmless", level=Level.INFO),
    ]
    assert error_line(["loss is nan", "ERROR harmless"], user_rules) == "loss is nan"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("ValueError: truncated record at 3100417", "ValueError: truncated record at <n>"),
        ("loss -1.5e-03 after 1,000 steps on node12", "loss <n> after <n> steps on node<n>"),
        ("[Errno 2] No such file: '/data/s07/a.bam'", "[Errno 2] No such file: '<path>'"),
        ("cannot open liver.fastq.gz: I/O error", "cannot open <path>: I/O error"),
        ("2026-01-05T10:00:00.12Z GET https://example.org/a?b=1: refused", "<time> GET <url>: refused"),
        ("Mon Jan  5 10:00:00 lost 123e4567-e89b-12d3-a456-426614174000", "<time> lost <id>"),
        ("bad object d453aa9 at 0x7ffe", "bad object <n> at <n>"),
        ("line 1:    86 Killed      solver", "line <n>: <n> Killed solver"),
    ],
)
def test_what_varies_is_replaced(line: str, key: str) -> None:
    assert generalise(line) == key


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("{}: 'a'", "KeyError", "ValueError"),
        ("KeyError: '{}'", "bucket", "region"),
        ("No module named '{}'", "urllib2", "urllib3"),
        ("No module named '{}'", "a.json", "b.json"),
        ("job.sh: line 2: {}: command not found", "python2", "python3"),
        ("fatal error: {}: No such file or directory", "gsl/a.h", "boost/b.hpp"),
        ("HTTP Error {}", "404", "503"),
        ("killed by signal {}", "9", "11"),
        ("error[{}]: no", "E0308", "E0425"),
    ],
)
def test_different_failures_stay_apart(template: str, one: str, other: str) -> None:
    assert generalise(template.format(one)) != generalise(template.format(other))
