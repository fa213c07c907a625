"""These tests pin the names, shapes and exit statuses that outside scripts rely on."""

import json
from datetime import datetime

from tests.commands.in_process import run_cli, run_json
from tests.sandbox import gate

COUNTERS = {"dispatches", "launches", "exceptions", "reconnects", "checkpointResumes"}
EVENT = {"time", "type", "description", "count"}


def test_run_prints_the_id_alone_and_notes_on_stderr(box):
    done = box.cli("run", "--", "no-such-program")
    assert done.stdout == "1\n"
    assert "no-such-program is not there" in done.stderr
    assert "no such command: no-such-program" in box.cli("wait", 1, status=1).stderr
    assert box.task("1").exit_code == 127


def test_the_json_of_a_failed_array(box):
    job = box.run(
        '[ $BATCH_TASK_INDEX = 0 ] || { echo "ERROR no s$BATCH_TASK_INDEX.bam"; exit 3; }', task_count=3
    )
    box.ends(job, "FAILED")
    (row,) = run_json(box, "jobs")
    assert row["id"] == "1"
    assert row["name"] == "job"
    assert row["state"] == "FAILED"
    assert row["counts"] == {"SUCCEEDED": 1, "FAILED": 2}
    assert row["why"].startswith("2 of 3 tasks failed alike, with exit 3")

    tasks = run_json(box, "tasks", job)
    assert [(task["index"], task["state"], task["exitCode"]) for task in tasks] == [
        (0, "SUCCEEDED", 0),
        (1, "FAILED", 3),
        (2, "FAILED", 3),
    ]
    assert tasks[0]["counters"] == dict.fromkeys(COUNTERS, 0) | {"dispatches": 1, "launches": 1}
    assert tasks[2]["why"] == "Failed with exit 3: ERROR no s2.bam."

    detail = run_json(box, "describe", "job")
    assert detail.items() >= row.items()
    assert detail["spec"]["taskCount"] == 3
    assert all(event.keys() >= EVENT for event in detail["events"])
    assert [(failure["exitCode"], failure["tasks"]) for failure in detail["failures"]] == [(3, [1, 2])]

    task = run_json(box, "describe", "1.2")
    assert task.items() >= tasks[2].items()
    assert all(event.keys() >= EVENT for event in task["events"])
    (attempt,) = task["attempts"]
    assert attempt["index"] == 0
    assert attempt["outcome"] == "FAILED"
    assert attempt["exitCode"] == 3
    start, end = (datetime.fromisoformat(attempt[key]) for key in ("startTime", "endTime"))
    assert start.tzinfo
    assert start <= end
    assert attempt["cpuSeconds"] >= 0
    assert attempt["peakMemoryMib"] > 0

    (line,) = map(json.loads, run_cli(box, "logs", "1.2", "--json").stdout.splitlines())
    assert line["stream"] == "stdout"
    assert line["level"] == "error"
    assert line["text"] == "ERROR no s2.bam"
    assert start <= datetime.fromisoformat(line["time"]) <= end


def test_the_json_of_a_waiting_job(box):
    box.reaches(box.run(gate(), needs={"CPUS": 3}, timeout=600), "RUNNING")
    forecast = run_json(box, "run", "--dry-run", "--cpus", 2, "--tasks", 5, "--shell", "true")
    assert forecast.items() >= {"verdict": "WOULD_WAIT", "taskCount": 5, "needs": {"CPUS": 2}}.items()
    assert forecast["problems"] == forecast["notes"] == []

    why = run_json(box, "why", box.run("true", needs={"CPUS": 2}))
    assert why["reason"] == "QUOTA"
    assert why["text"].startswith("Waits for quota CPUS: limit 4, usage 3, wanted 2; used by 1 job (3).")
    assert (
        datetime.fromisoformat(why["expectedStart"]) - box.task("1").attempts[0].start_time
    ).seconds == 600
    (short,) = why["shortfalls"]
    assert short["quota"] == "CPUS"
    assert short["limit"] == 4
    assert short["usage"] == 3
    assert short["wanted"] == 2
    assert [(holder["job"], holder["amount"]) for holder in short["holders"]] == [("1", 3)]
    cpus = run_json(box, "quota")[0]
    assert cpus["name"] == "CPUS"
    assert cpus["limit"] == 4
    assert cpus["usage"] == 3
    assert cpus["holders"] == short["holders"]


def test_daemon_status_never_starts_it(box):
    status = box.json("daemon", "status", prepare=False)
    assert status["running"] is False
    assert status["pid"] is None
    assert status["runnerPid"] is None
    assert box.cli("daemon", "stop", prepare=False).stdout == "The daemon was not running.\n"
    assert not box.processes()
    status = box.json("daemon", "start", prepare=False)
    assert status["running"]
    assert {status["pid"], status["runnerPid"]} == {process.pid for process in box.processes()}
    assert box.cli("--version").stdout == f"batch-tui {status['version']}\n"


def test_wait_gives_0_1_or_124(box):
    box.cli("run", "--wait", "--", "true")
    assert (
        box.cli("run", "--wait", "--", "false", status=1).stderr
        == "2 false: Failed with exit 1, no error printed.\n"
    )
    held = box.run("true", hold=True)
    assert "is still held" in box.cli("wait", held, "--timeout", "0.1", status=124).stderr
    box.cli("wait", held, "--timeout", "0", status=124)
    box.cli("cancel", held)
    assert box.json("wait", held, status=1)["state"] == "CANCELLED"


def test_an_action_goes_on_past_targets_to_which_it_does_not_apply(box):
    done = box.run("true")
    box.ends(done)
    first = box.run("true", hold=True)
    second = box.run("true", hold=True)
    assert "had already finished" in run_cli(box, "cancel", done, first, status=1).stderr
    results = run_json(box, "cancel", "99", second, status=2)
    assert [result["applied"] for result in results] == [False, True]
    assert [box.client.job(job).state for job in (first, second)] == ["CANCELLED", "CANCELLED"]


def test_a_home_that_cannot_be_used_gives_3(box):
    (box.folder / "file").touch()
    environment = box.environment | {"BATCH_TUI_HOME": str(box.folder / "file" / "home")}
    assert "cannot use" in box.cli("jobs", env=environment, prepare=False, status=3).stderr


def test_jobs_are_named_by_id_by_name_and_by_range(box):
    box.run("true", "python3.11", hold=True)
    box.run("true", "python3.11", hold=True, task_count=10)
    assert run_json(box, "describe", "python3.11")["id"] == "2"
    run_cli(box, "cancel", "python3.11.3-5", "2.9")
    assert [task["index"] for task in run_json(box, "tasks", 2, "--state", "cancelled")] == [3, 4, 5, 9]
    assert [task["index"] for task in run_json(box, "tasks", "2.8-9")] == [8, 9]


def test_tables_stop_at_100_rows_and_json_does_not(box):
    job = box.run("true", hold=True, task_count=4500)
    table = run_cli(box, "tasks", job)
    assert len(table.stdout.splitlines()) == 1 + 100
    assert "--limit 0 shows all" in table.stderr
    assert [task["index"] for task in run_json(box, "tasks", job)] == list(range(4500))
    assert len(run_json(box, "tasks", job, "--limit", 7)) == 7
    assert run_json(box, "jobs", "--state", "running") == []


def test_resubmit_copies_folder_environment_and_items(box):
    (box.folder / "items").write_text("a\nb\n")
    box.cli("run", "--wait", "--each", "items", "--env", "WHO=me", "--shell", "echo $WHO {} $PWD")
    assert box.cli("resubmit", 1, "--wait", cwd="/").stdout == "2\n"
    assert box.output("2", 1) == f"me b {box.folder}\n"
    editing = box.environment | {"VISUAL": "sed -i s/echo/echo\\ edited/"}
    box.cli("resubmit", 1, "--edit", "--wait", env=editing)
    assert box.output("3").startswith("edited me a")


def test_delete_takes_finished_jobs_only_and_ids_are_not_used_again(box):
    job = box.run(f"echo hello; {gate()}")
    box.prints(job, "hello")
    assert "cancel it first" in run_cli(box, "delete", job, status=1).stderr
    box.open()
    box.ends(job)
    run_cli(box, "delete", job)
    assert not [path for path in (box.home / "logs").rglob("*") if path.is_file()]
    run_cli(box, "describe", job, status=2)
    box.client.stop_daemon()
    assert box.run("true") == "2"
