"""These tests check what a well-formed Google job file turns into."""

import json
from pathlib import Path
from typing import Any

import pytest

from batch_backend.formats.jobfile import read_job, read_job_file
from batch_backend.model.spec import Dependency, JobSpec, Runnable, Submission

SAMPLES = Path(__file__).parents[1] / "data" / "jobs"
STEP = {"script": {"text": "true"}}


def read(text: str) -> Submission:
    return read_job(text.encode(), "job.yaml", "/work")


def job(task: Any = (), group: Any = (), policy: Any = (), **top: Any) -> Submission:
    """Read a job of one step, with fields added to its task spec, group, instance policy and top level."""
    groups = [{"taskSpec": {"runnables": [STEP], **dict(task)}, **dict(group)}]
    allocation = {"instances": [{"policy": dict(policy)}]}
    return read(json.dumps({"taskGroups": groups, "allocationPolicy": allocation, **top}))


def test_a_whole_job() -> None:
    submission = read_job_file(SAMPLES / "render.yaml", "/work")
    assert submission.spec == JobSpec(
        name="render",
        folder="/work",
        runnables=[
            Runnable(script='#!/bin/bash\necho "frame $BATCH_TASK_INDEX"\n', name="frames", timeout=300),
            Runnable(script_path="tidy.sh", always_run=True),
        ],
        variables={"SCENE": "café", "QUALITY": "1.10"},
        task_count=4,
        parallelism=2,
        priority=5,
        needs={"CPUS": 1.5, "MEMORY_MIB": 512},
        timeout=3600,
        retries=25,
        unless_exit=[2],
        labels={"team": "video"},
        kept={
            "allocationPolicy.instances[0].policy.machineType": "e2-standard-4",
            "logsPolicy": {"destination": "CLOUD_LOGGING"},
        },
    )
    assert submission.notes == ["Kept, but of no effect here: machineType, logsPolicy."]
    assert submission.problems == []
    assert submission.task_variables is None


def test_what_is_left_out_claims_nothing() -> None:
    submission = job({"computeResource": {"cpuMilli": 0}, "maxRunDuration": "0s"}, {"parallelism": 0})
    assert submission.spec == JobSpec(name="job", folder="/work", runnables=[Runnable(script="true")])
    assert submission.notes == []


def test_the_output_of_describe() -> None:
    submission = read_job_file(SAMPLES / "described.yaml", "/work")
    assert submission.spec.name == "nightly"
    assert submission.spec.task_count == 3
    assert submission.notes == [
        "Kept, but of no effect here: location, serviceAccount, allocationPolicy.labels.",
        "Ignored, as output only: taskGroups.name, uid, status, createTime, updateTime.",
    ]


@pytest.mark.parametrize(("source", "name"), [("a/b/sweep.v2.json", "sweep.v2"), ("7.yaml", "job-7")])
def test_a_job_without_a_name_takes_the_files(source: str, name: str) -> None:
    assert read_job((SAMPLES / "train.json").read_bytes(), source, "/work").spec.name == name


@pytest.mark.parametrize(
    "text",
    [
        "task_groups: [{task_count: '2', scheduling_policy: 2, task_spec: {runnables: [script: {text: x}]}}]",
        "taskGroups: {taskCount: 2, schedulingPolicy: in_order, taskSpec: {runnables: {script: {text: x}}}}",
        """\ufeff// the "first" line\r
        {\t"taskGroups"\r
        : [{ # it's two\r
        \t"taskCount":2,/* in\r\n turn */"schedulingPolicy":"In_Order", "parallelism": null,\r
        \t"taskSpec": {"runnables": [{"script": {"text": "x",},},], "volumes": [],},}],}\r\n""",
        """---
        labels:
        taskGroups:
        - <<: {taskCount: 9, schedulingPolicy: IN_ORDER}
          taskCount: 2
          taskSpec: {runnables: [{script: {text: x}}], environment: ~}\n---\n""",
    ],
    ids=["snake case", "lone values", "loose JSON", "merges and nulls"],
)
def test_other_spellings(text: str) -> None:
    expected = JobSpec(
        name="job", folder="/work", runnables=[Runnable(script="x")], task_count=2, in_order=True
    )
    assert read(text).spec == expected


@pytest.mark.parametrize(
    "typed", ["007", "1.10", "no", "12:30", "2026-01-01", "0x1F", "1e3", "null", "~", ""]
)
def test_yaml_text_stays_as_typed(typed: str) -> None:
    spec = read(f"""
        labels: &same
          on: {typed}
        taskGroups:
        - taskSpec: {{environment: {{variables: *same}}, runnables: [script: {{text: true}}]}}
    """).spec
    assert spec.labels == spec.variables == {"on": typed}
    assert spec.runnables[0].script == "true"


@pytest.mark.parametrize("escaped", [True, False])
def test_json_strings_arrive_whole(escaped: bool) -> None:
    text = "a // b /* c */ # d\t'\"\\ \\ud83d\\ude00 \U0001f600 \x7f\x85 \u2028 \x1b é"
    data = {"taskGroups": [{"taskSpec": {"runnables": [{"script": {"text": text}}]}}], "labels": {"a": None}}
    spec = read(json.dumps(data, ensure_ascii=escaped)).spec
    assert spec.runnables[0].script == text
    assert spec.labels == {"a": ""}


def test_a_script_with_windows_line_ends() -> None:
    spec = job({"runnables": [{"script": {"text": "#!/bin/sh\r\necho\r\n"}}]}).spec
    assert spec.runnables[0].script == "#!/bin/sh\necho\n"


def test_steps_keep_their_flags_and_a_barrier_makes_a_gang() -> None:
    flagged = {**STEP, "background": True, "ignoreExitStatus": "true", "environment": {"variables": {"A": 1}}}
    spec = job({"runnables": [flagged, {"barrier": {}}]}, {"taskCount": 2}).spec
    assert spec.runnables == [
        Runnable(script="true", background=True, ignore_exit_status=True, variables={"A": "1"}),
        Runnable(barrier=""),
    ]
    assert spec.gang


def test_environments() -> None:
    submission = job(
        {"environments": {"A": "old", "B": "old"}, "environment": {"variables": {"A": "new"}}},
        {"taskEnvironments": [{"variables": {"N": "1"}}, {}]},
    )
    assert submission.spec.variables == {"A": "new", "B": "old"}
    assert submission.spec.task_count == 2
    assert submission.task_variables == [{"N": "1"}, {}]


@pytest.mark.parametrize(
    ("policies", "retried"),
    [
        ([], [1, 2, 3]),
        ([("FAIL_TASK", [1])], [2, 3]),
        ([("RETRY_TASK", [1])], [1]),
        ([("FAIL_TASK", [1]), ("RETRY_TASK", [1, 2])], [2]),
        ([("RETRY_TASK", [1]), ("FAIL_TASK", [1, 2])], [1]),
    ],
)
def test_lifecycle_policies(policies: list[tuple[str, list[int]]], retried: list[int]) -> None:
    listed = [{"action": action, "actionCondition": {"exitCodes": codes}} for action, codes in policies]
    spec = job({"maxRetryCount": 1, "lifecyclePolicies": listed}).spec
    assert [code for code in (1, 2, 3) if spec.may_retry(code)] == retried


def test_our_own_fields() -> None:
    spec = job(
        {
            "retryDelay": "1h30m",
            "maxLaunches": 1,
            "checkpointExitCode": 85,
            "needs": {"seats": 2, "x_mib": "1G"},
        },
        {"gang": True, "failFast": True},
        onStockout="FAIL",
        after=[41, {"job": "fetch", "when": "any"}],
        dependencies=[{"items": {"projects/p/locations/l/jobs/probe": "FAILED"}}],
    ).spec
    assert spec.retry_delay == 5400
    assert spec.max_launches == 1
    assert spec.checkpoint_exit == 85
    assert spec.gang is True
    assert spec.fail_fast is True
    assert spec.on_stockout == "fail"
    assert spec.needs == {"SEATS": 2, "X_MIB": 1024}
    assert spec.after == [
        Dependency(job="41"),
        Dependency(job="fetch", when="any"),
        Dependency(job="probe", when="failure"),
    ]
    assert job(after="fetch").spec.after == [Dependency(job="fetch")]


def test_a_boot_disk_shares_its_quota_with_an_ssd() -> None:
    spec = read_job_file(SAMPLES / "train.json", "/work").spec
    assert spec.needs == {"CPUS": 8, "GPUS": 1, "NVIDIA_T4_GPUS": 1, "SSD_TOTAL_GB": 3115}
    assert spec.disk_gb == 3115


@pytest.mark.parametrize(
    ("policy", "per_vm", "needs", "disk_gb"),
    [
        ({"bootDisk": {"type": "pd-ssd"}, "disks": [{"existingDisk": "d"}]}, 1, {}, 0),
        ({"bootDisk": {"type": "pd-standard", "sizeGb": "50"}}, 1, {"DISKS_TOTAL_GB": 50}, 50),
        ({"disks": [{"newDisk": {"sizeGb": 100}}]}, 4, {"DISKS_TOTAL_GB": 25}, 25),
        ({"disks": {"newDisk": {"type": "hyperdisk-ml", "sizeGb": 9}}}, 1, {}, 9),
        (
            {"disks": {"newDisk": {"type": "local-ssd", "sizeGb": 400}}},
            1,
            {"LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY": 750},
            750,
        ),
        ({"accelerators": {"type": "nvidia-a100-80gb"}}, 2, {"GPUS": 0.5, "NVIDIA_A100_80GB_GPUS": 0.5}, 0),
        ({"accelerators": {"type": "nvidia-l4", "count": 4}}, 3, {"GPUS": 2, "GPUS_PER_GPU_FAMILY": 2}, 0),
    ],
)
def test_a_task_needs_its_share_of_a_vm(policy: Any, per_vm: int, needs: Any, disk_gb: float) -> None:
    spec = job(group={"taskCountPerNode": per_vm}, policy=policy).spec
    assert spec.needs == needs
    assert spec.disk_gb == disk_gb


def test_containers_volumes_and_secrets_are_read_and_no_password_is_kept() -> None:
    container = {"image_uri": "busybox", "password": "hunter2", "commands": "ls", "options": "-e 'A=b c'"}
    submission = job(
        {
            "runnables": [{"container": container}],
            "environment": {"secret_variables": {"A": "projects/p/secrets/a/versions/1"}},
            "volumes": [
                {"gcs": {"remotePath": "bucket/in"}, "mountPath": "/mnt/in", "mountOptions": "-o ro"},
                {"nfs": {"server": "files", "remotePath": "/home"}, "mount_path": "/mnt/home"},
                {
                    "deviceName": "scratch",
                    "mountPath": "/mnt/scratch",
                    "mountOptions": "rw,errors=remount-ro",
                },
            ],
        },
        {"requireHostsFile": True},
        logsPolicy={"destination": "PATH", "logsPath": "/logs/"},
    )
    spec = submission.spec
    parsed_container = spec.runnables[0].container
    assert parsed_container.image == "busybox"
    assert parsed_container.arguments == ["ls"]
    assert parsed_container.options == ["-e", "A=b c"]
    assert [(volume.label, volume.path, volume.read_only) for volume in spec.volumes] == [
        ("gs://bucket/in", "/mnt/in", True),
        ("files:/home", "/mnt/home", False),
        ("scratch", "/mnt/scratch", False),
    ]
    assert spec.secrets["A"].name == "projects/p/secrets/a/versions/1"
    assert spec.hosts_file is True
    assert spec.logs_path == "/logs/"
    assert submission.problems == []
    assert "hunter2" not in submission.model_dump_json()


def test_a_placeholder_is_reported_with_its_line_only_where_nothing_would_expand_it() -> None:
    text = b"""taskGroups:
- taskSpec:
    runnables:
    - container:
        imageUri: gcr.io/${PROJECT}/app
        commands: [echo, $HOME]
    volumes: {mountPath: /mnt/a, gcs: {remotePath: <bucket>}}
allocationPolicy:
  serviceAccount: {email: "${ACCOUNT}"}
"""
    submission = read_job(text, "job.yaml", "/work")
    image, bucket = submission.problems
    assert image.startswith("job.yaml, line 5: ")
    assert "imageUri: '${PROJECT}' is an unfilled placeholder" in image
    assert bucket.startswith("job.yaml, line 7: ")
    assert "line 9: allocationPolicy.serviceAccount: '${ACCOUNT}' is an unfilled" in submission.notes[-1]


def test_a_word_in_capitals_is_a_placeholder_for_an_image_or_a_bucket_but_not_within_one() -> None:
    text = b"""taskGroups:
- taskSpec:
    runnables: [container: {imageUri: "IMAGE_PH:TAG_PH"}, container: {imageUri: "app:RC_1"}]
    volumes:
    - {mountPath: /mnt/a, gcs: {remotePath: BUCKET_NAME/in}}
    - {mountPath: /mnt/B_1, gcs: {remotePath: bucket/RUN_1}}
"""
    image, bucket = read_job(text, "job.yaml", "/work").problems
    assert "line 3: taskGroups[0].taskSpec.runnables[0].container.imageUri: 'IMAGE_PH' is an" in image
    assert "line 5: taskGroups[0].taskSpec.volumes[0].gcs.remotePath: 'BUCKET_NAME' is an" in bucket


def test_of_a_key_repeated_in_json_the_last_counts() -> None:
    text = b'{"priority": 1,\n"priority": 2, "taskGroups": [{"taskSpec": {"runnables": [{"barrier": {}}]}}]}'
    submission = read_job(text, "job.json", "/work")
    assert submission.spec.priority == 2
    assert submission.notes == [
        "job.json, line 2: 'priority' is given twice, first on line 1. As in gcloud, the last counts."
    ]
