"""Volumes, secrets, logsPath and the hosts file, for scripts."""

import json
import os
import re
import subprocess

import pytest

mounts = pytest.mark.skipif(
    subprocess.run("unshare -m true || unshare -rm true", shell=True, capture_output=True).returncode != 0,
    reason="this system allows no mount namespaces",
)


def write(box, script, group=None, job=None, **task):
    steps = [step if isinstance(step, dict) else {"script": {"text": step}} for step in script]
    body = {"taskGroups": [{"taskSpec": {"runnables": steps, **task}, **(group or {})}], **(job or {})}
    (box.folder / "job.json").write_text(json.dumps(body))


@mounts
@pytest.mark.parametrize("path", ["/mnt/batch-tui-test/share", "/batch-tui-test"])
def test_a_script_finds_a_volume_at_its_path_and_the_machine_is_unchanged(box, path):
    (box.folder / "data/sub").mkdir(parents=True)
    (box.folder / "data/sub/run.sh").write_text(
        f"echo made > {path}/out; pwd; echo here > beside; yes | head -1"
    )
    volume = {"gcs": {"remotePath": "bucket/sub/"}, "mountPath": path}
    write(box, [{"script": {"path": f"{path}/run.sh"}}], volumes=[volume])
    box.cli("submit", "job.json", "--mount", "bucket=data", "--wait")
    assert box.cli("logs", "1").stdout == f"{box.folder}\ny\n"
    assert (box.folder / "data/sub/out").read_text() == "made\n"
    assert (box.folder / "beside").exists()
    assert not os.path.exists(path)
    box.cli("resubmit", "1", "--wait")


@mounts
def test_the_settings_map_volumes_and_read_only_holds(box):
    box.settings(f'[mounts]\n"files:/export" = "{box.folder}"\nscratch = "{box.folder}"')
    volumes = [
        {"nfs": {"server": "files", "remotePath": "/export"}, "mountPath": "/mnt/t/a", "mountOptions": "ro"},
        {"deviceName": "scratch", "mountPath": "/mnt/t/b"},
    ]
    write(box, ["touch /mnt/t/b/one && test -e /mnt/t/a/one && touch /mnt/t/a/two"], volumes=volumes)
    box.cli("submit", "job.json", "--wait", status=1)
    assert "'/mnt/t/a/two': Read-only file system" in box.cli("why", "1").stdout


def test_whatever_cannot_be_mapped_is_a_named_problem(box):
    volumes = [
        {"gcs": {"remotePath": "bucket/in"}, "mountPath": "/mnt/in"},
        {"deviceName": "scratch", "mountPath": "/mnt/scratch"},
        {"gcs": {"remotePath": "other/../.."}, "mountPath": "/mnt/up"},
    ]
    environment = {"secretVariables": {"KEY": "projects/p/secrets/key/versions/1"}}
    environment["encryptedVariables"] = {"keyName": "k", "cipherText": "x"}
    write(box, ["true"], volumes=volumes, environment=environment)
    options = ["--mount", "scratch=absent", "--mount", "other=."]
    bucket, disk, up, secret, encrypted = box.json("submit", "job.json", "--dry-run", *options, status=1)[
        "problems"
    ]
    assert "gs://bucket/in at /mnt/in has no local folder; give --mount gs://bucket=DIR" in bucket
    assert f"is mapped to {box.folder}/absent, which is not a folder" in disk
    assert "leads out of" in up
    assert "export KEY before you submit, or name another variable with --secret key=VARIABLE" in secret
    assert encrypted.startswith("taskGroups[0].taskSpec.environment.encryptedVariables: only Cloud KMS")
    box.cli("submit", "job.json", status=2)
    assert box.json("jobs") == []


def test_a_secret_comes_from_a_flag_the_settings_or_its_own_variable(box):
    box.settings('[secrets]\na = "UNUSED"\n"projects/p/secrets/b" = "FOR_B"')
    box.environment |= {"FOR_A": "first", "FOR_B": "second", "C": "third"}
    named = {name: f"projects/p/secrets/{name.lower()}/versions/latest" for name in "ABC"}
    step = {"script": {"text": "echo $A $B $C"}, "environment": {"secretVariables": {"B": named.pop("B")}}}
    write(box, [step], environment={"secretVariables": named})
    box.cli("submit", "job.json", "--secret", "a=FOR_A", "--wait")
    box.cli("resubmit", "1", "--wait", env={**box.environment, "FOR_A": "changed"})
    assert box.cli("logs", "1").stdout == box.cli("logs", "2").stdout == "first second third\n"
    assert "second" not in box.cli("describe", "1", "--json").stdout.replace("seconds", "")


def test_the_hosts_file_has_a_line_for_each_node(box):
    script = "echo $BATCH_NODE_INDEX/$BATCH_NODE_COUNT $BATCH_MAIN_NODE_HOSTNAME $(cat $BATCH_HOSTS_FILE)"
    write(box, [script], group={"taskCount": 3, "taskCountPerNode": 2, "requireHostsFile": True})
    box.cli("submit", "job.json", "--wait")
    assert box.cli("logs", "1.2").stdout == "1/2 localhost localhost localhost\n"


def test_output_is_at_logs_path_by_the_time_the_job_ends(box):
    steps = ["echo one", "echo 'error: two' >&2; exit $((1 - BATCH_TASK_RETRY_ATTEMPT))"]
    write(box, steps, job={"logsPolicy": {"destination": "PATH", "logsPath": "logs/"}}, maxRetryCount=1)
    box.cli("submit", "job.json", "--wait")
    task = f"{box.json('describe', '1')['uid']}-group0-0"
    read = {
        log: (box.folder / f"logs/{log}-{task}.log").read_text() for log in ("output", "stdout", "stderr")
    }
    lines = [re.sub(r"^\[batch_task_logs\][\d/]+ [\d:]+ ", "", line) for line in read["output"].splitlines()]
    assert lines == [
        f"{level}: [task_id:task/{task}/{attempt}/0,runnable_index:{step}] {text}"
        for attempt in (0, 1)
        for step, (level, text) in enumerate([("INFO", "one"), ("ERROR", "error: two")])
    ]
    assert read["stdout"].count("one") == 2
    assert read["stdout"].count("two") == 0
    assert read["stderr"].count("two") == 2


def test_a_logs_path_that_cannot_be_written_is_said_and_loses_nothing(box):
    write(box, ["echo kept"], job={"logsPolicy": {"destination": "PATH", "logsPath": "job.json/x.log"}})
    box.cli("submit", "job.json", "--wait")
    assert box.cli("logs", "1", "--stream", "stdout").stdout == "kept\n"
    assert "could not copy the output to logsPath" in box.cli("logs", "1", "--stream", "system").stdout
