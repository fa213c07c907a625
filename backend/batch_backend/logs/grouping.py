"""This module tells which failures are alike, by blanking out of their lines what varies between tasks."""

import re
from collections.abc import Collection

from batch_backend.logs.lazy_pattern import lazy_pattern
from batch_backend.logs.severity import excerpt
from batch_backend.logs.traces import EXCEPTION

_FILE_TYPES = (
    "bam|bai|bcf|bed|bin|bz2|cfg|ckpt|conf|cram|csv|dat|db|fa|fasta|fastq|fq|gz|h5|hdf5|html|ini|jpe?g|json"
    "|jsonl|log|mp4|nc|npy|npz|out|parquet|pdf|pkl|png|pt|pth|rds|root|sam|tar|tgz|tiff?|tmp|toml|tsv|txt"
    "|vcf|wav|xlsx|xml|xz|ya?ml|zip|zst"
)
_VARYING = [
    (lazy_pattern(pattern), placeholder)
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
_IDENTITY = lazy_pattern(
    r"((?:No module named|cannot import name|has no attribute|Cannot find module|no package called|Errno) \S+"
    rf"|\b{EXCEPTION}\b|\b(?:signal|HTTP(?: Error)?|exit (?:code|status)|returned error:) \d+\b"
    r"|\b(?:E(?=\d+\])|TS|CS|ORA-)\d{4,5}\b|(?<!\S)\S+\.(?:h|hpp|pm)(?=: No| in @INC)"
    r"|\b(?:u?int|b?float|utf-?|sha)\d+\b|(?<!\S)\S+: command not found|\blib[\w+-]+\.so\b)"
)
"""This matches parts that look variable but tell one failure from another."""
_NUMBER = lazy_pattern(r"[-+]?[\d.,]+(?:e[-+]?\d+)?")
_SHORT_WORD = lazy_pattern(r"(?<![\w'\"‘`<])[A-Za-z]{1,2}(?![\w'\"’`>])")


def _spellings(values: Collection[str]) -> list[str]:
    """Return the values with their basenames and stems, the longest first. Numbers are left out."""
    spellings = set()
    for value in values:
        whole = " ".join(value.split())
        name = whole.rstrip("/").rpartition("/")[2]
        spellings |= {whole, name, name.rpartition(".")[0], name.partition(".")[0]}
    names = [text for text in spellings if text and not _NUMBER.fullmatch(text)]
    return sorted(names, key=lambda text: (-len(text), text))


def _without_values(text: str, spellings: list[str]) -> str:
    """Return the text with a number in place of each value, so that it is blanked out as numbers are."""
    for spelling in spellings:
        if spelling not in text:
            continue
        if _SHORT_WORD.fullmatch(spelling):
            text = re.sub(rf"(?<=['\"‘`]){spelling}(?=['\"’`])", "0", text)
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", "0", text)
    return text


def generalise(line: str, values: Collection[str] = ()) -> str:
    """Return the line with placeholders for what differs between tasks that failed for the same reason.

    `values` are the task's parameter values. One such as `a` cannot be told from a word of the message, so
    a task that has any values loses every unquoted word of one or two letters, as its siblings do.
    """
    spellings = _spellings(values)
    pieces = _IDENTITY.split(excerpt(line))
    for index in range(0, len(pieces), 2):  # the odd pieces are what `_IDENTITY` matched
        piece = _without_values(pieces[index], spellings)
        for pattern, placeholder in _VARYING:
            piece = pattern.sub(placeholder, piece)
        pieces[index] = _SHORT_WORD.sub("<n>", piece) if values else piece
    return "".join(pieces).strip()


def failure_key(ending: int | str | None, line: str | None, values: Collection[str] = ()) -> str:
    """Return the key that a job's tasks share if they failed alike.

    `ending` is the exit code or the engine's own cause, and `values` are the task's parameter values.
    """
    return f"{ending} {generalise(line or '', values)}"
