"""This module says what a task cannot be given of the shell that submitted it."""

from collections.abc import Sequence

from batch_backend.attributes import Attributes, out_of_reach
from batch_backend.engines.common.wording import join_names
from batch_backend.model.process import ProcessAttributes
from batch_backend.model.quotas import GPUS
from batch_backend.model.spec import Submission
from batch_backend.runner.protocol import DEVICES


def as_attributes(process: ProcessAttributes) -> Attributes:
    return Attributes(
        limits=process.limits,
        niceness=process.niceness,
        cpus=process.cpus,
        ignored_signals=process.ignored_signals,
    )


def notes(submission: Submission, gpus: Sequence[str]) -> list[str]:
    """Return a note for each way in which the tasks would not start as in the submitter's shell."""
    found = []
    if submission.process and (missed := out_of_reach(as_attributes(submission.process))):
        found.append(
            f"Its tasks get {join_names(missed)}, from the shell that started the daemon; only root could "
            "undo that. When nothing runs, `batch-tui daemon stop` lets this shell start the next one."
        )
    visible = submission.environment.get(DEVICES)
    if visible is not None and submission.spec.needs.get(GPUS) and set(gpus) - set(visible.split(",")):
        found.append(
            f"Its tasks may get any of the GPUs {','.join(gpus)}, whatever your {DEVICES} says. "
            "The setting `gpus` chooses the cards."
        )
    return found
