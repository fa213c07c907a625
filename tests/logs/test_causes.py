"""These tests cover finding the line that says why a task failed, and grouping failures that are alike."""

from pathlib import Path

import pytest

from batch_backend.engines.common.wording import failure_words
from batch_backend.logs.causes import error_line
from batch_backend.logs.grouping import failure_key, generalise
from batch_backend.logs.layout import MARK, LogPaths
from batch_backend.logs.tail import failure_line
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import TIME_LIMIT_EXIT, Level, Outcome
from benchmarks.causes import DATA, judge

FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n'
DURING = "During handling of the above exception, another exception occurred:"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("", None),
        ("INFO open failed\nWARNING slow\n0 errors", None),
        (f"{FRAMES}ValueError: truncated record at 31\ncleaning up", "ValueError: truncated record at 31"),
        (f"{FRAMES}queue.Empty", "queue.Empty"),
        (f"{FRAMES}KeyError: 1\n{FRAMES}queue.Empty", "KeyError: 1"),
        (f"ERROR:root:no cache\n{FRAMES}KeyError: 1\n{FRAMES}queue.Empty", "queue.Empty"),
        (f"ERROR:root:bad record\nINFO:root:next\n{FRAMES}KeyError: 1", "KeyError: 1"),
        (
            f"{FRAMES}KeyError: 1\n\n{DURING}\n\n{FRAMES}ValueError: no such tissue",
            "ValueError: no such tissue",
        ),
        ("rm: cannot remove 'a': Permission denied", "rm: cannot remove 'a': Permission denied"),
        (" 40%|██  | 4/10 [00:01<00:02, 3.1it/s]Error: no reads", "Error: no reads"),
        (
            "At line 1 of file a.f90 (unit = 5, file = 'stdin')\nFortran runtime error: End of file",
            "Fortran runtime error: End of file (stdin)",
        ),
        (
            f"{FRAMES}KeyError: 1\n\nThe above exception was the direct cause of:\n\n{FRAMES}OSError: no",
            "OSError: no",
        ),
        (
            f"cat: a: Is a directory\n{FRAMES}CalledProcessError: 'cat' returned non-zero exit status 1.",
            "cat: a: Is a directory",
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
        (">       raise Exit(code)\nE       click.exceptions.Exit: 0", "click.exceptions.Exit: 0"),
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


@pytest.mark.parametrize(
    ("name", "allowed_misses"), [("dev", 0), ("second", 1), ("third", 1), ("fourth", 2), ("unseen", 6)]
)
def test_the_labelled_failures_are_explained(name: str, allowed_misses: int) -> None:
    missed = [case for case in judge(DATA / f"{name}.jsonl") if not case.is_right]
    assert len(missed) <= allowed_misses, missed


def stderr_log(folder: Path, lines_by_time: dict[float, str]) -> LogPaths:
    paths = LogPaths(str(folder / "0.0"))
    content = b""
    marks = b""
    for time, line in lines_by_time.items():
        marks += MARK.pack(time, 1, 0, len(content))
        content += f"{line}\n".encode()
    Path(paths.head(1)).write_bytes(content)
    Path(paths.marks).write_bytes(marks)
    return paths


@pytest.mark.parametrize(
    ("later", "seconds", "is_the_cause"),
    [
        ("sort: cannot read: b", 1, False),
        ("sort: cannot read: b", 600, True),
        ("rm: cannot remove 'b': No such file or directory", 600, False),
        ("make: *** [Makefile:2: a] Error 1", 600, False),
    ],
)
def test_an_error_long_before_another_was_survived(
    tmp_path: Path, later: str, seconds: int, is_the_cause: bool
) -> None:
    earlier = "ls: cannot access 'é': No such file or directory"
    paths = stderr_log(tmp_path, {100: earlier, 100 + seconds: later})
    assert failure_line(paths, []) == (later if is_the_cause else earlier)


@pytest.mark.parametrize("line", ["boom", "Training diverged", "Expecting 3 columns", "step 4 has no input"])
def test_last_words_are_the_cause_unless_the_task_was_killed(tmp_path: Path, line: str) -> None:
    paths = stderr_log(tmp_path, {1: "starting up", 2: line})
    assert failure_line(paths, []) == line
    assert failure_line(paths, [], killed=True) is None


@pytest.mark.parametrize(
    "template",
    [
        "Error: sample {} has no reads",
        "line 1: '{}' is a directory",
        "cannot open out/{}.bam",
        "{}_R1 is empty",
    ],
)
def test_failures_that_differ_by_the_item_are_alike(template: str) -> None:
    items = ["liver", "lung", "s12", "1", "10", "left kidney", "c++", "Müller"]
    if "_" not in template:
        items += ["a", "X", "no"]
    assert len({failure_key(1, template.format(item), [item]) for item in items}) == 1


@pytest.mark.parametrize("spelling", ["raw/{}.fastq.gz", "{}.fastq.gz", "{}.fastq", "{}"])
def test_a_value_is_known_by_its_basename_and_stems(spelling: str) -> None:
    keys = {
        failure_key(1, f"no reads in {spelling.format(name)}", [f"raw/{name}.fastq.gz", "7"])
        for name in ("liver", "lung")
    }
    assert len(keys) == 1


def test_values_do_not_merge_different_failures() -> None:
    assert failure_key(1, "KeyError: 'x'", ["a"]) != failure_key(1, "KeyError: 'y'", ["b"])
    assert failure_key(1, "delivery failed", ["liver"]) == "1 delivery failed"
    assert failure_key(1, "bad input", ["", "."]) != failure_key(2, "bad input", ["", "."])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (3, "exit 3, no error printed"),
        (TIME_LIMIT_EXIT, f"exit {TIME_LIMIT_EXIT} (time limit)"),
        (137, "exit 137 (SIGKILL)"),
    ],
)
def test_a_failure_without_a_line(code: int, expected: str) -> None:
    assert failure_words(Outcome.FAILED, code, None, None) == expected


@pytest.mark.parametrize(
    ("line", "asked"),
    [
        ("EOFError: EOF when reading a line", True),
        ('Exception in thread "main" java.util.NoSuchElementException: No line found', True),
        ("-e:1:in `readline': end of file reached (EOFError)", True),
        ("-e:1:in `<main>': undefined method `chomp' for nil:NilClass (NoMethodError)", True),
        ("Fortran runtime error: End of file (stdin)", True),
        ("job.sh: line 3: /dev/tty: No such device or address", True),
        ("stty: 'standard input': Inappropriate ioctl for device", True),
        ('Error in menu("a") : menu() cannot be used non-interactively', True),
        ("fatal: could not read Username for 'https://example.org': No such device or address", True),
        ("EOFError: Ran out of input", False),
        ("gzip: stdin: unexpected end of file", False),
    ],
)
def test_a_task_that_asked_for_input_is_told_so(line: str, asked: bool) -> None:
    assert ("tasks have no stdin" in failure_words(Outcome.FAILED, 1, None, line)) == asked
