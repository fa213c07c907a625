"""These tests check parameters, outputs, --fail-on and --after-each on the real clusters."""

import pytest

from batch_backend.model.params import Axis
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action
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


def retry(on, target, **options):
    (result,) = on.client.act(Action.RETRY, target, **options)
    return result


def test_outputs_decide_what_runs_and_a_matching_line_stops_a_task(on):
    (on.folder / "there").mkdir()
    (on.folder / "there" / "out").write_text("old\n")
    line = (
        "[ {v} = forgets ] && exit; echo {v} > out; "
        f"case {{v}} in diverges) echo 'loss: NaN'; {on.gate()};; hangs) touch ../began; {on.gate()};; esac"
    )
    values = ["there", "a 'b'", "forgets", "diverges", "hangs"]
    job = sweep(on, line, values, task_folder="{v}", creates=["out"], fail_on=r"(?i)loss:\s*nan")
    until((on.folder / "began").exists)
    on.cli("cancel", f"{job}.4")
    on.become(job, "SUCCEEDED", "SUCCEEDED", "FAILED", "FAILED", "CANCELLED")
    assert on.task(job, 0).attempts == []
    on.says(job, "the files that it creates exist", task=0)
    on.says(job, "did not create forgets/out", task=2)
    on.says(job, "loss: NaN", task=3)
    left = {str(path.relative_to(on.folder)) for path in on.folder.glob("*/*")}
    assert left == {"there/out", "a 'b'/out", "diverges/out.incomplete", "hangs/out.incomplete"}
    assert retry(on, f"{job}.0", force=True).applied
    until(lambda: on.lines("there/out") == ["there"])


def test_a_failed_task_skips_only_its_follower_and_a_retry_revives_that(on):
    line = f"case {{v}} in bad) [ -e fixed ];; slow) {on.gate()};; esac"
    first = sweep(on, line, ["good", "bad", "slow"])
    second = on.run("echo {v} >> second", "second", after_each=first)
    third = on.run("echo {v} >> third", "third", after_each=second, parallelism=2)
    on.become(second, "SUCCEEDED", "SKIPPED", "PENDING")
    on.become(third, "SUCCEEDED", "SKIPPED", "PENDING")
    on.says(second, f"its task of job {first} did not succeed", task=1)
    on.says(second, f"waits for its own task of {first}", task=2)
    assert f"retry job {first}" in retry(on, second).message
    on.open("fixed")
    assert f"so will {second} second and {third} third" in retry(on, first).message
    on.become(third, "SUCCEEDED", "SUCCEEDED", "PENDING")
    on.open()
    on.ends(third)
    assert on.lines("second") == on.lines("third") == ["good", "bad", "slow"]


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
