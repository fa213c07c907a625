"""This module describes errors that take several lines: how each kind begins, and which lines it has."""

import re
from typing import NamedTuple

from batch_backend.logs.lazy_pattern import lazy_pattern

EXCEPTION = r"(?:[\w$]++(?:\.|::|\\)){0,12}(?=[A-Z_])[\w$]{0,60}(?:Error|Exception|Throwable|Interrupt|Fault)"
"""This matches the name of an exception class, in most languages."""

MARGIN = lazy_pattern(
    r"(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]{8,18}+(?:Z|[+-][\d:]{4,5})?\]? |\[(?:rank|default)?\d++\]: ?"
    r"|\(\w++ pid=[^)]{1,40}\) |==\d++== ?|\d{1,5}: (?=Traceback|  |\w+Error)"
    r"| {2,8}\[(?:exec|java)\] |(?:\d\d:\d\d:\d\d )?[\w.-]{1,40}[-.]\d++ ++\| ){1,2}"
)
"""This matches what a launcher may put before every line, those of a trace too."""


class Trace(NamedTuple):
    """A `Trace` is one kind of error that takes several lines, such as a Python traceback."""

    name: str
    cues: tuple[str, ...]
    opens: re.Pattern[str]
    """This is searched for in the first line."""
    body: re.Pattern[str]
    """This matches the lines that belong to it."""
    resumes: re.Pattern[str]
    """This matches the lines that belong to it after a blank line."""
    example: str
    joins: bool
    """If it comes straight after an error, it is that error's trace and not another error."""


_NEVER = "(?!)"


def _trace(
    name: str,
    *,
    body: str,
    cues: str = "",
    opens: str = _NEVER,
    resumes: str = _NEVER,
    example: str = "",
    joins: bool = False,
) -> Trace:
    """Return a trace whose cues are written with `|` between them. Without `opens`, no line begins it."""
    return Trace(
        name=name,
        cues=tuple(cues.split("|")),
        opens=lazy_pattern(opens),
        body=lazy_pattern(body),
        resumes=lazy_pattern(resumes),
        example=example,
        joins=joins,
    )


PYTHON_HEADER = r"Traceback \(most recent call last\):$"
_CHAINED = r"During handling of the above exception|The above exception was the direct cause"
_CAUSE = r"\s*(?:Caused by|caused by|Suppressed|\[cause\]|\[CIRCULAR REFERENCE):|\s*---> "
_FRAME = (
    r"\s++at (?:[^\s(]++ ?\(.*\)|.*(?::\d++|:line \d++|<anonymous>|native)\)?(?: \{)?$)"
    r"|\s++\.\.\. \d++ (?:more|common frames|lines matching)"
)
_NATIVE_FRAME = r"\s*#\d++ ++(?:0x[0-9a-f]++|\S+\(\d+\): |\{main\}|\[internal)|\s*(?:at|by) 0x[0-9A-F]++: "
_GO_FRAME = r"goroutine \d++ .*\]:$|[\w./*()\[\]-]++(?:[{,] ?.*)?(?<=\))$|created by |\t|runtime stack:"

PYTHON = _trace(
    "Python traceback",
    cues='traceback (|  file "|the above exception',
    opens=rf'{PYTHON_HEADER}|^[ |*]{{2,12}}File "[^"]++", line \d+|^(?:{_CHAINED})',
    body=r"\s|> File ",
    resumes=r"\s+[|+]|[\s>]+File ",
    example='Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\nqueue.Empty',
)
PYTHON_ENDED = _trace("after a Python traceback", body=rf'"""$|{_FRAME}', resumes=_CHAINED)
AFTER_ERROR = _trace(
    "what follows any error",
    body=r"\s*\d*+ +\|(?: |$)|\s*[~^][~^\s-]*$|\s+(?:-->|=) |(?:DETAIL|HINT|CONTEXT|LINE \d+): |\s+what\(\): "
    r"|Calls: |Execution halted|\s+thrown in |\s+from \S+:\d+",
    resumes=_CAUSE,
)
INTRODUCED = _trace(
    "what an error that ends in a colon introduces",
    body=r"\s|[}\]]$|! |Calls: |Execution halted",
    resumes=_CAUSE,
)

TRACES = (
    PYTHON,
    _trace(
        "Python thread, process or crash",
        cues="exception in|exception ignored|\nprocess |fatal python|most recent call first|remotetraceback",
        opens=r"^(?:Exception in thread [^\"].*:$|Exception ignored (?:in|on)"
        r"|Process \w*(?:Process|Worker)-[\d:]+:$"
        r"|Fatal Python error: |\S+RemoteTraceback: ?$)|\(most recent call first\):$",
        body=rf'{PYTHON_HEADER}|\s+File |"""$|Python runtime state|\s+<no Python frame>',
        resumes=r"(?:Current t|T)hread 0x|Extension modules: ",
        example="Fatal Python error: Aborted\n\nCurrent thread 0x7f (most recent call first):\n"
        '  File "a.py", line 5 in f',
    ),
    _trace(
        "JVM, Node or .NET frames",
        cues="\tat |  at |caused by:| more\n|common frames",
        opens=rf"^(?:{_FRAME}|Caused by:)",
        body=rf"{_FRAME}|{_CAUSE}|\s+at \S|\s+--- End of |\s+\w+: .*[,'\d]$|\s*\}}$",
        resumes=rf"Node\.js v\d|{_CAUSE}|{_FRAME}",
        example="\tat Main.main(Main.java:2)\nCaused by: java.io.EOFException\n\tat Main.read(Main.java:9)\n"
        "\t... 1 more",
        joins=True,
    ),
    _trace(
        "Go panic",
        cues="panic: |fatal error: |goroutine |\nsig|.go: +x",
        opens=r"^(?:panic: |fatal error: |goroutine \d+ .*\]:$|SIG[A-Z]+: |\t\S+\.go:\d+ \+0x)",
        body=rf"{_GO_FRAME}|\[signal |exit status \d|PC=|panic\(",
        resumes=_GO_FRAME,
        example="panic: bad shard\n\ngoroutine 1 [running]:\nmain.main()\n"
        "\t/job/main.go:8 +0x1d\nexit status 2",
    ),
    _trace(
        "Rust panic",
        cues="panicked at",
        opens=r"^thread '.*panicked at ",
        body=r"\s+(?:\d+: |at |left: |right: )|stack backtrace:|note: ",
        example="thread 'main' panicked at src/main.rs:2:5:\nbad shard\nnote: run with `RUST_BACKTRACE=1`",
    ),
    _trace(
        "Ruby backtrace",
        cues=":in `|:in '",
        opens=r"^\s*(?:from )?\S{1,300}:\d++:in [`'](?!.*warning: )",
        body=r"\s+from |\s+\.\.\. \d+ levels|[^\s:]++:\d++:in [`'][^']*'$|Did you mean\?",
        resumes=r"\s",
        example="a.rb:2:in `/': divided by 0 (ZeroDivisionError)\n\tfrom a.rb:2:in `<main>'",
    ),
    _trace(
        "listed frames: Lua, Julia, PHP, R, Fortran, Rust",
        cues="trace|traceback:|call stack",
        opens=r"(?i)^\s*(?:PHP |Error termination\. )?(?:(?:stack ?)?(?:back)?trace(?:back)?|call stack)"
        r"(?: for this error| \(most recent call first\))?:$",
        body=rf"\s|{_NATIVE_FRAME}|\d+: |PHP +\d+\. |in expression starting at |In .*:$",
        resumes=_CAUSE,
        example="stack traceback:\n\t[C]: in function 'error'\n\ta.lua:1: in main chunk",
        joins=True,
    ),
    _trace(
        "sanitizer or Valgrind report",
        cues="sanitizer|invalid |uninitialised|definitely lost|process terminating|mismatched free",
        opens=r"^(?:ERROR|WARNING): \w+Sanitizer|^\w+Sanitizer:DEADLYSIGNAL|^Invalid (?:read|write|free)\b"
        r"|^(?:Conditional jump|Use of|Syscall param).*uninitialised (?:value|byte)|are definitely lost in"
        r"|^Process terminating with|^Mismatched free",
        body=r"\s|(?:READ|WRITE) of size|0x[0-9a-f]+ is located|[\w -]+ by thread \w+ here:|SUMMARY: "
        r"|Shadow byte|=>0x|ABORTING|The signal is caused|Hint: |\w+Sanitizer|={20}|ERROR: \w+Sanitizer",
        resumes=r"0x[0-9a-f]+ is located|[\w -]+ by thread \w+ here:|SUMMARY: |(?:Direct|Indirect) leak"
        r"|Address 0x|\w+Sanitizer|\s+(?:Previous|Location|Thread|This frame)",
        example="==7==ERROR: AddressSanitizer: heap-use-after-free\nREAD of size 4\n"
        "    #0 0x55 in main a.c:3\n\nSUMMARY: AddressSanitizer: heap-use-after-free a.c:3 in main",
    ),
    _trace(
        "native frames",
        cues="# x|#  x|# {main}|at x|by x",
        opens=rf"^(?:{_NATIVE_FRAME})",
        body=rf"{_NATIVE_FRAME}|\s+at |\s+thrown in ",
        example="#0  0x7f3a in solve\n\tat /job/a.f90:4\n#1  0x7f3b in main",
        joins=True,
    ),
    _trace(
        "Perl or Tcl frames",
        cues=" called at |while executing|invoked from within",
        opens=r"^\t.* called at \S+ line \d|^    (?:while executing|invoked from within)$",
        body=r'\t.* called at |    (?:while executing|invoked from within|\(\w+ )|"',
        example="\tmain::load(7) called at a.pl line 2\n\teval {...} called at a.pl line 9",
        joins=True,
    ),
    _trace(
        "Fortran run-time failure",
        cues="at line |program received signal",
        opens=r"^At line \d+ of file |^Program received signal ",
        body=r"Fortran runtime error|0x[0-9a-f]+ in ",
        resumes=r"Error termination|Backtrace for this error",
        example="At line 4 of file a.f90\nFortran runtime error: End of file\n\n"
        "Error termination. Backtrace:\n#0  0x7f in f",
    ),
    _trace(
        "pytest failure",
        cues="= failures =|= errors =|\ne   |\n>   ",
        opens=r"^=+ (?:FAILURES|ERRORS) =+$|^E {3}|^> {3,}(?:assert|raise) ",
        body=r"\s|[>E] |E$|_+ |\S+:\d+: ",
        resumes=r"\s|[>E] |_+ |\S+:\d+: |\w+ = ",
        example="=== FAILURES ===\n___ test_sum ___\n\n>       assert 4 == 5\nE       assert 4 == 5\n\n"
        "t.py:4: AssertionError",
    ),
)
