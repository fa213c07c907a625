"""This module recognises the lines around a failure that are not its cause.

There are three kinds. A *relay* only passes on that something else failed, as `make` does. A *weak* error is
usually the effect of another, as when clean-up finds nothing to remove. A *routine* line is no error at all.
"""

from batch_backend.logs.lazy_pattern import lazy_pattern
from batch_backend.logs.stated_level import stated_level
from batch_backend.logs.terminal import percent

_UNIT_OF_WORK = (
    r"(?:job|task|step|stage|rule|command|script|pipeline|workflow|process|worker|child|run|build|session"
    r"|target)"
)

RELAY = lazy_pattern(
    rf"""(?ix)
    # giving up
      ^\W*(?:compilation\ terminated|abort(?:ing|ed)?|execution\ halted|giving\ up|exiting|fail(?:ed|ures?)?
        |(?:conversion|tests?|rake)\ (?:failed|failure|aborted))\W*(?:\(core\ dumped\)|\(\w+=\d.*\))?$
    | \d\ aborted\b | aborted\ due\ to | errors\ occurred | not\ recoverable
    | something\ went\ wrong\W*(?:\w+\W*)?$ | giving\ up\ after
    # pointing at another message
    | previous\ errors? | \b(?:see|look|check)\b[^:]{{0,40}}\b(?:above|logs?|output)\b | complete\ log\b
    # passing on an exit code
    | (?:\b(?:exit(?:ed)?|return(?:ed)?|ended|finished|failed)[ ,]\ ?(?:with\ )?(?:an?\ )?(?:non-?zero\ )?
        (?:exit\ |error\ )?(?:code|status|value)|\bexit_?(?:code|status)|\breturncode|\brc)
      [:=\ ]\ ?[-(]?\d++(?!\)?:\ \w)
    | non-?zero\ (?:exit|status|return)(?!.*\d:\ \w) | ^rsync\ error: | ChildFailedError
    | ^Command\ failed:.*\ returned\ \d+$
    | exited-with-error | did\ not\ run\ successfully | ^\W*Encountered\ error\ while
    # naming what failed, with no reason
    | (?:\b{_UNIT_OF_WORK}\b(?:\ \S+){{0,2}}|\w\.(?:py|sh|pl|rb|js|R)\b)\ (?:has\ )?(?:failed|failure|aborted)
      (?:\W*$|\ (?:at|on|in|after)\ |\ with\ (?:\d+\ )?errors?\W*$)
    | \b(?:error\ in|failed)\ {_UNIT_OF_WORK}\ (?!.*:\ (?!jobid)\w) | ^\W*error\ (?:on|at)\ line\ \d+\W*$
    # build tools
    | \*\*\*\ (?:\[.*\]\ Error\ \d|Waiting\ for) | not\ remade\ because | recipe\ for\ target
    | ^ninja:\ build\ stopped | ^CMake\ \w+\ step\ failed | ld\ returned\ \d | linker\ command\ failed
    | compilation\ (?:aborted|failed|errors) | could\ not\ read\ \d+\ project
    # totals
    | ^(?:\w+:\ )?\W*\d+\ (?:compile\ )?(?:errors?|failed|failing)\b(?!\ to) | error\ summary:
    | (?:has|/)\ \d+\ errors?$ | ^FAIL\s | ^Failed\ \d+/\d | ^(?:test\ )?result: | ^=+\ .*\ =+$ | ^!!!+\s
    | ^[✖\#]\ (?:failing|looks\ like) | ^error:\ test\ failed
    # advice and quoted source
    | ^npm\ (?:error|ERR!)(?:\ (?:code|errno|path|syscall|workspace|location|command|Lifecycle)\b|$)
    | ^\[ERROR\]\s*(?:$|->|To\ see|Re-run|For\ more|\[Help) | :\ line\ \d+:\ ` | :\d+:in\ [`'][^']*'$
    """
)
"""This matches lines that only say that something else failed."""

WEAK = lazy_pattern(
    r"""(?x)
    # clean-up and set-up that a script goes on from
      ^(?:rm|rmdir|umount|pkill):\  | \bkill:\  | ^mkdir:\ .*File\ exists
    # the reader of a pipe has gone
    | (?i:broken\ ?pipe) | EPIPE
    # trouble that was survived
    | (?i:\b(?:retrying|will\ retry|trying\ again|ignor(?:ed|ing)|skipping|continuing)\b)
    # a heading, or a failure with no reason
    | :$ | :\ Caught\ \w+\ in\  | Error\ while\ importing | ^(?:FAIL(?:ED)?|ERROR):?\ \S+(?:\ \(\S+\))?$
    | ^Failed\ example: | ^srun:\ error:\ \S+\ tasks?\ \d | ^(?:\S+\ ){1,3}(?:\S+-)?failed\W*$
    # the name of a test that failed
    | ^not\ ok\ \d | \b(?:FAILED|FAIL|ERROR)\ *(?:\[\ *\d+%\])?$ | ^\W*(?:✖|FAIL:)\ .*\([\d.]+m?s\)$
    """
)
"""This matches errors that are the cause only if no other is near."""

MISSING_FILE = lazy_pattern(r"(?:cat|cp|gzip|head|ls|mv|tail|tar|wc): .*No such file")
"""This matches a file tool that misses a file, as it does when the step that makes the file has failed."""

CLEAN_UP = lazy_pattern(
    r"\b(?:remove|unlink|rmtree|rmdir|close|clean_?up|shutdown|destroy\w*|kill|terminate)\("
)
"""This matches source code that cleans up."""

LOGGED = lazy_pattern(r"^.{0,40}\d\d:\d\d:\d\d|^\W?(?:ERROR|SEVERE)(?::\S|\]? )|^\{|\blevel=")
"""This matches a logger's record. A program often logs an error and goes on."""

ANNOUNCEMENT = lazy_pattern(r"(?i)\W*(?:error|severe|critical|fatal|exception|failed|unhandled|unexpected)\b")
"""This matches how a program begins the line that it prints above a trace."""

EPILOGUE = lazy_pattern(
    r"(?i)^(?:real|user|sys)\s+\d|\belapsed\b|^\W*(?:total time|run ?time|wall time|took)\b"
    r"|\bclean(?:ing)?[ -]?up\b"
)
"""This matches what a script prints last, whether or not it failed."""

_ROUTINE = lazy_pattern(
    r"""(?x)
      ^\W*$ | \.\.\.$ | (?i:\b(?:done|ok|finished|completed?|succeeded|successfully)\W*$)
    | Warning\b
    # rates and times
    | \d\ ?(?:[kKMG]i?)?(?:B|it|bytes)/s | \ds/it | \bETA\b | [\d-]:[\d-]{2}:[\d-]{2}\ +[\d.]+[kMG]?$
    | \d%\ --\s
    # figures with no sentence
    | ^(?!.*[a-z]{2}\ [a-z]{2}).*[ =]\d+\.\d
    # what the program is doing
    | ^(?:\[[^]]*\]\ )?(?!(?i:\w*thing|missing|expecting|refusing|string)\b)[A-Za-z][a-z]+ing[ ]
      (?!\w+ed\W*$|.*\b(?:not?|but|only|is|are|was|has|have|must|should|needs|requires)\b)
    | ^(?:\[[^]]*\]\ )?(?i:epoch|step|iter(?:ation)?|batch)\W+\d(?!.*\b(?:not?|but|is|has|nan)\b)
    | ^(?:\[[^]]*\]\ )?
      (?i:copied|created|downloaded|finished|loaded|processed|removed|saved|started|switched|wrote)[ ]
      (?!.*\b(?:not?|but|only)\b)
    """
)


def is_routine(line: str) -> bool:
    """Return whether a line that is no error is plainly no complaint either: progress, a timing, a record."""
    return bool(_ROUTINE.search(line) or stated_level(line) or percent(line) is not None)
