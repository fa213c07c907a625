"""This module works out what a task gets of the shell that submitted it, and says what it cannot be given."""

from collections.abc import Sequence

from batch_backend.attributes import Attributes, out_of_reach
from batch_backend.engines.common.wording import join_names
from batch_backend.engines.local.machine import cards_in
from batch_backend.model.process import ProcessAttributes
from batch_backend.model.quotas import GPUS
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.units import format_number
from batch_backend.runner.protocol import DEVICES, MARKER


def as_attributes(process: ProcessAttributes) -> Attributes:
    return Attributes(
        limits=process.limits,
        niceness=process.niceness,
        cpus=process.cpus,
        ignored_signals=process.ignored_signals,
    )


def _named_gpus(submission: Submission) -> list[str] | None:
    """Return the cards in the submitter's variable. In a task, that only names the task's own grant."""
    environment = submission.environment
    return cards_in(environment[DEVICES]) if DEVICES in environment and MARKER not in environment else None


def visible_gpus(submission: Submission, gpus: Sequence[str]) -> list[str] | None:
    """Return the cards that the submitter keeps to, or None if any of the machine's `gpus` will do.

    An index cannot be compared with a UUID, so cards that are named in the other way set no bounds.
    """
    named = _named_gpus(submission)
    if named and len({name.isdigit() for name in (*named, *gpus)}) > 1 and not set(named) <= set(gpus):
        return None
    return named


def too_few_gpus(spec: JobSpec, visible: list[str] | None, gpus: Sequence[str]) -> list[str]:
    """Return a problem if the machine has enough GPUs for the job, but its submitter cannot see enough."""
    wanted = spec.needs.get(GPUS, 0) * (spec.task_count if spec.gang else 1)
    if visible is None or not (allowed := len(set(visible) & set(gpus))) < wanted <= len(gpus):
        return []
    return [
        f"the job wants {format_number(wanted)} GPU{'' if wanted == 1 else 's'} at once, but your "
        f"{DEVICES}={','.join(visible)} allows {allowed} of the GPUs {','.join(gpus)}. Unset or widen it."
    ]


def notes(submission: Submission, gpus: Sequence[str]) -> list[str]:
    """Return a note for each way in which the tasks would not start as in the submitter's shell."""
    found = []
    if submission.process and (missed := out_of_reach(as_attributes(submission.process))):
        found.append(
            f"Its tasks get {join_names(missed)}, from the shell that started the daemon; only root could "
            "undo that. When nothing runs, `batch-tui daemon stop` lets this shell start the next one."
        )
    if submission.spec.needs.get(GPUS) and _named_gpus(submission) != visible_gpus(submission, gpus):
        found.append(
            f"Its tasks may get any of the GPUs {','.join(gpus)}, as your {DEVICES} names cards in "
            "another way. Name them alike there and in the setting `gpus`."
        )
    return found
