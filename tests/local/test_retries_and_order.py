"""These tests cover retries, checkpoints, holds, order, gangs and dependencies."""

from itertools import accumulate

from batch_backend.model.states import Action
from tests.sandbox import gate, until
from tests.scheduler.rig import Rig


def test_unless_exit_stops_the_retries(box):
    line = "exit $((BATCH_TASK_RETRY_ATTEMPT + 1))"
    done = box.cli("run", "--wait", "--retries", 9, "--unless-exit", 3, "--shell", line, status=1)
    assert "That exit code is not retried" in done.stderr
    assert [attempt.exit_code for attempt in box.task("1").attempts] == [1, 2, 3]


def test_a_retry_waits_out_its_delay(box):
    job = box.cli("run", "--retries", 2, "--retry-delay", "10m", "--", "false").stdout.strip()
    until(lambda: box.client.why(job).reason == "BACKOFF")
    assert box.client.describe_job(job).spec.retry_delay == 600
    assert box.client.why(job).text.startswith("It failed with exit 1, no error printed. Retry 1 of 2")


def test_the_delay_doubles_with_each_retry():
    rig = Rig()
    job = rig.submit(retries=2, retry_delay=10)
    for delay in (10, 20):
        rig.finish(job, code=1)
        rig.sleep(delay - 1)
        assert rig.running(job) == []
        rig.sleep(1)
        assert rig.running(job) == [0]
    rig.finish(job, code=1)
    assert rig.row(job).state == "FAILED"


def test_retry_reruns_only_what_failed_with_its_retries_renewed(box):
    job = box.run("echo $BATCH_TASK_RETRIES_LEFT; exit $BATCH_TASK_INDEX", task_count=3, retries=1)
    box.ends(job, "FAILED")
    (group,) = (group for group in box.client.describe_job(job).failures if group.exit_code == 2)
    box.cli("retry", job, "--failure", group.id)
    box.ends(job, "FAILED")
    assert [task.tries for task in box.client.tasks(job)] == [1, 2, 4]
    assert box.output(job, 2, attempt=2) == "1\n"
    assert "nothing failed" in box.cli("retry", f"{job}.0", status=1).stderr


def test_a_checkpoint_exit_resumes_in_place_and_is_no_launch(box):
    line = "echo step >> steps; [ $(wc -l < steps) = 4 ] || exit 85"
    box.cli("run", "--wait", "--checkpoint-exit", 85, "--max-launches", 1, "--shell", line)
    task = box.task("1")
    assert task.tries == 1
    assert task.counters.launches == 1
    assert task.counters.checkpoint_resumes == 3


def test_the_launch_limit_also_bounds_retries(box):
    job = box.run("echo >> ran; false", retries=5, max_launches=2)
    assert "its launch limit is 2" in box.reaches(job, "HELD").why
    box.client.act(Action.RELEASE, job)
    box.reaches(job, "HELD")
    assert (box.folder / "ran").read_text() == "\n" * 3


def test_a_hold_leaves_running_tasks_alone(box):
    job = box.run(gate(), task_count=6, parallelism=2)
    until(lambda: box.client.job(job).counts.get("RUNNING") == 2)
    assert "those that are running go on" in box.cli("hold", job).stdout
    box.open()
    assert box.reaches(job, "HELD").counts == {"SUCCEEDED": 2, "HELD": 4}
    box.cli("release", f"{job}.5")
    until(lambda: box.client.job(job).counts == {"SUCCEEDED": 3, "HELD": 3})
    box.client.act(Action.RELEASE, job)
    box.ends(job)


def test_in_order_waits_for_a_retry(box):
    line = "echo $BATCH_TASK_INDEX >> order; [ $BATCH_TASK_INDEX$BATCH_TASK_RETRY_ATTEMPT != 10 ]"
    box.ends(box.run(line, task_count=4, in_order=True, retries=1, retry_delay=0.1))
    assert (box.folder / "order").read_text().split() == ["0", "1", "1", "2", "3"]


def test_short_tasks_keep_to_their_parallelism(box):
    box.ends(box.run("echo + >> marks; echo - >> marks", task_count=300, parallelism=2))
    marks = (box.folder / "marks").read_text().split()
    assert len(marks) == 600
    assert max(accumulate(1 if mark == "+" else -1 for mark in marks)) <= 2


def test_a_higher_priority_overtakes_an_array_of_short_tasks(box):
    array = box.run("true", task_count=1_000_000)
    until(lambda: box.client.job(array).counts.get("SUCCEEDED", 0) > 100)
    box.ends(box.run("true", priority=1, needs={"CPUS": 4}))


def test_a_gang_is_stopped_and_retried_together(box):
    at_first = f"[ $BATCH_TASK_INDEX = 0 ] || sleep 600; {gate()}; exit 3"
    line = f"[ $BATCH_TASK_RETRY_ATTEMPT = 1 ] || {{ {at_first}; }}"
    job = box.run(line, task_count=3, gang=True, retries=1)
    until(lambda: box.client.job(job).counts == {"RUNNING": 3})
    box.open()
    box.ends(job)
    outcomes = [[attempt.outcome for attempt in box.task(job, task).attempts] for task in range(3)]
    assert outcomes == [["FAILED", "SUCCEEDED"]] + [["CANCELLED", "SUCCEEDED"]] * 2


def test_dependencies_skip_and_come_back_with_a_retry(box):
    box.run(f"{gate()}; [ -e fixed ]", "fetch")
    for name, option, other in [
        ("align", "--after", "fetch"),
        ("report", "--after", "align"),
        ("tidy", "--after-any", "fetch"),
        ("alarm", "--after-failure", "fetch"),
    ]:
        box.cli("run", "--name", name, option, other, "--", "true")
    assert box.cli("why", "align").stdout == "Waits for 1 fetch to succeed.\n"
    box.open()
    assert "`batch-tui retry 1` brings it back" in box.ends("align", "SKIPPED").why
    box.ends("report", "SKIPPED")
    box.ends("tidy")
    box.ends("alarm")
    box.client.stop_daemon()
    box.open("fixed")
    assert "brings back 2 align and 3 report" in box.cli("retry", "fetch").stdout
    box.ends("report")
    assert [box.task(job).tries for job in ("fetch", "align", "tidy", "alarm")] == [2, 1, 1, 1]
