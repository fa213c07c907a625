"""These tests are the contract that every engine meets, except for what it declares that it cannot do."""

import json
import sys

import pytest

from batch_backend.model.errors import BadInput
from batch_backend.model.logs import WindowQuery
from batch_backend.model.params import Axis, Numbers
from batch_backend.model.queries import TaskQuery
from batch_backend.model.results import GrepQuery, ResultQuery
from batch_backend.model.spec import Dependency, JobSpec, Runnable, Submission
from batch_backend.model.states import Action
from tests.sandbox import TIMEOUT, until

AWKWARD = ["a b", "it's", '"', "$(id)", "$$(Memory)", "`id`", "100%j %A", "two\nlines", "", "*", "\\", "é;#"]


def test_a_job_runs_with_its_arguments_variables_and_streams(on):
    show = (
        "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)])); "
        "print('ok', file=sys.stderr)"
    )
    name = "it's $(a) 100%j"
    value = "x 'y'\n$$(z)"
    job = on.start(
        "--name", name, "--env", f"OWN={value}", "--wait", "--", sys.executable, "-c", show, *AWKWARD
    )
    arguments, variables = json.loads(on.cli("logs", job, "--stream", "stdout").stdout)
    assert arguments == AWKWARD
    assert variables["OWN"] == value
    assert [variables[f"BATCH_TASK_{suffix}"] for suffix in ("INDEX", "COUNT", "RETRY_ATTEMPT")] == [
        "0",
        "1",
        "0",
    ]
    (line,) = map(json.loads, on.cli("logs", job, "--stream", "stderr", "--json").stdout.splitlines())
    assert line["text"] == "ok"
    assert line["level"] == "info"
    (row,) = on.json("jobs")
    assert row["id"] == job
    assert row["name"] == name
    assert row["state"] == "SUCCEEDED"
    assert row["counts"] == {"SUCCEEDED": 1}
    assert "'y'" not in on.cli("describe", job, "--json").stdout

    copy = on.cli("resubmit", name, "--wait").stdout.strip()
    arguments, variables = json.loads(on.cli("logs", copy, "--stream", "stdout").stdout)
    assert copy != job
    assert arguments == AWKWARD
    assert variables["OWN"] == value
    on.cli("delete", job)
    assert [row["id"] for row in on.json("jobs")] == [copy]


def test_an_array_is_one_job_whose_failures_are_grouped_by_cause(on):
    on.write("items", "ok 1\nbad $(2)\nbad '3'\nodd\n")
    line = (
        'echo {}; case {} in bad*) echo "ValueError: row $BATCH_TASK_INDEX" >&2; exit 3;; odd) exit 4;; esac'
    )
    job = on.start("--each", "items", "--shell", line)
    assert on.ends(job, "FAILED").counts == {"SUCCEEDED": 1, "FAILED": 3}
    assert [task["exitCode"] for task in on.json("tasks", job)] == [0, 3, 3, 4]
    until(lambda: on.client.describe_job(job).failures[0].line)
    failures = on.json("describe", job)["failures"]
    assert [(group["exitCode"], group["tasks"]) for group in failures] == [(3, [1, 2]), (4, [3])]
    assert "ValueError: row" in on.json("why", job)["text"]
    assert on.output(job, 2, streams=["stdout"]) == "bad '3'\n"
    on.cli("wait", job, status=1)


def test_each_attempt_knows_its_number_and_keeps_its_log(on):
    line = (
        "echo $BATCH_TASK_RETRY_ATTEMPT $BATCH_TASK_RETRIES_LEFT; "
        "exit $((BATCH_TASK_RETRY_ATTEMPT < 2 ? 7 : 0))"
    )
    job = on.start("--retries", 3, "--shell", line)
    given_up = on.start("--retries", 3, "--unless-exit", 7, "--shell", line)
    on.ends(job)
    task = on.task(job)
    assert [(attempt.outcome, attempt.exit_code) for attempt in task.attempts] == [
        ("FAILED", 7),
        ("FAILED", 7),
        ("SUCCEEDED", 0),
    ]
    assert task.counters.launches == 3
    assert [on.output(job, attempt=number) for number in range(3)] == ["0 3\n", "1 2\n", "2 1\n"]
    on.ends(given_up, "FAILED")
    assert len(on.task(given_up).attempts) == 1


def test_the_runnables_of_a_job_file(on):
    steps = [
        {"script": {"text": f"touch {on.folder}/up; sleep 600"}, "background": True},
        {"script": {"text": f"{on.gate('up')}; echo $A $B; exit 9"}, "ignoreExitStatus": True},
        {"script": {"text": f"#!{sys.executable}\nprint('python')\nraise SystemExit(5)"}},
        {"script": {"text": "echo never"}},
        {"script": {"text": "echo $A"}, "alwaysRun": True, "environment": {"variables": {"A": "own"}}},
    ]
    task = {"runnables": steps, "environment": {"variables": {"A": "a"}}}
    job = on.submit(
        json.dumps({"taskGroups": [{"taskSpec": task, "taskEnvironments": [{"variables": {"B": "b"}}]}]})
    )
    on.ends(job, "FAILED")
    assert on.task(job).exit_code == 5
    assert on.output(job) == "a b\npython\nown\n"


def test_a_time_limit_ends_an_attempt(on):
    job = on.start("--timeout", 1, "--retries", 1, "--shell", "echo begun; sleep 600")
    on.ends(job, "FAILED")
    assert [attempt.exit_code for attempt in on.task(job).attempts] == [50005, 50005]
    assert "time limit" in on.client.why(job).text


def test_parallelism_live_output_and_cancel(on):
    job = on.start("--tasks", 5, "--parallel", 2, "--shell", "echo ERROR: live; sleep 600")
    on.become(job, "RUNNING", "RUNNING", "PENDING", "PENDING", "PENDING")
    on.prints(job, "live", task=1)
    assert json.loads(on.cli("logs", f"{job}.1", "--json").stdout)["level"] == "error"
    on.cli("cancel", job)
    assert on.ends(job, "CANCELLED").counts == {"CANCELLED": 5}
    assert "already" in on.cli("cancel", job, status=1).stderr
    on.cli("cancel", "999999", status=2)


def test_single_tasks_are_cancelled(on):
    job = on.run(f"echo $BATCH_TASK_INDEX >> {on.folder}/ran; {on.gate()}", task_count=4, parallelism=1)
    until(lambda: on.lines("ran"))
    (result,) = on.client.act(Action.CANCEL, f"{job}.2", preview=True)
    if "only cancel a whole job" in result.message:
        pytest.skip(f"declared: {result.message}")
    on.cli("cancel", f"{job}.2", f"{job}.0")
    on.open()
    on.become(job, "CANCELLED", "SUCCEEDED", "CANCELLED", "SUCCEEDED")
    assert on.lines("ran") == ["0", "1", "3"]


def test_hold_and_release(on):
    on.needs(Action.HOLD)
    job = on.start("--hold", "--tasks", 3, "--parallel", 1, "--shell", on.gate())
    assert on.reaches(job, "HELD").reason == "HELD"
    on.cli("release", job)
    on.become(job, "RUNNING", "PENDING", "PENDING")
    on.cli("release", job, status=1)
    on.cli("hold", job)
    on.become(job, "RUNNING", "HELD", "HELD")
    on.open()
    on.become(job, "SUCCEEDED", "HELD", "HELD")
    on.reaches(job, "HELD")
    on.cli("release", job)
    on.ends(job)
    assert [task.counters.launches for task in on.client.tasks(job)] == [1, 1, 1]


def test_retry_reruns_only_what_failed(on):
    line = f"echo $BATCH_TASK_INDEX >> {on.folder}/ran; [ $BATCH_TASK_INDEX != 1 -o -e {on.folder}/fixed ]"
    job = on.run(line, task_count=3)
    on.ends(job, "FAILED")
    on.open("fixed")
    on.cli("retry", job)
    newest = on.json("jobs")[0]["id"]  # Google reruns the tasks as a new job
    on.ends(newest)
    assert sorted(on.lines("ran")) == ["0", "1", "1", "2"]
    on.cli("retry", newest, status=1)


def test_dependencies_hold_while_our_daemon_is_off(on):
    first = on.run(on.gate(), "first", task_count=2)
    jobs = {
        flag: on.start_if_able("after", flag, "first", "--shell", f"echo ran >> {on.folder}/{flag}")
        for flag in ("--after", "--after-any", "--after-failure")
    }
    assert on.says(jobs["--after"], "first").reason == "DEPENDENCY"
    assert {node.id for node in on.client.graph(first).nodes} == {first, *jobs.values()}
    if on.cluster:
        on.client.stop_daemon()
    on.open()
    until(lambda: on.lines("--after") and on.lines("--after-any"))
    on.ends(jobs["--after"])
    assert on.client.wait(jobs["--after-failure"], 45).state in ("SKIPPED", "CANCELLED", "FAILED")
    assert not on.lines("--after-failure")


def test_a_launch_limit_holds_a_task_until_it_is_released(on):
    job = on.start_if_able(
        "maxLaunches", "--max-launches", 1, "--retries", 5, "--shell", "echo x >> ran; [ -e fixed ]"
    )
    why = on.says(job, "launch limit is 1")
    assert on.states(job) == ["HELD"]
    assert on.lines("ran") == ["x"]
    on.open("fixed")
    on.follow(why.text)
    on.ends(job)
    assert on.task(job).counters.launches == len(on.lines("ran")) == 2


def test_a_checkpoint_exit_resumes_in_place(on):
    line = 'echo x >> ran; [ "$(wc -l < ran)" = 3 ] || exit 85'
    job = on.start_if_able("checkpointExit", "--checkpoint-exit", 85, "--shell", line)
    on.ends(job)
    assert on.task(job).counters.launches == 1
    assert on.task(job).counters.checkpoint_resumes == 2


def test_fail_fast_stops_the_other_tasks(on):
    line = f"[ $BATCH_TASK_INDEX = 0 ] || {{ touch go; sleep 600; }}; {on.gate()}; exit 3"
    job = on.start_if_able("failFast", "--fail-fast", "--tasks", 3, "--parallel", 2, "--shell", line)
    assert on.ends(job, "FAILED").counts == {"FAILED": 1, "CANCELLED": 2}


def test_a_gang_meets_at_its_barrier(on):
    steps = [
        {"script": {"text": f"echo >> {on.folder}/here"}},
        {"barrier": {}},
        {"script": {"text": f"wc -l < {on.folder}/here"}},
    ]
    text = json.dumps({"taskGroups": [{"taskCount": 2, "taskSpec": {"runnables": steps}}]})
    job = on.start_if_able("barrier", "-", verb="submit", input=text)
    on.ends(job)
    assert on.output(job) == on.output(job, 1) == "2\n"


def test_a_dry_run_submits_nothing_and_a_repeated_request_makes_one_job(on):
    forecast = on.json("run", "--dry-run", "--tasks", 3, "--shell", "true")
    assert forecast["verdict"] == "STARTS_NOW"
    assert forecast["taskCount"] == 3
    assert on.json("jobs") == []
    submission = on.submission(f"echo x >> {on.folder}/ran")
    job = on.client.submit(submission).id
    on.kill("daemon")
    assert on.client.submit(submission).id == job
    on.ends(job)
    assert len(on.json("jobs")) == 1
    assert on.lines("ran") == ["x"]


def test_a_copy_keeps_its_own_items_or_else_takes_those_of_the_original(on):
    def items_run_by(job):
        count = on.ends(job).task_count
        for index in range(count):
            on.prints(job, "\n", task=index, streams=["stdout"])
        return [on.output(job, index, streams=["stdout"]).strip() for index in range(count)]

    def copy(**fields):
        submission = on.submission('echo "$BATCH_TASK_ITEM"', **fields)
        return on.client.submit(submission.model_copy(update={"copy_of": original})).id

    original = on.run('echo "$BATCH_TASK_ITEM"', task_count=2, items=["a", "b"])
    assert items_run_by(copy(task_count=2, items=["c", "d"])) == ["c", "d"]
    assert items_run_by(copy(task_count=1, items=["e"])) == ["e"]
    assert items_run_by(copy(task_count=2)) == ["a", "b"]
    with pytest.raises(BadInput, match="has an input for each of its 2 tasks"):
        copy(task_count=3)


def test_a_cancel_names_the_jobs_that_it_skips(on):
    first = on.run("sleep 600", "first")
    child = on.run("true", "child", after=[Dependency(job=first)])
    grandchild = on.run("true", "grandchild", after=[Dependency(job=child)])
    on.run("true", "tidy", after=[Dependency(job=first, when="any")])
    (result,) = on.client.act(Action.CANCEL, first, preview=True)
    assert result.dependents == [f"{child} child", f"{grandchild} grandchild"]
    on.client.act(Action.CANCEL, first)
    assert on.client.wait(child, TIMEOUT).state in ("SKIPPED", "CANCELLED", "FAILED")


def test_a_retry_of_a_failure_group_keeps_to_the_tasks_that_are_named(on):
    job = on.run("exit $((BATCH_TASK_INDEX < 2 ? 3 : 4))", task_count=3)
    on.ends(job, "FAILED")
    (group,) = (failure for failure in on.client.describe_job(job).failures if failure.exit_code == 3)

    def retry(target):
        return on.client.act(Action.RETRY, target, failure=group.id, preview=True)[0]

    assert retry(f"{job}.1").tasks == 1
    assert retry(job).tasks == 2
    assert not retry(f"{job}.2").applied
    assert retry(f"{job}.2").detail == f"has nothing failed in group {group.id}"
    results = on.client.act(Action.CANCEL, job, "999999")
    assert [result.detail for result in results] == ["had already finished", "no longer there"]


def test_an_engine_says_whether_it_measures_usage(on):
    job = on.run("sleep 600")
    on.reaches(job, "RUNNING")
    if on.client.overview().engine.measures_usage:
        until(lambda: on.client.usage(job).memory_mib > 0)
    else:
        assert on.engine != "local"


def test_a_sweep_is_known_by_its_parameters_and_gives_its_results(on):
    line = (
        'echo "val_loss=9 loss=1"; printf "\\033[1mloss\\033[0m: 0.%s\\n" "$BATCH_PARAM_SEED" >&2; '
        '[ "$BATCH_PARAM_MODEL" = mlp ] || { echo "ValueError: no kernel" >&2; exit 3; }'
    )
    axes = [Axis(names=["seed"], count=3, numbers=Numbers(first=1)), Axis(names=["model"], count=2)]
    spec = JobSpec(name="sweep", folder=str(on.folder), runnables=[Runnable(shell=line)], params=axes)
    values = {"model": ["mlp", "cnn"]}
    job = on.client.submit(Submission(spec=spec, environment=on.environment, param_values=values)).id
    on.ends(job, "FAILED")

    def picked(**query):
        return [task.index for task in on.client.tasks(job, TaskQuery(**query))]

    assert on.task(job, 3).params == {"seed": "2", "model": "cnn"}
    assert picked(where=["model=cnn"]) == [1, 3, 5]
    assert picked(text="seed=3 model=c") == [5]
    assert picked(text="sed=3") == []
    with pytest.raises(BadInput, match="Did you mean 'seed'"):
        picked(where=["sed=3"])

    until(lambda: [group.count for group in on.client.describe_job(job).failures if group.line] == [3])
    detail = on.client.describe_job(job)
    assert detail.param_names == ["seed", "model"]
    assert detail.failures[0].common == {"model": "cnn"}
    (preview,) = on.client.act(Action.RETRY, job, where=["seed=2"], preview=True)
    assert preview.tasks == 1
    assert preview.examples == [{"seed": "2", "model": "cnn"}]

    query = ResultQuery(metrics=["val_loss", r"tenths=loss: 0\.(\d)"], where=["model=mlp"], sort="-tenths")
    rows = [(row.index, row.exit_code, row.metrics) for row in on.client.result_rows(job, query)]
    assert rows == [(2 * seed - 2, 0, {"val_loss": 9, "tenths": seed}) for seed in (3, 2, 1)]
    assert set(on.client.metric_names(job)) == {"loss", "val_loss"}
    assert sorted(point.value for point in on.client.metric_series(job, 2, "loss").points) == [0.2, 1]

    pages = on.client.grep(GrepQuery(pattern=r"^loss: 0\.[23]$", job=job, where=["model=cnn"], limit=1))
    matches = [match for page in pages for match in page.matches]
    assert [(match.task, match.text) for match in matches] == [(3, "loss: 0.2"), (5, "loss: 0.3")]
    window = on.client.log_window(job, 5, WindowQuery(position=matches[1].position, after=1))
    assert window.lines[0].text == "loss: 0.3"
    assert b"".join(chunk.data for chunk in on.client.read_raw(job, 0)) == b"val_loss=9 loss=1\n"

    copy = Submission(spec=spec, environment=on.environment, copy_of=job)
    assert on.task(on.client.submit(copy).id, 3).params == {"seed": "2", "model": "cnn"}
