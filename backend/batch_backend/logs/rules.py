"""This module has the rules that judge a line which states no level. The first rule that applies decides."""

import re
from typing import NamedTuple

from batch_backend.logs.lazy_pattern import lazy_pattern
from batch_backend.logs.traces import EXCEPTION
from batch_backend.model.states import Level


class Rule(NamedTuple):
    """A `Rule` gives a level to the lines in which its pattern is found."""

    name: str
    level: Level
    cues: tuple[str, ...]
    """The rule is tried only on lines whose outline holds one of these; if there are none, on all."""
    pattern: re.Pattern[str]
    example: str
    """This rule must be the one that decides this line, which a test checks."""


def _rule(name: str, level: Level, *, pattern: str, example: str, cues: str = "") -> Rule:
    """Return a rule whose cues are written with `|` between them."""
    cue_list = tuple(cues.split("|")) if cues else ()
    return Rule(name=name, level=level, cues=cue_list, pattern=lazy_pattern(pattern), example=example)


def _phrases(name: str, level: Level, phrases: str, example: str, before: str = "", after: str = "") -> Rule:
    """Return a rule that looks for any of some whole phrases, in either case.

    The phrases are written with commas between them. `before` and `after` are patterns for what is around.
    """
    cues = tuple(" ".join(phrase.split()) for phrase in phrases.split(","))
    choice = "|".join(map(re.escape, cues))
    pattern = lazy_pattern(rf"{before}\b(?i:{choice})\b{after}")
    return Rule(name=name, level=level, cues=cues, pattern=pattern, example=example)


QUOTING = (
    _rule("shell trace", Level.INFO, pattern=r"^\++ |^\+[\w./-]+:\d+> ", example="+ echo 'ERROR: no input'"),
    _rule(
        "source under a diagnostic",
        Level.INFO,
        pattern=r"^ +\d* +\| ",
        example='    4 |  puts("error: no input");',
    ),
    _rule(
        "source that raises",
        Level.INFO,
        pattern=r"^\s+(?:throw|raise) \w",
        example='  throw new Error("cannot read");',
    ),
    _rule(
        "title of a passing test",
        Level.INFO,
        pattern=r"^\s*(?:ok \d|[✓✔√] |--- (?:PASS|SKIP)|=== RUN|# Subtest|\[ +(?:OK|RUN) +\])",
        example="ok 3 - reports error: no such file",
    ),
)
"""These rules find lines that only quote other text. They overrule a stated level."""

MENTIONS = lazy_pattern(
    r"""(?ix)
    # 0 errors, failed=0, error 0.03
      \b(?:0|no|none|nothing|zero|without(?:\ any)?|ignor\w+|on|if|any)\ (?:[a-z]+\ )?
      (?:errors?|fail\w*+|warnings?)\b(?!:\ [a-z])
    | \b(?:errors?|fail\w*+)(?:\ summary)?["']?(?:\ ?[:=]\ *+|\ ++)
      (?:0(?![\w.])|none\b|null\b|nil\b|false\b|[-+]?\d*\.\d|\d+(?:e-|%))
    # error rate, standard error
    | \b(?:errors?|failures?)[ ]
      (?:rates?|bars?|counts?|handl\w+|correct\w+|budget|models?|estimat\w+|logs?|pages?|report\w*|messages?
        |threshold|tolerance|analysis|checking|files?|output|norm|profile)\b
    | \b(?:standard|std\.?|absolute|squared?|relative|mean|max|average|training|train|test|validation|val|rms
        |residual|estimated|top-\d)\ error\b(?!:\ [a-z])
    # out/failed, error.log, --fail-fast
    | (?<![\w/.=-])(?=[\w/.=-]{0,80}?(?:err|fail|fatal|abort|invalid|missing|unknown|corrupt|bad|kill))
      (?!oom-kill)(?:[\w.-]*+[/=][\w/.=-]*+|[\w-]++\.\w[\w.-]*+|--?\w[\w-]*+|\w++-\w[\w-]*+)
    """
)
"""This matches words of failure that report none: zero counts, measurements, and parts of names."""

_CLAUSE = r"(?:^|(?<=[:\]!*)] )|(?<=\d )(?<![a-z] \d )(?<!^\d )|(?<=[.;] )|(?<= - ))"
"""This matches where a clause may begin."""
_PROGRAM = r"^(?:[\w./+-]++(?:\[\d+\])?(?: [a-z]++| \d++)?: ?|\[[\w:]++\] |\S+:\d+: )"
"""This matches a program's name at the start of its message, as in `grep: `."""
_SILENT_TOOLS = re.findall(
    r"\w+",
    """basename cat chgrp chmod chown cmp comm cp cut df diff dirname du expr find grep gunzip
    gzip join ln ls mkdir mktemp mv paste readlink realpath rm rmdir scp seq sort ssh tail tee touch tr uniq
    unzip wc xargs zcat zstd""",
)

SHAPES = (
    _rule(
        "advice",
        Level.INFO,
        pattern=r"^(?:[Uu]sage: |For more information |Some errors have detailed |Try ['`])",
        example="For more information about this error, try `rustc --explain E0308`.",
    ),
    _rule(
        "commit subject",
        Level.INFO,
        pattern=r"^(?:\[\S+ |HEAD is now at )?(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,12}\]? [A-Z][a-z]+ ",
        example="d453aa9 Retry when the upload failed",
    ),
    _rule(
        "feature probe",
        Level.INFO,
        pattern=r"^-- (?:Looking for|Performing Test|Could NOT find|Check)|^checking .*\.\.\. ",
        example="-- Performing Test HAVE_AVX - Failed",
    ),
    _rule(
        "passing test",
        Level.INFO,
        pattern=r"(?:\.\.\. ?(?:ok|skipped.*|expected failure)|\S (?:PASSED|XFAIL|SKIPPED)\b.*)$",
        example="Reports that it cannot connect ... ok",
    ),
    _rule(
        "class of warning",
        Level.WARNING,
        cues="warning",
        pattern=r"\b[A-Z]\w{1,60}Warning(?::|$)|^(?:In addition: |(?:[A-Z]\w+ ){0,3})Warning\b(?! [\d=])"
        r"|\w [Ww]arning ?:(?! *\d+$)|^WARNINGS:$|^There were \d+ (?:or more )?warnings",
        example="fit.py:3: UserWarning: failed to converge",
    ),
    _rule("warning sign", Level.WARNING, cues="⚠", pattern=r"^\s*⚠", example="⚠ only 2 GB free"),
    _rule("cross", Level.ERROR, cues="✖|✗|✘|❌", pattern=r"^\s*[✖✗✘❌]", example="✖ sums (0.3ms)"),
    _rule(
        "count of warnings",
        Level.WARNING,
        cues=" warning",
        pattern=r"^[1-9]\d* warnings?(?: generated\.)?$",
        example="1 warning",
    ),
    _rule(
        "exception",
        Level.ERROR,
        cues="error|exception|throwable|interrupt|fault",
        pattern=rf"(?:^\s*|: |\] |Uncaught |\d ){EXCEPTION}(?: \[\w+\]| \(\w+\))?(?::(?! *[\d.]+$)|$|\()"
        rf"|\({EXCEPTION}\)$|^Exception in thread "
        rf"|(?i:\b(?:unhandled|uncaught) (?:\w+ )?(?:exception|error))",
        example="java.io.IOException: bad magic number",
    ),
    _rule(
        "Python's exception with only a number",  # any other name before a number is taken for a metric
        Level.ERROR,
        cues="error",
        pattern=r"^(?:Key|Index|Value|Lookup|Assertion|Runtime|OS|Type)Error: -?[\d.]+$",
        example="KeyError: 7",
    ),
    _rule(
        "Perl warning",
        Level.WARNING,
        cues=" line ",
        pattern=r"(?:^Use of uninitialized|isn't numeric|masks earlier|used only once|^Useless use|redefined"
        r"|^Odd number"
        r"|^Wide character|on (?:closed|unopened) filehandle|^Deep recursion|is experimental|is deprecated"
        r"|^Possible |better written|^(?:Missing|Redundant) argument in).* line \d+",
        example="Use of uninitialized value $n in addition (+) at sum.pl line 3.",
    ),
    _rule(
        "Perl die",
        Level.ERROR,
        cues=" line .| line ,",
        pattern=r" at \S+ line \d+(?:\.$|, (?:<|near|at ))",
        example="no shards left at sum.pl line 3.",
    ),
    _rule(
        "complaint of make",
        Level.ERROR,
        cues=": *** ",
        pattern=r": \*\*\* ",
        example="make: *** No rule to make target 'a'.  Stop.",
    ),
    _rule(
        "complaint of a shell or an interpreter",
        Level.ERROR,
        cues="sh: |sh:: |: line : |lua|awk: |sed: |curl: (",
        pattern=r"^\S*sh: \d+: |^\S*sh:(?:\w+:)?\d+: |^\S+: line \d+: |^\S*lua[\d.]*: |^[gm]?awk: |^sed: "
        r"|^curl: \(\d",
        example="job.sh: 3: shift: too far",
    ),
    _rule(
        "complaint of a tool that is otherwise silent",
        Level.ERROR,
        cues="|".join(f"\n{tool}: " for tool in _SILENT_TOOLS),
        pattern=rf"^(?:{'|'.join(_SILENT_TOOLS)}): "
        r"(?!.*(?:[Ww]arning|ignor|created dir|[Rr]emoving|[Bb]inary file))\S+ .*[a-z]{3}",
        example="mv: 'a' and 'a' are the same file",
    ),
    _rule(
        "Go compiler",
        Level.ERROR,
        cues=".go::: ",
        pattern=r"^\S+\.go:\d+:\d+: ",
        example="./a.go:3:14: x declared but not used",
    ),
    _rule(
        "error field",
        Level.ERROR,
        cues='"error":',
        pattern=r'^\{.*"error": ?(?:"[^"]|\{")',
        example='{"error": "quota used up"}',
    ),
    _rule(
        "failed test",
        Level.ERROR,
        cues="fail|error|not ok",
        pattern=r"(?<![\w=/.'\"-])(?<!\b0 )FAIL(?:ED|URE)?\b(?![\w/=-]|\.\w|:? +0\b)|^\s*not ok \d"
        r"|(?:\.\.\. ?|::\S+ )ERROR\b|^\W*Failed (?:tests?\b(?!: +0)|\d+/)",
        example="test_sum.py::test_total FAILED",
    ),
    _rule(
        "unsuccessful exit",
        Level.ERROR,
        cues="exit|return|signal",
        pattern=r"(?i)\b(?:exit(?:ed)?(?: with)?|returned(?: with)?) (?:exit |non-zero |error )*"
        r"(?:code|status|value):? -?[1-9]"
        r"|\bnon-?zero (?:exit|status|return)|\b(?:terminated|killed|died|exited) (?:by|with|on"
        r"|due to) signal",
        example="Command exited with non-zero status 2",
    ),
)
"""These rules are tried on the line as it is."""

WORDING = (
    _phrases(
        "trouble that was worked around",
        Level.WARNING,
        "falling back, continuing anyway, continuing without, using default, ignoring, ignored",
        "Could not load libcuda, falling back to the CPU",
        before=r"(?i:fail|not\b|n't|unable|invalid|unknown|garbage).*(?<!\d )",
    ),
    _phrases(
        "deprecation",
        Level.WARNING,
        "is deprecated, are deprecated, been deprecated, a deprecated, will be removed in",
        "Option -x is deprecated",
    ),
    _phrases(
        "message of the operating system",
        Level.ERROR,
        """no such, permission denied, access denied, not permitted, no space left, quota exceeded,
        is a directory, not a directory, directory not empty, read-only file system, too many open files,
        too many levels, broken pipe, connection refused, connection reset, connection timed out,
        operation timed out, is unreachable, no route to host, already in use, out of memory, resource busy,
        temporarily unavailable, invalid argument, bad file descriptor, file too large, name too long,
        list too long, service not known, stale file handle, limit exceeded, segmentation fault,
        core dumped, illegal instruction, floating point exception, double free, stack smashing,
        stack overflow, input/output error, terminate called, command not found, undefined reference,
        undefined symbol, multiple definition, unbound variable, division by zero, divide by zero,
        execution halted, no module named, checksum mismatch, bus error, deadlock detected,
        deadline exceeded, unexpected end, unexpected eof, oom-kill, inappropriate ioctl,
        operation not supported, function not implemented, cross-device link, text file busy, illegal seek,
        host is down, not connected, message too long, result out of range, short read, short write,
        wrong type, wrong number of, access violation, null pointer, is not recognized,
        authentication required""",
        "open input.csv: permission denied",
    ),
    _phrases(
        "killed or given up",
        Level.ERROR,
        "killed, terminated, aborted, aborting, abort, giving up, hangup, file exists",
        "Killed",
        before=r"(?:^(?:\w+ )?|[:,.] |compilation |(?:[Jj]ob|[Tt]ask|[Pp]rocess|was) (?:\d+ )?)",
        after=r"(?:[.!]*\s*$|:| after)",
    ),
    _phrases(
        "cut short",
        Level.ERROR,
        "timed out, crashed, aborted due to, aborting due to, aborting because, exiting due to",
        "Download of chunk 7 timed out",
        before=r"(?<!\b0 )",
        after=r"(?!:? +\d+(?:$|,))",
    ),
    _rule(
        "count of errors",
        Level.ERROR,
        cues="error|fail",
        pattern=r"(?i)(?<![\w.])[1-9]\d* (?:errors?|failures?|failing|(?:\w+ )?failed)(?:$|[,.;:)]"
        r"| (?:in|generated|found))"
        r"|\b(?:errors|failures): [1-9]|\bfailed [1-9]\d* tests?",
        example="2 errors generated.",
    ),
    _rule(
        "something failed",
        Level.ERROR,
        cues="fail",
        pattern=r"(?i)\bfail(?:ed|ure)(?: (?:to|with|in|for|on|at|after|because|due|while|during|when)\b"
        r"|: *\S|[.!,;]| \(| -)"
        rf"|\w:? fail(?:ed|ure):?\s*$|{_CLAUSE}fail(?:ed|ure) (?!\w+: \d)\w",
        example="Upload failed after 3 tries",
    ),
    _rule(
        "an error is named",
        Level.ERROR,
        cues="error|fatal|exception|failures",
        pattern=rf"(?i){_CLAUSE}(?:error|fatal)(?: [^=\s]|!)"
        rf"|\w (?:error|exception)(?:: *\S|!| [(\[]|, | -?\d+\b(?!\.\d)"
        r"| (?:in|at|on|near|while|during|when|from|occurred|was|has|code|reading|writing)\b)"
        r"|(?:: [\w ]*|\b(?:an|with|syntax|parse|internal|unknown|fatal|runtime|server|read|write|usage"
        r"|connection|network|compile|compilation) )(?:error|exception)[.:]?$"
        r"|\b(?:with|due to|because of|had|were|previous|too many) (?:errors|failures)\b"
        r"|\berrors (?:were|occurred)",
        example="Parse error near line 4",
    ),
    _phrases(
        "something could not be done",
        Level.ERROR,
        "cannot, can't, can not, could not, couldn't, unable to",
        "Could not reach the licence server",
    ),
    _phrases(
        "something is not there",
        Level.ERROR,
        "not found, does not exist, doesn't exist, not recognized, is corrupt, is corrupted,"
        " not defined, not installed, is not a valid, is invalid, is missing,"
        " are missing, not be found, is not set, must be set, must be specified",
        "Input file reads.fq does not exist",
        before=r"^(?!(?i:.*(?:creating|downloading|skipping|using|building|installing|starting|will "
        r"|\bif ))).*",
        after=r"(?!: \d)",
    ),
    _phrases(
        "a clause opens with a fault",
        Level.ERROR,
        """invalid, illegal, unknown, unrecognized, unrecognised, unexpected, unsupported, undefined, bad,
        missing, malformed, corrupt, corrupted, unterminated, unmatched, incorrect, insufficient,
        not enough, too many, too few, refusing, expecting, unhandled, unresolved, unimplemented,
        unrecoverable, unauthorized, forbidden""",
        "Unrecognized option: --fast",
        before=_CLAUSE,
        after=r" (?![\w ]{1,30}[:=] *[\d.]+ ?%?(?:$|[,(]| \()|[\d=:( ]|values|data\b)",
    ),
    _rule(
        "something was not given",
        Level.ERROR,
        cues="given|specified|provided|supplied",
        pattern=rf"{_CLAUSE}[Nn]o (?:[\w-]+ ){{1,4}}(?:given|specified|provided|supplied)[.!]?$",
        example="No input files were given",
    ),
    _rule(
        "a file is of the wrong kind",
        Level.ERROR,
        cues="not a|does not look|does not appear",
        pattern=r"\b(?:is not|does not look like|does not appear to be) an? [\w -]{0,30}(?:file|archive"
        r"|repository)\b",
        example="'a.py' is not a tar archive.",
    ),
    _rule(
        "a program says no",
        Level.ERROR,
        cues=": no |] no |: not |] not ",
        pattern=rf"(?=[a-z./\[]){_PROGRAM}(?:\S+: )*(?i:not? (?!change|work|need|new|more|further"
        r"|update|issue|problem"
        r"|_|.*(?:using|skipping|needed|assuming|default))\w)",
        example="pgrep: no matching criteria",
    ),
    _phrases(
        "a program objects",
        Level.ERROR,
        """invalid, illegal, unrecognized, unexpected, unsupported, undefined, malformed, corrupt,
        corrupted, truncated, denied, refused, rejected, mismatch, unterminated, unmatched, timed out,
        out of range, not a, not an, not in, is not, are not, does not, not supported, not allowed, not set,
        not valid, not match, already exists, must be, is required, requires an, expected, too large,
        too long, too short, no match, no matches, exhausted, no valid, premature, must specify, not exist,
        not available, not open, not readable, not writable, not implemented, overflow, wrong, while trying,
        only works, too big, too small, too many, too few, must have, must not, needs a, isn't, doesn't,
        did not, didn't, was not, were not, impossible, damaged, inconsistent, incompatible, exceeds,
        exceeded""",
        "pigz: reads.gz: input is truncated",
        before=rf"(?=[a-z./\[]){_PROGRAM}.*",
        after=r"(?!:? *\d+$)",
    ),
)
"""These rules are tried on the line once its `MENTIONS` are blanked out."""

RULES = (*QUOTING, *SHAPES, *WORDING)
