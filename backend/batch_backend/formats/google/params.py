"""This module reads the `params` and the `table` of a job file's task group."""

from collections.abc import Iterator
from contextlib import contextmanager

from batch_backend.formats import sources
from batch_backend.formats.document import Document, Place, fold
from batch_backend.formats.google.schema import TaskGroup
from batch_backend.formats.google.values import ParamValues
from batch_backend.formats.sources import Source
from batch_backend.model.errors import BadInput
from batch_backend.model.params import check_name
from batch_backend.model.spec import Submission

_GROUP = ("taskGroups", 0)


def with_params(
    submission: Submission, group: TaskGroup, document: Document, *, reads_files: bool
) -> Submission:
    """Return the submission with a task for each combination. What comes last in the file varies fastest.

    Relative paths start from the job's folder.
    """
    if group.task_environments:
        raise document.refusal((*_GROUP, "taskEnvironments"), "does not go with params or a table; keep one")
    folder = submission.spec.folder
    found = []
    for name, given in group.params.items():
        with _placed(document, (*_GROUP, "params", name)):
            found.append(_param(check_name(name), given, folder, reads_files))
    if group.table:
        with _placed(document, (*_GROUP, "table")):
            _check_path(group.table, reads_files)
            found.insert(
                0 if _table_comes_first(document) else len(found), sources.table(group.table, folder)
            )
    with _placed(document, (*_GROUP, "params" if group.params else "table")):
        submission = sources.with_sources(submission, found)
    count = submission.spec.task_count
    if group.task_count and group.task_count != count:
        message = f"is {group.task_count:,}, but the parameters make {count:,} tasks; remove the count"
        raise document.refusal((*_GROUP, "taskCount"), message)
    return submission


@contextmanager
def _placed(document: Document, place: Place) -> Iterator[None]:
    """Give any fault inside the block this place in the file."""
    try:
        yield
    except (BadInput, ValueError) as error:
        raise document.refusal(place, str(error)) from None


def _param(name: str, given: ParamValues, folder: str, reads_files: bool) -> Source:
    if isinstance(given, list):
        return sources.values(name, given)
    if isinstance(given, dict):
        _check_path(given["glob"], reads_files)
        return sources.parse_glob(f"{name}={given['glob']}", folder)
    if given.startswith("@"):
        _check_path(given[1:], reads_files)
    return sources.parse_param(f"{name}={given}", folder)


def _check_path(path: str, reads_files: bool) -> None:
    if not reads_files:
        raise BadInput("only `batch-tui submit FILE` reads files; list the values in params")
    if path in ("-", "/dev/stdin"):
        raise BadInput("a job file cannot read standard input; name a file")


def _table_comes_first(document: Document) -> bool:
    assert isinstance(document.data, dict)
    groups = next(value for key, value in document.data.items() if fold(key) == fold(_GROUP[0]))
    keys = groups[0] if isinstance(groups, list) else groups
    return [key for key in keys if key in ("params", "table")][:1] == ["table"]
