"""This module holds the one table of the options that describe a job.

The flags of `run`, `submit` and `resubmit` and the fields of the submit dialog are all made from
`JOB_OPTIONS`, and `drafts` applies their values. To add an option, add a row.
"""

import shlex
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from batch_backend.model.quotas import BUILT_IN, CPUS, GPUS, MEMORY
from batch_backend.model.times import parse_start_time
from batch_backend.model.units import format_number, parse_amount, parse_duration
from batch_backend.options.values import (
    integer_parser,
    parse_assignment,
    parse_exit_codes,
    parse_factor,
    parse_integer,
    parse_need,
    parse_pattern,
    parse_time_limit,
)


def _split_at_commas(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _split_like_a_shell(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("a quote is not closed, or a backslash ends it") from None


class JobOption(NamedTuple):
    """A `JobOption` is a flag of `run` and, if it has a `label`, a field of the submit dialog too."""

    flag: str
    help: str
    field: str | None = None
    """The field of `JobSpec` that it sets. A list or a dict is added to; any other value is replaced."""
    parse: Callable[[str], Any] | None = None
    """Reads the text, or raises a `ValueError` that says how to write it. None makes it a switch."""
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    """The only words that it takes, if there is such a list."""
    repeatable: bool = False
    is_source: bool = False
    """Whether it gives the job its tasks. Sources combine in the order in which they were typed."""
    split: Callable[[str], list[str]] = _split_at_commas
    """Splits the dialog's text for a repeatable option into a word for each time that the flag is given."""
    completes: Literal["path", "job"] | None = None
    for_files: bool = False
    """Whether it also applies to a job file, so that `submit` and `resubmit` take it."""
    label: str = ""
    """What the submit dialog calls it."""
    placeholder: str = ""
    """What the dialog shows while the field is empty."""
    per_row: int = 3
    """How many fields like it share a row of the dialog."""
    write: Callable[[Any], str] = str
    """Turns the value of `field` back into text, to fill in the dialog for a copy of a job."""

    @property
    def name(self) -> str:
        """Return the key of its value, such as `fail_fast` for `--fail-fast`."""
        return self.flag.removeprefix("--").replace("-", "_")


class TypedSource(NamedTuple):
    """A `TypedSource` is one use of a source option: the option's name, and the text that follows it."""

    option: str
    text: str


def _write_seconds(seconds: float) -> str:
    return f"{format_number(seconds)}s"


def _write_needs(needs: dict[str, float]) -> str:
    """Write the needs that have no option of their own."""
    named = [f"{name}={format_number(amount)}" for name, amount in needs.items() if name not in BUILT_IN]
    return " ".join(named)


def _need_option(flag: str, quota: str, help_text: str, *, label: str, placeholder: str) -> JobOption:
    """Return the option for the need of one built-in quota."""
    unit = "M" if quota == MEMORY else ""
    return JobOption(
        flag,
        help_text,
        field="needs",
        parse=lambda text: {quota: parse_amount(quota, text)},
        metavar="SIZE" if quota == MEMORY else "N",
        label=label,
        placeholder=placeholder,
        write=lambda needs: format_number(needs[quota]) + unit if quota in needs else "",
    )


def _after_option(
    flag: str, when: Literal["success", "any", "failure"], ending: str, label: str = ""
) -> JobOption:
    """Return the option for one kind of dependency."""
    return JobOption(
        flag,
        f"Start only when JOB has {ending}.",
        field="after",
        parse=lambda job: [{"job": job, "when": when}],
        metavar="JOB",
        repeatable=True,
        completes="job",
        for_files=True,
        label=label,
        placeholder="no job",
        write=lambda _: "",  # a copy does not wait for what its original waited for
    )


def _file_source(flag: str, help_text: str, *, label: str, placeholder: str) -> JobOption:
    """Return the option for a source that is read from a file."""
    return JobOption(
        flag,
        f"{help_text} Give - for standard input.",
        parse=str,
        metavar="FILE",
        is_source=True,
        completes="path",
        label=label,
        placeholder=placeholder,
    )


# This is the order of --help and of the dialog. Rows with no `field` are applied by name in `drafts`.
_TABLE = [
    JobOption(
        "--param",
        "Run a task for each value: a,b,c, a range such as 1..10, 001..120 or 0..100..5, or @FILE for the "
        "lines of a file. {NAME} stands for the value.",
        parse=str,
        metavar="NAME=VALUES",
        repeatable=True,
        is_source=True,
        split=_split_like_a_shell,
        label="Params",
        placeholder="such as seed=1..5 model=cnn,mlp, for {seed} and {model}",
        per_row=1,
    ),
    JobOption(
        "--glob",
        "Run a task for each path that matches, such as f='data/**/*.csv', with the quotes.",
        parse=str,
        metavar="NAME=PATTERN",
        repeatable=True,
        is_source=True,
        split=_split_like_a_shell,
        label="Glob",
        placeholder="such as f=data/*.csv",
        per_row=2,
    ),
    JobOption(
        "--creates",
        "A file that each task writes, such as 'out/{f.stem}.txt'. A task whose files exist does not run, "
        "and what a failed attempt wrote is renamed to PATH.incomplete.",
        field="creates",
        parse=lambda pattern: [pattern],
        metavar="PATTERN",
        repeatable=True,
        split=_split_like_a_shell,
        label="Creates",
        placeholder="such as out/{f.stem}.txt",
        per_row=2,
        write=shlex.join,
    ),
    _file_source(
        "--table",
        "Run a task for each row of a CSV or TSV file, whose header names the parameters.",
        label="Table",
        placeholder="CSV or TSV",
    ),
    _file_source(
        "--each",
        "Run a task for each line of FILE. {} in the command stands for the line.",
        label="One for each",
        placeholder="line of FILE",
    ),
    _file_source(
        "--commands",
        "Run each line of FILE as a shell line, in place of COMMAND.",
        label="Commands",
        placeholder="in a FILE",
    ),
    JobOption("--null", "Lists are separated by NUL bytes, as from find -print0, and not by line ends."),
    JobOption(
        "--folder",
        "Run it in this folder. With placeholders, such as 'runs/{seed}', each task gets one of "
        "its own.  [default: the current folder]",
        parse=str,
        metavar="PATH",
        completes="path",
        label="Folder",
        placeholder="here",
        per_row=1,
    ),
    JobOption(
        "--name",
        "What to call the job.",
        field="name",
        parse=str,
        metavar="TEXT",
        for_files=True,
        label="Name",
        placeholder="automatic",
    ),
    _after_option("--after", "success", "succeeded", label="After"),
    JobOption(
        "--after-each",
        "Run a task for each task of JOB, with its parameters, as soon as that one has succeeded.",
        parse=str,
        metavar="JOB",
        is_source=True,
        completes="job",
        label="After each",
        placeholder="task of JOB",
    ),
    _after_option("--after-any", "any", "ended, in any way"),
    _after_option("--after-failure", "failure", "failed"),
    JobOption(
        "--priority",
        "Jobs with a higher number start first.  [default: 0]",
        field="priority",
        parse=parse_integer,
        metavar="N",
        for_files=True,
        label="Priority",
        placeholder="0",
    ),
    JobOption(
        "--tasks",
        "Run N tasks. Each finds its number, from 0, in BATCH_TASK_INDEX.",
        field="task_count",
        parse=integer_parser(1),
        metavar="N",
        label="Tasks",
        placeholder="1",
    ),
    JobOption(
        "--parallel",
        "Run at most N tasks at a time.",
        field="parallelism",
        parse=integer_parser(1),
        metavar="N",
        label="At a time",
        placeholder="all that fit",
    ),
    JobOption("--in-order", "Run one task at a time, lowest index first.", field="in_order"),
    JobOption("--gang", "Start all tasks together, or none.", field="gang", label="start together"),
    JobOption(
        "--fail-fast", "Cancel the other tasks when one has failed.", field="fail_fast", label="fail fast"
    ),
    _need_option("--cpus", CPUS, "CPUs for each task.  [default: 1]", label="CPUs", placeholder="1"),
    _need_option("--memory", MEMORY, "Memory for each task, such as 4G.", label="Memory", placeholder="any"),
    _need_option("--gpus", GPUS, "GPUs for each task, or a fraction of one.", label="GPUs", placeholder="0"),
    JobOption(
        "--retries",
        "Retry a failed task up to N times.",
        field="retries",
        parse=integer_parser(0),
        metavar="N",
        label="Retries",
        placeholder="0",
    ),
    JobOption(
        "--retry-delay",
        "Wait this long before a retry. The wait doubles each time, up to 8 times this.",
        field="retry_delay",
        parse=parse_duration,
        metavar="DURATION",
    ),
    JobOption(
        "--unless-exit",
        "Do not retry a task that exits with this code.",
        field="unless_exit",
        parse=parse_exit_codes,
        metavar="CODE",
        repeatable=True,
        label="Unless exit",
        placeholder="no code",
        write=lambda codes: ",".join(map(str, codes)),
    ),
    JobOption(
        "--timeout",
        "Stop an attempt after this long, such as 90s or 2h. It fails with exit code 50005.",
        field="timeout",
        parse=parse_time_limit,
        metavar="DURATION",
        label="Time limit",
        placeholder="none",
        write=_write_seconds,
    ),
    JobOption(
        "--stall-timeout",
        "Stop an attempt that has used no CPU and printed nothing for this long. It has then failed.",
        field="stall_timeout",
        parse=parse_time_limit,
        metavar="DURATION",
        label="Stall limit",
        placeholder="none",
        per_row=2,
        write=_write_seconds,
    ),
    JobOption(
        "--enforce-memory",
        "Stop an attempt whose processes together use more than --memory. It has then failed.",
        field="enforce_memory",
        label="enforce memory",
    ),
    JobOption(
        "--grow",
        "Give a retry this many times more memory or time, if that is what the task ran out of.",
        field="grow",
        parse=parse_factor,
        metavar="FACTOR",
        label="Grow",
        placeholder="such as 2",
        per_row=2,
        write=format_number,
    ),
    JobOption(
        "--max-launches",
        "Launch a task at most N times, for whatever reason; after that, hold it.",
        field="max_launches",
        parse=integer_parser(1),
        metavar="N",
    ),
    JobOption(
        "--checkpoint-exit",
        "When a task exits with this code, start it again at once. That is not a failure.",
        field="checkpoint_exit",
        parse=integer_parser(1, 255),
        metavar="CODE",
    ),
    JobOption(
        "--need",
        "Each task needs this much of a named quota, such as LICENCES=2.",
        field="needs",
        parse=parse_need,
        metavar="NAME=N",
        repeatable=True,
        label="Quotas",
        placeholder="NAME=N for each task",
        per_row=2,
        write=_write_needs,
    ),
    JobOption(
        "--fail-on",
        "Stop an attempt that prints a line with a match of this regular expression. It has then failed.",
        field="fail_on",
        parse=parse_pattern,
        metavar="REGEX",
        label="Fail on",
        placeholder="a REGEX in the output",
        per_row=2,
    ),
    JobOption(
        "--at",
        "Start no sooner than this: 22:00 (the next one), +2h, or an ISO time such as 2027-01-31T22:00.",
        field="not_before",
        parse=parse_start_time,
        metavar="TIME",
        for_files=True,
        label="Start at",
        placeholder="22:00 or +2h",
        per_row=2,
        write=lambda _: "",  # a copy starts at once
    ),
    JobOption(
        "--notify",
        "Run this shell line when the job ends, in place of the setting on_finish.",
        field="notify",
        parse=str,
        metavar="COMMAND",
        for_files=True,
        label="Notify",
        placeholder="a COMMAND for the end",
        per_row=2,
    ),
    JobOption(
        "--on-stockout",
        "What to do when the quotas allow the job, but the machine lacks the memory, disk or GPU.  "
        "[default: wait]",
        field="on_stockout",
        parse=str,
        choices=("wait", "fail"),
    ),
    JobOption(
        "--env",
        "Set an environment variable. Its value is never shown.",
        parse=parse_assignment,
        metavar="NAME=VALUE",
        repeatable=True,
    ),
    JobOption(
        "--label",
        "Put a label on the job.",
        field="labels",
        parse=parse_assignment,
        metavar="NAME=VALUE",
        repeatable=True,
    ),
    JobOption(
        "--pack",
        "On a cluster, run N tasks in each allocation, one after another.",
        field="pack",
        parse=integer_parser(1),
        metavar="N",
        label="Pack",
        placeholder="tasks to an allocation",
        per_row=2,
    ),
    JobOption(
        "--site",
        "On a cluster, set an option of sbatch or a command of the submit file, such as partition=short.",
        field="site",
        parse=parse_assignment,
        metavar="NAME=VALUE",
        repeatable=True,
        split=shlex.split,
        for_files=True,
        label="Site",
        placeholder="such as partition=short qos=low",
        per_row=2,
        write=lambda site: shlex.join(f"{name}={value}" for name, value in site.items()),
    ),
    JobOption("--hold", "Submit the job held, to start after `release`.", for_files=True, label="hold"),
    JobOption("--fit", "Shrink the job's needs to fit this machine.", for_files=True, label="shrink to fit"),
]
JOB_OPTIONS = {option.name: option for option in _TABLE}
