"""This module makes checked `Submission`s out of drafts, for the commands, the dialog and Python alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from batch_backend.model.base import first_problem
from batch_backend.model.errors import BadInput
from batch_backend.model.plain import JsonObject
from batch_backend.model.process import ProcessAttributes
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.text import one_line
from batch_backend.options import drafts
from batch_backend.options.drafts import OptionValues
from batch_backend.options.table import TypedSource

if TYPE_CHECKING:
    from batch_backend.formats.sources import Source

T = TypeVar("T")


def validated(build: Callable[[], T]) -> T:
    """Return the model that `build` makes, or raise `BadInput` with the first thing wrong with it."""
    try:
        return build()
    except ValidationError as error:
        raise BadInput(one_line(first_problem(error))) from None


def _checked_spec(fields: Mapping[str, Any]) -> JobSpec:
    return validated(lambda: JobSpec(**fields))


def checked(draft: JsonObject, sources: Sequence["Source"] = ()) -> Submission:
    """Return the draft as a submission, with a task for each combination of `sources`."""
    fields: JsonObject = draft | {"spec": _checked_spec(draft["spec"])}
    submission = validated(lambda: Submission(**fields))
    if not sources:
        return submission
    from batch_backend.formats.sources import with_sources

    return with_sources(submission, sources)


def revised(spec: JobSpec, **changes: Any) -> JobSpec:
    """Return a validated copy of the spec with these fields replaced."""
    return _checked_spec(dict(spec) | changes)


def with_options(submission: Submission, values: OptionValues) -> Submission:
    """Return the submission with the options applied on top of what it already says."""
    changes = {
        "spec": _checked_spec(drafts.spec_fields(dict(submission.spec), values)),
        "hold": submission.hold or "hold" in values,
        "fit": "fit" in values,
    }
    return submission.model_copy(update=changes)


def new_submission(
    fields: Mapping[str, Any],
    values: OptionValues,
    *,
    sources: Sequence["Source"] = (),
    copy_of: str | None = None,
) -> Submission:
    """Return the submission for `drafts.new_draft`, and for `sources`, which the caller has read."""
    return checked(drafts.new_draft(fields, values) | {"copy_of": copy_of}, sources)


def run_submission(
    command: Mapping[str, Any], values: OptionValues, given_sources: Sequence["TypedSource | Source"]
) -> Submission:
    """Return what `run` submits, with its sources read. `command` is as from `drafts.command_fields`."""
    sources = []
    if given_sources or "null" in values:
        from batch_backend.options.sources import SourceReader

        runs_in = drafts.working_folder(values.get("folder"))
        reader = SourceReader(drafts.working_folder(), runs_in, null="null" in values)
        sources = reader.read_all(given_sources, has_count="tasks" in values)
    return checked(drafts.run_draft(command, values, has_sources=bool(sources)), sources)


def copy_fields(spec: JobSpec) -> dict[str, Any]:
    """Return the fields for a copy of a job. It has the same parameters, but waits for no job or time."""
    return dict(spec) | {"after": [], "after_each": None, "not_before": None}


def with_environment(submission: Submission, variables: dict[str, str] | None = None) -> Submission:
    """Return the submission with what `drafts.inherited_fields` reads from this process."""
    changes = drafts.inherited_fields(variables)
    changes["process"] = ProcessAttributes.model_validate(changes["process"])
    return submission.model_copy(update=changes)
