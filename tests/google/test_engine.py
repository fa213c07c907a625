"""These tests run the `google` engine against `serve`, so that what it sends is really run."""

import json
import uuid

from google.cloud.batch_v1 import Job

from batch_backend.model.spec import JobSpec, Runnable, Submission
from tests.google.rig import PARENT, job_of
from tests.sandbox import gate, until


def submit(gcp, body, *options, **cli):
    (gcp.box.folder / "My Job.json").write_text(json.dumps(body))
    return gcp.cli("submit", "My Job.json", *options, **cli)


def test_a_command_arrives_intact_and_its_log_has_our_severity(gcp):
    (gcp.box.folder / "items").write_text("a 'b'\n$(c) %\n")
    script = 'printf "%s|" "$@" "$K" $BATCH_TASK_RETRIES_LEFT; echo; echo Setting up >&2; echo "error: no"'
    options = ["--each", "items", "--env", "K=v", "--retries", 2, "--name", "Odd name", "--wait"]
    done = gcp.cli("run", *options, "--", "sh", "-c", script, "sh", "<{}>", "x\ny")
    assert done.stdout == "1\n"
    assert "Google knows it as odd-name-" in done.stderr
    lines = [json.loads(line) for line in gcp.cli("logs", "Odd name.1", "--json").stdout.splitlines()]
    assert sorted((line["stream"], line["level"], line["text"]) for line in lines) == [
        ("stderr", "info", "Setting up"),
        ("stdout", "error", "error: no"),
        ("stdout", "info", "<$(c) %>|x"),
        ("stdout", "info", "y|v|2|"),
    ]
    (sent,) = gcp.calls(f"POST v1/{PARENT}/jobs")
    assert uuid.UUID(sent.query["requestId"])
    assert sent.body["taskGroups"][0]["taskSpec"]["environment"] == {"variables": {"K": "v"}}
    assert gcp.json("describe", "1.0")["item"] == "a 'b'"
    gcp.cli("resubmit", "1", "--wait")
    assert "<a 'b'>|x\ny|v|2|" in gcp.cli("logs", "2.0").stdout


def test_a_job_file_reaches_google_whole(gcp):
    container = {"imageUri": "app", "commands": ["a"], "options": "-e 'A=b c' -e H=$HOST", "username": "me"}
    policy = {
        "machineType": "n1-standard-8",
        "provisioningModel": "SPOT",
        "accelerators": [{"type": "nvidia-tesla-t4", "count": "1"}],
        "disks": [{"deviceName": "d", "newDisk": {"type": "pd-ssd", "sizeGb": "30"}}],
    }
    body = job_of(
        {"container": container, "labels": {"a": "b"}, "timeout": "5s"},
        {"script": {"path": "/mnt/d/x.sh"}, "alwaysRun": True},
        computeResource={"cpuMilli": "500", "memoryMib": "16", "bootDiskMib": "100"},
        volumes=[
            {"deviceName": "d", "mountPath": "/mnt/d"},
            {"nfs": {"server": "s", "remotePath": "/e"}, "mountPath": "/n"},
        ],
        environment={"secretVariables": {"S": "projects/p/secrets/s/versions/1"}},
        maxRetryCount=3,
        lifecyclePolicies=[{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [50001]}}],
        group={"taskCount": "4", "parallelism": "2", "taskCountPerNode": "2", "permissiveSsh": True},
        job={"priority": "7", "logsPolicy": {"destination": "PATH", "logsPath": "/mnt/d/"}},
    )
    body["allocationPolicy"] = {"instances": [{"policy": policy, "installGpuDrivers": True}], "tags": ["t"]}
    assert "Google refused the job: INVALID_ARGUMENT: the volume d" in submit(gcp, body, status=2).stderr
    sent = gcp.calls(f"POST v1/{PARENT}/jobs")[0].body
    del sent["labels"]
    assert Job.from_json(json.dumps(sent)) == Job.from_json(json.dumps(body))


def test_what_google_cannot_do_is_refused_by_name_before_anything_is_sent(gcp):
    flags = (
        "--fail-fast --retries 11 --retry-delay 1 --max-launches 1 --checkpoint-exit 85 --on-stockout fail"
    )
    flags += " --need LICENCES=1 --gpus 1 --priority 100 --tasks 100001 --hold --fit"
    done = gcp.cli("run", *flags.split(), "--shell", "true", status=2)
    refused = {line.removeprefix("batch-tui: ").partition(":")[0] for line in done.stderr.splitlines()}
    unsupported = {"failFast", "retryDelay", "maxLaunches", "checkpointExit", "onStockout", "--hold", "--fit"}
    too_much = {"maxRetryCount", "needs LICENCES", "needs GPUS", "priority", "taskCount"}
    assert refused == unsupported | too_much
    policy = {"machineType": "c3-standard-4", "bootDisk": {"type": "pd-standard"}}
    body = job_of(
        {"container": {"imageUri": "a", "password": "x"}},
        job={"allocationPolicy": {"instances": {"policy": policy}}},
    )
    password, disk = json.loads(submit(gcp, body, "--dry-run", "--json", status=1).stdout)["problems"]
    assert "Secret Manager" in password
    assert "cannot boot from pd-standard" in disk
    (gcp.box.folder / "a.sub").write_text("executable = /bin/true\nqueue")
    (gcp.box.folder / "a.dag").write_text("JOB A a.sub")
    for name in ("a.sub", "a.dag"):
        assert "cannot run HTCondor's files" in gcp.cli("submit", name, status=2).stderr
    assert not gcp.calls("POST")
    assert "gcp cannot hold jobs" in gcp.cli("hold", "1", status=1).stderr


def test_gangs_dependencies_and_exit_rules_are_translated(gcp):
    gcp.cli("run", "--name", "first", "--gang", "--tasks", 2, "--shell", gate())
    gcp.cli("run", "--after", "first", "--retries", 3, "--unless-exit", 9, "--shell", "exit 9")
    gang, after = (call.body for call in gcp.calls("POST v1"))
    assert gang["taskGroups"][0]["taskSpec"]["runnables"][0] == {"barrier": {"name": "gang"}}
    assert list(after["dependencies"][0]["items"].values()) == ["SUCCEEDED"]
    until(lambda: gcp.client.why("2").text == "Waits for 1 first to end.")
    assert [(node.id, node.after, node.blocks) for node in gcp.client.graph("2").nodes] == [
        ("1", [], True),
        ("2", ["1"], False),
    ]
    gcp.box.open()
    assert gcp.client.wait("2").state == "FAILED"
    assert [attempt.exit_code for attempt in gcp.client.describe_task("2", 0).attempts] == [9]


def test_failures_are_grouped_and_retry_makes_a_new_job_of_them(gcp):
    python = "#!/usr/bin/env python3\nimport os\nprint('py', os.environ['BATCH_TASK_INDEX'], os.environ['V'])"
    script = """echo "I am $BATCH_TASK_INDEX of $BATCH_TASK_COUNT"; [ -e fixed ] && exit
    case $BATCH_TASK_INDEX in
        1|3) echo "error: shard $BATCH_TASK_INDEX is torn" >&2; exit 2;;
        4) exit 7;;
    esac"""
    (gcp.box.folder / "file.sh").write_text("echo file $BATCH_TASK_INDEX")
    group = {"taskEnvironments": [{"variables": {"V": letter}} for letter in "abcde"]}
    submit(gcp, job_of(python, {"script": {"path": "file.sh"}}, script, group=group), "--wait", status=1)

    def is_read():
        first = gcp.client.describe_job("1").failures[0]
        return first.line and len(first.tasks) == 2

    until(is_read, "the logs of both like failures to be read")
    torn, other = gcp.client.describe_job("1").failures
    assert torn.tasks == [1, 3]
    assert torn.exit_code == 2
    assert torn.line == "error: shard 1 is torn"
    assert other.tasks == [4]
    why = gcp.cli("why", "1").stdout
    assert why == "3 of 5 tasks failed, 2 with exit 2: error: shard 1 is torn. They have V=b and V=d.\n"

    assert "makes a new job" in gcp.client.act("retry", "1", preview=True)[0].message
    assert (
        "2 tasks will run as the new job 2 my-job-retry-"
        in gcp.cli("retry", "1", "--failure", torn.id).stdout
    )
    assert gcp.client.wait("2").counts == {"FAILED": 2}
    gcp.box.open("fixed")
    gcp.cli("retry", "2.1")
    assert gcp.client.wait("3").counts == {"SUCCEEDED": 1}
    assert gcp.cli("logs", "3").stdout == "py 3 d\nfile 3\nI am 3 of 5\n"
    assert "nothing failed" in gcp.cli("retry", "3", status=1).stderr


def test_each_attempt_has_its_own_log_and_follow_ends_with_the_task(gcp):
    line = f"echo try $BATCH_TASK_RETRY_ATTEMPT; {gate()}; echo end; exit $((1 - BATCH_TASK_RETRY_ATTEMPT))"
    gcp.cli("run", "--retries", 1, "--shell", line)
    until(lambda: [line.text for chunk in gcp.client.read_log("1") for line in chunk.lines] == ["try 0"])
    gcp.box.open()
    assert gcp.cli("logs", "1", "--follow").stdout.endswith("try 1\nend\n")
    assert gcp.cli("logs", "1", "--attempt", 0).stdout == "try 0\nend\n"
    attempts = gcp.json("describe", "1.0")["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["FAILED", "SUCCEEDED"]
    assert [attempt["exitCode"] for attempt in attempts] == [1, 0]


def test_cancel_and_delete(gcp):
    gcp.cli("run", "--tasks", 20, "--parallel", 1, "--shell", gate())
    until(lambda: gcp.client.job("1").counts.get("RUNNING"))
    assert "can only cancel a whole job" in gcp.cli("cancel", "1.0", status=1).stderr
    assert "cancel it first" in gcp.cli("delete", "1", status=1).stderr
    (result,) = gcp.client.act("cancel", "1")
    assert result.applied is True
    assert result.stopped == 1
    assert result.tasks == 19
    assert gcp.client.wait("1").state == "CANCELLED"
    assert {task.state for task in gcp.client.tasks("1")} == {"CANCELLED"}
    gcp.cli("delete", "1")
    assert gcp.json("jobs") == gcp.box.json("jobs") == []
    cancel_id = uuid.UUID(gcp.calls(":cancel")[0].body["requestId"])
    delete_id = uuid.UUID(gcp.calls("DELETE")[0].query["requestId"])
    assert cancel_id != delete_id


def test_a_job_made_elsewhere_is_listed_and_can_be_resubmitted(gcp):
    group = {"taskEnvironments": [{"variables": {"V": letter}} for letter in "ab"]}
    gcp.behind.create("theirs", job_of("echo $V >> seen", group=group))
    assert gcp.client.wait("theirs").state == "SUCCEEDED"
    assert "has no logsPolicy" in gcp.cli("logs", "theirs.1", "--stream", "system").stdout
    gcp.cli("resubmit", "theirs", "--wait")
    assert sorted((gcp.box.folder / "seen").read_text().split()) == list("aabb")

    original = gcp.client.describe_job("theirs")
    own_inputs = [{"V": "c"}, {"V": "d"}]
    copy = gcp.client.submit(Submission(spec=original.spec, copy_of=original.id, task_variables=own_inputs))
    assert gcp.client.wait(copy.id).state == "SUCCEEDED"
    assert sorted((gcp.box.folder / "seen").read_text().split()) == list("aabbcd")


def test_a_submit_whose_answer_is_lost_makes_one_job(gcp):
    def lose(asked):
        gcp.pass_on(asked)
        return 502

    def die(asked):
        gcp.pass_on(asked)
        gcp.box.kill("daemon")

    for number, fault in enumerate((lose, die), 1):
        gcp.faults.append((f"POST v1/{PARENT}/jobs", fault))
        spec = JobSpec(name=f"My {fault.__name__}", folder="/", runnables=[Runnable(shell="true")])
        job = gcp.client.submit(Submission(spec=spec))
        assert gcp.client.wait(job.id).name == spec.name
        assert len(list(gcp.client.jobs())) == len(list(gcp.box.client.jobs())) == number
