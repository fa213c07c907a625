"""This module finds the one line that says why a task failed, and tells which failures are alike."""

import re
from collections.abc import Sequence

from batch_backend.logs.severity import Classifier, excerpt
from batch_backend.logs.traces import EXCEPTION, MARGIN, PYTHON_HEADER
from batch_backend.model.settings import SeverityRule
from batch_backend.model.states import Level

_TRAILER = re.compile(
    r"""(?ix)
    # giving up
      ^\W*(?:compilation\ terminated|abort(?:ing|ed)?|execution\ halted|giving\ up|exiting|fail(?:ed|ures?)?
        |(?:build|conversion|tests?|rake)\ (?:failed|failure|aborted))\W*(?:\(core\ dumped\)|\(\w+=\d.*\))?$
    | \d\ aborted\b | previous\ errors? | aborted\ due\ to | errors\ occurred
    # passing on an exit code
    | \bexit(?:ed)?\ (?:with\ )?(?:exit\ |non-zero\ )?(?:code|status):?\ \d+\W*$ | ^rsync\ error:
    # build tools
    | \*\*\*\ (?:\[.*\]\ Error\ \d|Waiting\ for) | not\ remade\ because | recipe\ for\ target
    | ^ninja:\ build\ stopped | ^CMake\ \w+\ step\ failed | ld\ returned\ \d | linker\ command\ failed
    | compilation\ (?:aborted|failed|errors)
    # totals
    | ^(?:\w+:\ )?\W*\d+\ (?:compile\ )?(?:errors?|failed|failing)\b(?!\ to) | error\ summary:
    | ^FAIL\s | ^(?:test\ )?result: | ^=+\ .*\ failed.*\ =+$ | ^[✖#]\ (?:failing|looks\ like)
    | ^error:\ test\ failed
    # advice and quoted source
    | complete\ log\ of\ this\ run | ^npm\ (?:error|ERR!)(?:\ (?:code|errno|path|syscall)\b|$)
    | ^\[ERROR\]\s*(?:$|->|To\ see|Re-run|For\ more|\[Help) | :\ line\ \d+:\ `
    """
)
"""This matches lines that only say that something above them failed."""

_PYTHON = re.compile(rf'{PYTHON_HEADER}|^\s+File "')
_PYTHON_LAST = re.compile(r"(?: +\| )?(?!Traceback )[A-Za-z_][\w.<>]*(?:: |:?$)")
_MESSAGE = re.compile(
    rf"Caused by: \S|\s+what\(\): |E +(?:assert |{EXCEPTION})|Fortran runtime error|SUMMARY: \w+Sanitizer"
)
"""This matches lines inside a block that say more than its first. The last of them is the root cause."""
_FRAME = re.compile(r'\s+(?:at |from |File "|\.\.\. \d)|\s*#\d+ |goroutine \d|[\s~^|]*$')


def _errors(lines: Sequence[str], user_rules: Sequence[SeverityRule]) -> list[list[str]]:
    """Return each error in the lines as a block: its first line, and those that continue it."""
    classifier = Classifier(user_rules)
    blocks: list[list[str]] = []
    for line in lines:
        level, continues = classifier.feed(line)
        if level is Level.ERROR:
            if not (continues and blocks):
                blocks.append([])
            margin = MARGIN.match(line) if continues else None
            blocks[-1].append(excerpt(line[margin.end() :] if margin else line).rstrip())
    return blocks


def _message(block: list[str]) -> str:
    """Return the line of an error's block that says most."""
    first, *rest = block
    raised = [line for line in rest if _PYTHON_LAST.match(line)]
    if raised and any(_PYTHON.search(line) for line in block):
        return raised[-1].lstrip(" |")
    if messages := [line for line in rest if _MESSAGE.match(line)]:
        return messages[-1].removeprefix("Caused by: ").removeprefix("E ").strip()
    if rest and first.endswith(":") and not _FRAME.match(rest[0]):
        return rest[0].strip() if "panicked at" in first else f"{first.strip()} {rest[0].strip()}"
    return first.strip()


def _is_informative(message: str) -> bool:
    if re.match(EXCEPTION, message) and not message.startswith("Error"):
        return True
    return not (_TRAILER.search(message) or _FRAME.match(f" {message}"))


def error_line(lines: Sequence[str], user_rules: Sequence[SeverityRule] = ()) -> str | None:
    """Return the line that best says why a task failed, out of the cleaned last lines of one stream.

    That is the message of the last error, passing over those that say nothing of their own.
    """
    messages = [_message(block) for block in _errors(lines, user_rules)]
    if not messages:
        return None
    informative = [message for message in messages if _is_informative(message)]
    if informative and informative[-1].startswith(
        "npm "
    ):  # npm marks each line of its advice as an error too
        return next(text for text in informative if text.startswith("npm "))
    return (informative or messages)[-1]


_FILE_TYPES = (
    "bam|bai|bcf|bed|bin|bz2|cfg|ckpt|conf|cram|csv|dat|db|fa|fasta|fastq|fq|gz|h5|hdf5|html|ini|jpe?g|json"
    "|jsonl|log|mp4|nc|npy|npz|out|parquet|pdf|pkl|png|pt|pth|rds|root|sam|tar|tgz|tiff?|tmp|toml|tsv|txt"
    "|vcf|wav|xlsx|xml|xz|ya?ml|zip|zst"
)
_VARYING = [
    (re.compile(pattern), placeholder)
    for pattern, placeholder in (
        (r"\b[a-z][a-z0-9+]{1,15}://[^\s'\"<>)]*[^\s'\"<>).,:;]", "<url>"),
        (
            r"(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
            r"(?:\b\d{4}[-/]\d\d[-/]\d\d[T ]|\b(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec) +\d\d?,? )?"
            r"(?<!\d)\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?(?!\d)|\b\d{4}-\d\d-\d\d\b",
            "<time>",
        ),
        (r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
        (
            r"(?<![\w.~/+@%=-])(?!(?i:I/O|n/a|and/or|input/output"
            r"|read/write)\b)[\w.~+@%-]*+/[\w.~/+@%=-]*[\w/]",
            "<path>",
        ),
        (rf"(?<![\w.+-])[\w.+-]+\.(?:{_FILE_TYPES})\b(?![.(]\w)", "<path>"),
        (r"(?i)\b0x[0-9a-f]+\b|\b(?=[a-f]*\d)[0-9a-f]{7,}\b", "<n>"),
        (r"(?:(?<![\w>])-)?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?", "<n>"),
        (r"\s+", " "),
    )
]
_IDENTITY = re.compile(
    r"((?:No module named|cannot import name|has no attribute|Cannot find module|no package called|Errno) \S+"
    rf"|\b{EXCEPTION}\b|\b(?:signal|HTTP(?: Error)?|exit (?:code|status)|returned error:) \d+\b"
    r"|\b(?:E(?=\d+\])|TS|CS|ORA-)\d{4,5}\b|(?<!\S)\S+\.(?:h|hpp|pm)(?=: No| in @INC)"
    r"|\b(?:u?int|b?float|utf-?|sha)\d+\b|(?<!\S)\S+: command not found|\blib[\w+-]+\.so\b)"
)
"""This matches parts that look variable but tell one failure from another."""


def generalise(line: str) -> str:
    """Return the line with placeholders for what differs between tasks that failed for the same reason."""
    pieces = _IDENTITY.split(excerpt(line))
    for index in range(0, len(pieces), 2):  # the odd pieces are what `_IDENTITY` matched
        for pattern, placeholder in _VARYING:
            pieces[index] = pattern.sub(placeholder, pieces[index])
    return "".join(pieces).strip()
