"""Containers really run here, through podman."""

import json

import pytest

from batch_backend.model.spec import Container, JobSpec, Runnable, Submission
from tests.sandbox import until

FOREVER = "echo up; while :; do sleep 1; done"


def submit(box, *runnables, options=(), status=0, group=None, **task):
    job = {"taskGroups": [{"taskSpec": {"runnables": runnables, **task}, **(group or {})}]}
    (box.folder / "job.json").write_text(json.dumps(job))
    return box.cli("submit", "job.json", *options, status=status)


def shell(podman, line, **container):
    return {
        "container": {
            "imageUri": podman.image,
            "entrypoint": "/bin/sh",
            "commands": ["-c", line],
            **container,
        }
    }


def output(box, ref="1"):
    return box.cli("logs", ref).stdout


def is_up(box):
    return until(
        lambda: "up" in "".join(line.text for chunk in box.client.read_log("1") for line in chunk.lines)
    )


def test_entrypoint_commands_options_and_exit_code(box, podman):
    words = {"imageUri": podman.image, "entrypoint": "/bin/echo", "commands": ["a  b", "$(c)", "--d"]}
    last = shell(podman, 'echo "$FLAG"; exit 7', options="-e 'FLAG=from options' --name mine")
    submit(
        box,
        {"container": {"imageUri": podman.image}},
        {"container": words},
        last,
        options=["--wait"],
        status=1,
    )
    assert output(box) == "the default\na  b $(c) --d\nfrom options\n"
    assert box.json("tasks", "1")[0]["exitCode"] == 7


def test_it_sees_the_jobs_variables_and_secrets_but_not_the_submitters(box, podman):
    box.environment |= {"PRIVATE": "mine", "TOKEN": "hunter2"}
    step = shell(podman, 'echo "$A|$B|$HOME|$TOKEN|$PRIVATE|$BATCH_TASK_INDEX/$BATCH_TASK_COUNT"')
    step["environment"] = {"variables": {"B": "step\nline"}}
    stated = {"variables": {"A": "job", "B": "job", "HOME": "/inside", "PATH": "/bin"}}
    submit(
        box,
        step,
        options=["--wait"],
        environment=stated | {"secretVariables": {"TOKEN": "projects/p/secrets/t"}},
    )
    assert output(box) == "job|step\nline|/inside|hunter2||0/1\n"
    assert "hunter2" not in box.cli("describe", "1", "--json").stdout


def test_volumes_are_at_their_own_path_unless_the_container_lists_some(box, podman):
    (box.folder / "bucket/in").mkdir(parents=True)
    (box.folder / "bucket/in/x").write_text("data\n")
    volumes = [
        {"gcs": {"remotePath": "b/in"}, "mountPath": "/mnt/disks/in", "mountOptions": "ro"},
        {"gcs": {"remotePath": "b/out"}, "mountPath": "/mnt/disks/out"},
    ]
    first = shell(podman, "cat /mnt/disks/in/x > /mnt/disks/out/y && ! touch /mnt/disks/in/z 2>&-")
    listed = ["/mnt/disks/out/y:/y:ro", "/etc/cloudbatch-taskgroup-hosts:/hosts"]
    second = shell(podman, "cat /y /hosts $BATCH_HOSTS_FILE; [ ! -e /mnt/disks/in ]", volumes=listed)
    options = ["--mount", "gs://b=bucket", "--wait"]
    submit(box, first, second, volumes=volumes, options=options, group={"requireHostsFile": True})
    assert output(box) == "data\nlocalhost\nlocalhost\n"
    assert (box.folder / "bucket/out/y").read_text() == "data\n"


def test_a_container_may_start_in_the_tasks_folder(box, podman):
    inside = Container(image=podman.image, arguments=["/bin/touch", "made"], in_folder=True)
    spec = JobSpec(name="job", folder=str(box.folder), runnables=[Runnable(container=inside)])
    box.reaches(box.client.submit(Submission(spec=spec, environment=box.environment)).id, "SUCCEEDED")
    assert (box.folder / "made").exists()


def test_cancel_ends_a_container_that_ignores_term(box, podman):
    submit(box, shell(podman, FOREVER))
    is_up(box)
    assert len(podman.containers()) == 1
    box.cli("cancel", "1")
    box.reaches("1", "CANCELLED")
    assert not podman.containers()


def test_a_step_that_runs_out_of_time_is_gone_before_the_next(box, podman):
    count = {"script": {"text": "podman ps -aq | wc -l"}, "alwaysRun": True}
    submit(box, shell(podman, FOREVER) | {"timeout": "2s"}, count, options=["--wait"], status=1)
    assert output(box).split()[-1] == "0"
    assert box.json("tasks", "1")[0]["exitCode"] == 50005


def test_the_tasks_time_limit_ends_it(box, podman):
    submit(box, shell(podman, FOREVER), maxRunDuration="2s", options=["--wait"], status=1)
    assert box.json("tasks", "1")[0]["exitCode"] == 50005
    assert not podman.containers()


def test_background_and_detached_containers_end_with_the_task(box, podman):
    steps = [shell(podman, FOREVER) | {"background": True}, shell(podman, FOREVER, options="-d")]
    submit(box, *steps, shell(podman, "echo done"), options=["--wait"])
    assert not podman.containers()


@pytest.mark.parametrize("daemon_too", [False, True])
def test_none_is_left_after_a_crash(box, podman, daemon_too):
    # A detached container has no process that the daemon could find by other means.
    submit(box, shell(podman, FOREVER, options="-d"), shell(podman, FOREVER), maxLaunches=1)
    is_up(box)
    if daemon_too:
        box.kill("daemon")
    box.kill("runner")
    box.reaches("1", "HELD")
    assert not podman.containers()


def test_a_missing_image_is_the_reason(box, podman):
    submit(
        box,
        {"container": {"imageUri": "localhost/absent", "options": "--pull=never"}},
        options=["--wait"],
        status=1,
    )
    assert "localhost/absent: image not known" in box.cli("why", "1").stdout


def test_with_no_runtime_the_submit_says_so(box):
    box.environment["PATH"] = str(box.folder)
    refused = submit(box, {"container": {"imageUri": "busybox"}}, status=2)
    assert "neither docker nor podman is on the PATH" in refused.stderr


@pytest.mark.parametrize(
    ("runtime", "flag"), [("docker", '--gpus="device=3"'), ("podman", "--device=nvidia.com/gpu=3")]
)
def test_the_flags_for_gpus_and_a_blocked_network(box, runtime, flag):
    """There is no GPU to test with, so the runtime here is a script that prints its arguments."""
    program = box.folder / runtime
    program.write_text('#!/bin/sh\n[ "$1" != run ] || printf "%s\\n" "$@"\n')
    program.chmod(0o755)
    box.settings(f'gpus = ["3"]\ncontainer_runtime = "{program}"')
    step = {"container": {"imageUri": "app", "options": "--gpus all", "blockExternalNetwork": True}}
    submit(box, step, needs={"GPUS": 1}, options=["--wait"])
    words = output(box).split("\n")
    assert {flag, "--network=none"} <= set(words)
    assert not [word for word in words if "all" in word or "CUDA" in word]
