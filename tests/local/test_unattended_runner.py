"""The runner outlasts accidents, brings back a daemon that died, and is named when it does not answer."""

import shutil
from pathlib import Path

import psutil

import batch_backend
from batch_backend.home import Home
from batch_backend.runner.loop import Loop
from tests.local.test_upgrade import runner_from
from tests.sandbox import alive, gate, until


def test_a_dead_daemon_is_revived_and_the_queue_moves_but_a_stopped_one_is_not(box):
    first = box.run(f"echo up; {gate()}")
    box.run(f"touch second; {gate('end')}", after=[{"job": first}])
    box.prints(first, "up")
    home = Home(box.home)
    runner = psutil.Process(home.runner_lock.owner().pid)
    assert runner.name() == "batch-runner"
    box.kill("daemon", revived=True)
    box.open()
    until((box.folder / "second").exists, "the second job to start with no command")
    assert home.runner_lock.owner().pid == runner.pid

    box.client.stop_daemon()
    revivals = home.diagnostics.read_text().count("the runner starts another")
    box.open("end")
    until(lambda: not box.processes(), "the runner to leave")
    assert home.diagnostics.read_text().count("the runner starts another") == revivals


def test_removing_the_runners_lock_and_socket_loses_no_task(box):
    job = box.run(f"echo up; {gate()}")
    box.prints(job, "up")
    home = Home(box.home)
    runner = psutil.Process(home.runner_lock.owner().pid)
    box.kill("daemon")
    runner.suspend()  # so that the next daemon comes before the mending
    try:
        home.runner_lock.path.unlink()
        (box.home / "runner.sock").unlink()
        assert box.client.job(job).state == "RUNNING"
    finally:
        runner.resume()
    box.ends(box.run("true"))
    box.open()
    box.ends(job)
    assert box.task(job).counters.launches == 1
    assert home.runner_lock.holder().pid == runner.pid


def test_a_runner_that_does_not_answer_is_named_and_ended_by_a_stop_that_cancels_all(box):
    job = box.run("echo $$; exec sleep 600")
    box.prints(job, "\n")
    task = box.output(job)
    runner = psutil.Process(box.client.daemon_status().runner_pid)
    runner.suspend()
    assert str(runner.pid) in until(lambda: box.client.daemon_status().runner_problem)
    box.client.stop_daemon(cancel_all=True)
    assert not alive(runner.pid)
    assert not alive(task)


def test_an_exception_about_one_attempt_holds_it_and_harms_no_other(tmp_path):
    with runner_from(Path(batch_backend.__file__).parents[1], tmp_path) as daemon:
        daemon.send(daemon.start_order(1, gate()))
        in_its_plan = daemon.start_order(2, "true")
        in_its_plan["plan"]["steps"][0]["templates"] = [[{"variable": "UNKNOWN"}]]
        as_it_is_made = daemon.start_order(3, "true", fail_on="(")
        as_it_starts = daemon.start_order(4, "sleep 600")
        del as_it_starts["plan"]["steps"][0]["timeout"]
        as_it_ends = daemon.start_order(5, "true")
        del as_it_ends["plan"]["checkpoint_exit"]
        for order in (in_its_plan, as_it_is_made, as_it_starts, as_it_ends):
            daemon.send(order)
            assert daemon.result_of(order["grants"][0]["id"])["outcome"] == "HELD"
        daemon.send({"op": "stop"})
        (tmp_path / "go").touch()
        assert daemon.result_of(1)["outcome"] == "SUCCEEDED"
    assert "KeyError: 'checkpoint_exit'" in Home(tmp_path).diagnostics.read_text()


def test_a_removed_log_is_put_back_and_one_that_cannot_be_written_keeps_its_true_cause(box):
    def system_log(job):
        return " ".join(event.description for event in box.task(job).events)

    job = box.run(f"echo before; {gate()}; echo after")
    box.prints(job, "before")
    shutil.rmtree(box.home / "logs")
    box.open()
    box.ends(job)
    assert box.output(job) == "before\nafter\n"
    assert "has been put back" in system_log(job)

    Home(box.home).logs(int(job) + 1).touch()
    unwritable = box.run("echo precious")
    box.ends(unwritable)
    assert "its log could not be written (Not a directory): 9B of output is missing" in system_log(unwritable)
    assert "No output" not in box.cli("logs", unwritable, status=None).stderr


def test_tasks_are_reaped_on_a_python_without_waitid(box):
    (box.folder / "sitecustomize.py").write_text("import os\ndel os.waitid")
    box.cli("daemon", "start", prepare=False, env=box.environment | {"PYTHONPATH": str(box.folder)})
    job = box.ends(box.run("exit $BATCH_TASK_INDEX", task_count=3), "FAILED")
    assert [task.exit_code for task in box.client.tasks(job.id)] == [0, 1, 2]


def test_a_detached_process_outlives_its_task(box):
    detached = f"echo $$ > pid; {gate()}; touch survived"
    box.ends(box.run(f"(setsid sh -c '{detached}' >/dev/null 2>&1 &); {gate('pid')}"))
    box.open()
    until((box.folder / "survived").exists)


def test_a_task_that_ends_while_the_runner_is_stopped_is_neither_late_nor_given_that_time(box):
    job = box.run(f"echo $$; {gate()}", timeout=600)
    other = box.run(f"echo up; {gate('end')}")
    box.prints(job, "\n")
    box.prints(other, "up")
    task = int(box.output(job))
    runner = psutil.Process(box.client.daemon_status().runner_pid)
    runner.suspend()
    try:
        before = box.task(job).seconds
        box.open()
        until(lambda: not alive(task), "the task to end")
        box.client.edit(job, timeout=before + 2)
        until(lambda: box.task(job).seconds > before + 3, "its time limit to pass")
    finally:
        runner.resume()
    assert box.ends(job).running_seconds < before + 1
    assert box.task(job).seconds < before + 1
    assert "while the runner was stopped" in box.output(job, streams=["system"])
    box.open("end")
    box.ends(other)
    assert box.task(other).seconds > 2


def test_after_a_stop_no_timer_fires_until_the_exits_have_been_collected():
    loop = Loop()
    fired = []
    loop.later(0, lambda: fired.append("time limit"))
    loop.on_continued()
    loop.turn()
    assert not fired
    assert loop.take_stop() > 0
    loop.turn()
    assert fired == ["time limit"]
    assert loop.take_stop() == 0


def test_a_daemon_that_is_revived_with_a_wrong_settings_file_has_the_last_good_settings(box):
    box.settings("on_finish = 'echo >> finished'")
    first = box.run(f"echo up; {gate()}")
    box.run("true", after=[{"job": first}])
    box.prints(first, "up")
    box.settings("kill_grace = 'soon'")
    box.kill("daemon", revived=True)
    box.open()
    finished = box.folder / "finished"
    until(lambda: finished.exists() and finished.read_text() == "\n\n", "both jobs to end with no command")
    assert "line 1: kill_grace" in box.client.daemon_status().settings_error


def test_a_first_daemon_refuses_a_wrong_settings_file(box):
    box.settings("kill_grace = 'soon'")
    assert "line 1: kill_grace" in box.cli("run", "--", "true", status=2, prepare=False).stderr
