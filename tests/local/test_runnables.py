"""A job file's steps, their flags, and barriers."""

import json
import sys

from batch_backend.model.spec import Runnable
from tests.sandbox import alive, gate, until


def script(text, **flags):
    return {"script": {"text": text}, **flags}


def submit(box, *runnables, group=None, **task_spec):
    job = {"taskGroups": [{"taskSpec": {"runnables": runnables, **task_spec}, **(group or {})}]}
    return box.submit(json.dumps(job))


def test_a_failure_skips_all_but_what_always_runs(box):
    job = submit(
        box,
        script("echo ignored; exit 1", ignoreExitStatus=True),
        script("echo failing; exit 7"),
        script("echo skipped"),
        script("echo cleaning; exit 9", alwaysRun=True),
    )
    box.ends(job, "FAILED")
    assert box.output(job).split() == ["ignored", "failing", "cleaning"]
    assert box.task(job).exit_code == 7


def test_a_background_step_is_ended_with_the_last_step(box):
    job = submit(box, script("touch go; sleep 600", background=True), script(f"{gate()}; echo met"))
    box.ends(job)
    assert box.output(job) == "met\n"


def test_a_background_step_that_fails_fails_the_task(box):
    failing = script("echo $$ > pid; touch go; exit 5", background=True)
    job = submit(box, failing, script(f"{gate()}; while kill -0 $(cat pid); do sleep 0.02; done"))
    box.ends(job, "FAILED")
    assert box.task(job).exit_code == 5


def test_a_steps_time_limit_gives_50005_and_clean_up_still_runs(box):
    job = submit(box, script("sleep 600", timeout="0.1s"), script("echo cleaning", alwaysRun=True))
    assert "runnable 0 ran over its time limit" in box.ends(job, "FAILED").why
    assert box.task(job).exit_code == 50005
    assert box.output(job) == "cleaning\n"


def test_the_narrowest_variable_wins(box):
    job = submit(
        box,
        script("echo $A $B $C", environment={"variables": {"C": "step"}}),
        environment={"variables": dict.fromkeys("ABC", "job")},
        group={"taskEnvironments": [{"variables": dict.fromkeys("BC", name)} for name in ("t0", "t1")]},
    )
    box.ends(job)
    assert [box.output(job, task) for task in (0, 1)] == ["job t0 step\n", "job t1 step\n"]


def test_scripts_choose_their_interpreter_and_need_no_execute_bit(box):
    (box.folder / "step.sh").write_text("echo from a file\n")
    job = submit(box, script("#!/usr/bin/env python3\nprint(6 * 7)"), {"script": {"path": "step.sh"}})
    box.ends(job)
    assert box.output(job) == "42\nfrom a file\n"


def test_lifecycle_policies_choose_which_codes_are_retried(box):
    exits = script("exit $((10 + BATCH_TASK_INDEX))")
    for action, tries in (("RETRY_TASK", [3, 1]), ("FAIL_TASK", [1, 3])):
        policies = [{"action": action, "actionCondition": {"exitCodes": [10]}}]
        job = submit(box, exits, maxRetryCount=2, lifecyclePolicies=policies, group={"taskCount": 2})
        box.ends(job, "FAILED")
        assert [task.tries for task in box.client.tasks(job)] == tries


def test_nobody_passes_a_barrier_until_all_have_reached_it(box):
    arrive = script(f"[ $BATCH_TASK_INDEX != 2 ] || {gate()}; touch $BATCH_TASK_INDEX.here")
    steps = (arrive, {"barrier": {}}, script("ls *.here | wc -l"), {"barrier": {}})
    job = submit(box, *steps, group={"taskCount": 3})
    for task in (0, 1):
        box.prints(job, "waiting for the other tasks", task, streams=["system"])
    box.open()
    box.ends(job)
    assert [box.output(job, task) for task in range(3)] == ["3\n"] * 3


def test_a_dead_peer_fails_those_at_the_barrier_even_with_no_daemon(box):
    die = script(f"[ $BATCH_TASK_INDEX != 1 ] || {{ {gate()}; kill -9 $$; }}")
    job = submit(box, die, {"barrier": {"name": "meet"}}, script("touch passed"), group={"taskCount": 3})
    for task in (0, 2):
        box.prints(job, "waiting for the other tasks", task, streams=["system"])
    box.kill("daemon")
    box.open()
    until(lambda: not box.processes())
    assert box.ends(job, "FAILED").why.startswith("Task 1 failed with exit 137")
    assert "task 1 ended before it reached barrier meet" in box.task(job, 0).why
    assert not (box.folder / "passed").exists()


def test_a_task_of_several_runnables_is_reproduced_by_their_rules(box):
    submission = box.submission("", hold=True)
    submission.spec.runnables = [
        Runnable(script=f"#!{sys.executable}\nprint('python')"),
        Runnable(script="sleep 600 & echo $! > new; mv new helper; wait", background=True),
        Runnable(shell=f"{gate('helper')}; exit 1", ignore_exit_status=True),
        Runnable(script='echo "$X"; exit 4', variables={"X": "a 'b'"}),
        Runnable(command=["echo", "skipped"]),
        Runnable(command=["echo", "always"], always_run=True),
    ]
    job = box.client.submit(submission).id
    assert box.cli("reproduce", job, status=4).stdout == "python\na 'b'\nalways\n"
    until(lambda: not alive((box.folder / "helper").read_text()), "the background runnable to end")
    assert list((box.home / "reproduce").iterdir()) == []
