"""This module reads the sources of a job's parameters: `--param`, `--glob`, `--table` and their like.

Each function returns a `Source`, and `with_sources` gives a submission a task for each combination:

    sweep = with_sources(submission, [values("model", ["cnn", "mlp"]), parse_param("seed=1..5")])
"""

import csv
import glob
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from batch_backend.formats.items import notes_on_spaces, read_items
from batch_backend.formats.table import read_table
from batch_backend.model.base import first_problem
from batch_backend.model.errors import BadInput
from batch_backend.model.inputs import INCOMPLETE_SUFFIX
from batch_backend.model.limits import MAX_ITEMS_BYTES, MAX_TASKS
from batch_backend.model.params import Axis, Numbers, check_name, combinations
from batch_backend.model.placeholders import ITEM_NAME
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import plural

COMMAND_NAME = "command"
"""A line of `--commands` is the parameter of this name."""
RUN_COMMAND = Runnable(command=["bash", "-c", "{command}"])
"""This is the runnable of a job whose source is `commands`."""

_RANGE = re.compile(r"(-?[0-9]{1,17})\.\.(-?[0-9]{1,17})(?:\.\.-?([0-9]{1,17}))?")
_LIKE_A_RANGE = re.compile(r"-?[0-9.]*[0-9]\.\.+-?[0-9][0-9.]*")


class Source(NamedTuple):
    """A `Source` is one axis of a job, with its values and any notes for whoever submits it."""

    axis: Axis
    values: dict[str, list[str]]
    notes: Sequence[str] = ()
    after_each: str | None = None


def _checked_name(name: str) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise BadInput(str(error)) from None


def _checked_count(name: str, count: int) -> int:
    if not 1 <= count <= MAX_TASKS:
        raise BadInput(f"the parameter '{name}' has {count:,} values; give it 1 to {MAX_TASKS:,}")
    return count


def _read(path: str, folder: str) -> tuple[bytes, str]:
    """Return the bytes of a file, or of standard input for `-`, and what to call it in a message."""
    if path == "-":
        return sys.stdin.buffer.read(MAX_ITEMS_BYTES + 1), "stdin"
    try:
        with open(os.path.join(folder, os.path.expanduser(path)), "rb") as file:
            return file.read(MAX_ITEMS_BYTES + 1), path
    except (OSError, ValueError) as error:
        raise BadInput(one_line(f"cannot read {path}: {getattr(error, 'strerror', error)}")) from None


def values(name: str, given: Iterable[object]) -> Source:
    """Return a parameter that takes each of these values, as text."""
    name = _checked_name(name)
    if isinstance(given, range) and given:
        return _numbers(name, given, width=0)
    texts = [str(value) for value in given]
    return Source(Axis(names=[name], count=_checked_count(name, len(texts))), {name: texts})


def rows(given: Sequence[Mapping[Any, object]]) -> Source:
    """Return parameters that vary together, with a task for each row. The values become text."""
    names = list(given[0])
    for number, row in enumerate(given):
        if row.keys() != given[0].keys():
            raise BadInput(one_line(f"row {number} has the parameters {list(row)}, but row 0 has {names}"))
    columns = {_checked_name(str(name)): [str(row[name]) for row in given] for name in names}
    return Source(Axis(names=list(columns), count=_checked_count(", ".join(columns), len(given))), columns)


def _numbers(name: str, numbers: range, width: int) -> Source:
    evenly = Numbers(first=numbers.start, step=numbers.step, width=width)
    return Source(Axis(names=[name], count=_checked_count(name, len(numbers)), numbers=evenly), {})


def parse_param(text: str, folder: str = "", *, null: bool = False) -> Source:
    """Read `NAME=a,b,c`, `NAME=1..10` or `NAME=@FILE`. With `null`, NULs separate the file's values."""
    name, equals, listed = text.partition("=")
    if not equals or not listed:
        raise BadInput(
            f"'{clip(one_line(text), 80)}' gives no values; write it like seed=1,2,3 or seed=1..10"
        )
    name = _checked_name(name.strip())
    if listed.startswith("@"):
        lines = read_items(*_read(listed[1:], folder), null=null)
        return values(name, lines)._replace(notes=notes_on_spaces(lines))
    if bounds := _RANGE.fullmatch(listed):
        return _range(name, *bounds.groups())
    try:
        cells = _split(listed)
    except csv.Error:
        raise BadInput(
            f"the values of '{name}' have a stray quote; write a value that holds a comma or a quote "
            'as in a CSV file, like "a,b" or "say ""hi"""'
        ) from None
    notes = []
    for cell in cells:
        if _LIKE_A_RANGE.fullmatch(cell) and f'"{cell}"' not in listed:
            notes.append(
                f"{name}={cell} is one value. A range stands alone, and has whole numbers: {name}=1..10."
            )
        elif cell != cell.strip():
            notes.append(f"A value of {name} begins or ends with a space, which is kept: {cell[:80]!r}.")
    return values(name, cells)._replace(notes=notes[:1])


def _split(listed: str) -> list[str]:
    """Return the comma-separated values. Only one that begins with a quote needs CSV's rules."""
    if not listed.startswith('"') and ',"' not in listed:
        return listed.split(",")
    return next(csv.reader([listed], strict=True))


def _range(name: str, first: str, last: str, step: str | None) -> Source:
    size = int(step or 1)
    if not size:
        raise BadInput(f"the range of '{name}' has a step of 0")
    direction = 1 if int(first) <= int(last) else -1
    is_padded = any(re.match(r"-?0[0-9]", bound) for bound in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    return _numbers(name, range(int(first), int(last) + direction, size * direction), width)


def parse_glob(text: str, folder: str = "", *, absolute: bool = False) -> Source:
    """Read `NAME=PATTERN` as the paths that match, sorted. A relative pattern starts from `folder`."""
    name, equals, pattern = text.partition("=")
    if not equals or not pattern:
        raise BadInput(
            f"'{clip(one_line(text), 80)}' has no name; write it like f='data/*.csv', with the quotes"
        )
    matches = sorted(glob.iglob(os.path.expanduser(pattern), root_dir=folder or None, recursive=True))
    paths = [
        path
        for path in matches
        if pattern.endswith(INCOMPLETE_SUFFIX) or not path.endswith(INCOMPLETE_SUFFIX)
    ]
    if not paths:
        raise BadInput(one_line(f"nothing matches {pattern} in {os.path.abspath(folder)}"))
    notes = []
    if left_out := len(matches) - len(paths):
        notes.append(
            f"Left out: {plural(left_out, 'match')} of {pattern} with the suffix {INCOMPLETE_SUFFIX}."
        )
    if absolute:
        paths = [os.path.abspath(os.path.join(folder, path)) for path in paths]
    # A program would take a name that begins with a dash for an option.
    paths = [f"./{path}" if path.startswith("-") else path for path in paths]
    return values(name.strip(), paths)._replace(notes=notes)


def table(path: str, folder: str = "") -> Source:
    """Read a CSV or TSV file, whose header names the parameters and whose rows give their values."""
    columns, notes = read_table(*_read(path, folder))
    count = len(next(iter(columns.values())))
    return Source(Axis(names=list(columns), count=count), columns, notes)


def each(path: str, folder: str = "", *, null: bool = False) -> Source:
    """Read the file of `--each`, which has an item on each line."""
    items = read_items(*_read(path, folder), null=null)
    return Source(
        Axis(names=[ITEM_NAME], count=len(items), is_item=True), {ITEM_NAME: items}, notes_on_spaces(items)
    )


def commands(path: str, folder: str = "", *, null: bool = False) -> Source:
    """Read a file with a shell line on each line. Comments are left out. The job runs `RUN_COMMAND`."""
    data, source = _read(path, folder)
    lines = [line for line in read_items(data, source, null=null) if not line.lstrip().startswith("#")]
    if not lines:
        raise BadInput(f"{one_line(source)} has only comments, so there would be no tasks")
    notes = []
    if any(line.endswith("\\") for line in lines):
        notes.append(f"A line of {source} ends with a backslash, but each line is a task of its own.")
    if any("\xa0" in line for line in lines):
        notes.append(f"A line of {source} holds a no-break space, at which a shell does not split words.")
    return values(COMMAND_NAME, lines)._replace(notes=notes)


def after_each(job: str) -> Source:
    """Return the place at which the daemon puts the tasks of an earlier job, with their parameters."""
    return Source(Axis(names=[], count=1, inherited=True), {}, after_each=job)


def spec_fields(sources: Sequence[Source]) -> dict[str, Any]:
    """Return the fields of a `JobSpec` that give it a task for each combination of these sources."""
    earlier_jobs = [source.after_each for source in sources if source.after_each]
    if len(earlier_jobs) > 1:
        raise BadInput("a job can follow the tasks of only one other job")
    axes = [source.axis for source in sources]
    if combinations(axes) > MAX_TASKS:
        sizes = " x ".join(f"{axis.count:,}" for axis in axes)
        raise BadInput(f"the parameters make {sizes} combinations, and the limit is {MAX_TASKS:,} tasks")
    return {
        "params": [] if _only_items(sources) else axes,
        "task_count": combinations(axes),
        "after_each": earlier_jobs[0] if earlier_jobs else None,
    }


def _only_items(sources: Sequence[Source]) -> bool:
    return len(sources) == 1 and sources[0].axis.is_item


def with_sources(submission: Submission, sources: Sequence[Source]) -> Submission:
    """Return the submission with a task for each combination of the sources. The last varies fastest."""
    columns = {name: column for source in sources for name, column in source.values.items()}
    try:
        changes = {
            "spec": JobSpec.model_validate(dict(submission.spec) | spec_fields(sources)),
            "items": columns[ITEM_NAME] if _only_items(sources) else None,
            "param_values": {} if _only_items(sources) else columns,
            "notes": [*submission.notes, *(note for source in sources for note in source.notes)],
        }
        given = {name: getattr(submission, name) for name in ("request_id", *submission.model_fields_set)}
        return Submission.model_validate(given | changes)
    except ValidationError as error:
        raise BadInput(one_line(first_problem(error))) from None
