"""These tests check outputs and stages on the real clusters, beyond the contract of every engine."""

import pytest

from batch_backend.model.params import Axis
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action
from tests.engines.rig import INTERRUPT
from tests.sandbox import until


@pytest.fixture
def on(on_cluster):
    return on_cluster


def sweep(on, line, values, **spec):
    """Submit a task for each value of `v`, and return the id."""
    spec = on.submission(line).spec.model_copy(
        update={"params": [Axis(names=["v"], count=len(values))], "task_count": len(values), **spec}
    )
    return on.client.submit(Submission(spec=spec, environment=on.environment, param_values={"v": values})).id


def test_what_a_lost_attempt_wrote_is_set_aside_and_never_passes_for_done(on):
    line = f"echo $BATCH_TASK_RETRY_ATTEMPT > out; {on.gate()}"
    job = on.run(line, creates=["out"])
    until(lambda: on.lines("out"))
    on.tool(*INTERRUPT[on.engine], job)
    until(lambda: on.lines("out") == ["1"])
    assert on.lines("out.incomplete") == ["0"]
    on.open()
    on.ends(job)
    assert [attempt.outcome for attempt in on.task(job).attempts] == ["LOST", "SUCCEEDED"]
    assert sorted(path.name for path in on.folder.glob("*out*")) == ["out", "out.incomplete"]


def test_a_skipped_task_is_retried_through_the_task_that_it_follows(on):
    first = sweep(on, "[ {v} = good ]", ["good", "bad"])
    on.ends(first, "FAILED")
    second = on.run("true", "second", after_each=first)
    on.become(second, "SUCCEEDED", "SKIPPED")
    on.says(second, f"its task of job {first} did not succeed", task=1)
    assert f"retry job {first}" in on.client.act(Action.RETRY, second)[0].message
    assert f"so will {second} second" in on.client.act(Action.RETRY, first)[0].message


def test_stages_go_on_with_no_daemon(on):
    first = sweep(
        on, f"[ {{v}} = slow ] && {on.gate('last')}; {on.gate()}; [ {{v}} != bad ]", ["bad", "good", "slow"]
    )
    second = on.run("echo {v} >> second", after_each=first)
    on.client.stop_daemon()
    on.open()
    until(lambda: on.lines("second") == ["good"])
    on.open("last")
    until(lambda: on.lines("second") == ["good", "slow"])
    on.become(second, "SKIPPED", "SUCCEEDED", "SUCCEEDED")


@pytest.mark.cluster_settings("MinJobAge=2")
def test_slurm_has_forgotten_some_of_the_earlier_tasks(on_slurm):
    on = on_slurm
    first = sweep(on, f"[ {{v}} = slow ] && {on.gate()}; [ {{v}} != bad ]", ["bad", "good", "slow"])
    until(lambda: on.tool("squeue", "-hr", "-t", "all", "-o", "%K").split() == ["2"], "Slurm to forget")
    second = on.run("echo {v} >> second", after_each=first)
    on.become(second, "SKIPPED", "SUCCEEDED", "PENDING")
    on.open()
    on.become(second, "SKIPPED", "SUCCEEDED", "SUCCEEDED")
