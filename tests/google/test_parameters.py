"""These tests check what the `google` engine makes of parameters."""

import os
import subprocess

from batch_backend.engines.google import translate
from batch_backend.model.params import Axis, Numbers
from batch_backend.model.spec import Container, Dependency, JobSpec, Runnable, Submission
from batch_backend.model.states import Action
from tests.placeholder_cases import HOSTILE


def sweep(runnable, values, **spec):
    axes = [Axis(names=["v"], count=len(values))]
    spec = JobSpec(name="sweep", folder="/", runnables=[runnable], params=axes, **spec)
    return Submission(spec=spec, param_values={"v": values})


def refused(submission):
    return [problem.partition(":")[0] for problem in translate.problems(submission)]


def test_each_task_has_its_values_and_its_folder_also_when_forced_to_run_again(gcp):
    values = ["a.txt", "$(b) 'c'.gz"]
    folder = f"{gcp.box.folder}/{{v.stem}}"
    job = gcp.client.submit(sweep(Runnable(shell="echo {v} >> out"), values, task_folder=folder)).id
    assert gcp.client.wait(job).state == "SUCCEEDED"
    (result,) = gcp.client.act(Action.RETRY, job, where=[f"v={values[1]}"], force=True)
    assert "1 task will run as the new job 2" in result.message
    assert gcp.client.wait("2").state == "SUCCEEDED"
    assert [task.params for task in gcp.client.tasks("2")] == [{"v": values[1]}]
    written = {path.parent.name: path.read_text() for path in gcp.box.folder.glob("*/out")}
    assert written == {"a": "a.txt\n", "$(b) 'c'": "$(b) 'c'.gz\n" * 2}


def test_a_shell_in_the_container_fills_in_its_arguments():
    values = HOSTILE[:-1]
    container = Container(image="app", entrypoint="printf", arguments=["%s", "<{v}>"])
    (group,) = translate.job_body(sweep(Runnable(container=container), values), {})["taskGroups"]
    sent = group["taskSpec"]["runnables"][0]["container"]
    for value, environment in zip(values, group["taskEnvironments"], strict=True):
        command = [sent["entrypoint"], *sent["commands"]]
        assert subprocess.check_output(command, env=environment["variables"], text=True) == f"<{value}>"


def test_what_google_cannot_honour_is_refused_by_name():
    echo = Runnable(shell="echo {v}")
    assert refused(sweep(echo, ["a"], creates=["x"], fail_on="x", after_each="1")) == [
        "creates",
        "afterEach",
        "failOn",
    ]
    assert refused(sweep(echo, [os.fsdecode(b"\xff")])) == ["params"]
    container = Runnable(container=Container(image="app", arguments=["{v}"]))
    assert refused(sweep(container, ["a"], task_folder="{v}")) == ["taskFolder", "container.commands"]
    grid = [Axis(names=["v"], count=10_000_000, numbers=Numbers(first=1))]
    huge = Submission(spec=JobSpec(name="grid", folder="/", runnables=[echo], params=grid))
    assert refused(huge) == ["params", "taskCount"]


def test_googles_own_limits_on_size_and_time_are_told_before_anything_is_sent():
    spec = JobSpec(name="each", folder="/", runnables=[Runnable(shell="true")], task_count=20_000)
    assert refused(Submission(spec=spec, items=["x" * 32] * 20_000)) == ["params"]
    long = spec.model_copy(update={"timeout": 30 * 86400, "after": [Dependency(job="1")]})
    notes = " ".join(translate.notes(long))
    assert "queued for 2 days" in notes
    assert "run for 14 days" in notes
