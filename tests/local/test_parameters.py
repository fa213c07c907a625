"""A task receives its parameters as they were given, wherever their placeholders stand."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batch_backend.model.params import Axis
from batch_backend.model.spec import JobSpec, Runnable, Submission
from tests.placeholder_cases import ARGUMENT_LISTS, BASH_LINES, HOSTILE, SHELL_LINES, VALUES


def with_values(box, runnables, values, **fields):
    """Return a submission with a task for each value of the parameter `v`."""
    axes = [Axis(names=["v"], count=len(values))]
    spec = JobSpec(name="job", folder=str(box.folder), runnables=runnables, params=axes, **fields)
    return Submission(spec=spec, environment=box.environment, param_values={"v": values})


def printed(box, job, task):
    """Return the exact text of the task's stdout."""
    return (box.home / f"logs/0/{job}/0/{task}.0.stdout").read_bytes().decode(errors="surrogateescape")


def test_values_reach_a_task_and_its_copy_through_every_kind_of_placeholder(box):
    runnables = [Runnable(shell=line) for line in SHELL_LINES + BASH_LINES]
    runnables += [Runnable(command=words) for words in ARGUMENT_LISTS]
    runnables += [Runnable(script=SHELL_LINES[0])]
    submission = with_values(box, runnables, HOSTILE)
    job = box.client.submit(submission).id
    copy = box.client.submit(Submission(spec=submission.spec, copy_of=job)).id
    for submitted in (job, copy):
        box.ends(submitted)
        for task, value in enumerate(HOSTILE):
            assert printed(box, submitted, task) == f"<{value}>\n" * len(runnables)
    assert not (box.folder / "ran").exists()


@settings(max_examples=6, suppress_health_check=list(HealthCheck))  # one daemon serves every example
@given(st.lists(VALUES, min_size=6, max_size=6))
def test_arbitrary_values_reach_a_task_unchanged(box, values):
    lines = SHELL_LINES + BASH_LINES
    runnables = [Runnable(shell="\n".join(lines)), *(Runnable(command=words) for words in ARGUMENT_LISTS)]
    job = box.client.submit(with_values(box, runnables, values)).id
    box.ends(job)
    for task, value in enumerate(values):
        assert printed(box, job, task) == f"<{value}>\n" * (len(lines) + len(ARGUMENT_LISTS))
    assert not (box.folder / "ran").exists()


def test_an_item_is_never_code_and_no_input_of_the_submitter_is_inherited(box):
    runnables = [
        Runnable(command=["sh", "-c", "echo {}"]),
        Runnable(shell="cat <<END\nit's name={}\nEND\necho {} $BATCH_PARAM_X$BATCH_PART_STEM_OF_X"),
    ]
    spec = JobSpec(name="job", folder=str(box.folder), runnables=runnables)
    environment = box.environment | {"BATCH_PARAM_X": "outer", "BATCH_PART_STEM_OF_X": "outer"}
    item = "x; echo INJECTED"
    submission = Submission(spec=spec, environment=environment, items=[item])
    assert box.client.dry_run(submission).commands[0].startswith("sh -c")
    job = box.client.submit(submission).id
    box.ends(job)
    assert box.output(job) == f"{item}\nit's name={item}\n{item}\n"
