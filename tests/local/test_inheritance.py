"""A task starts as it would have in its submitter's shell, whichever shell started the daemon."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from batch_backend.engines.local import inheritance
from batch_backend.engines.local.machine import find_gpus
from batch_backend.model.process import ProcessAttributes
from tests.sandbox import gate

DESCRIBE_ITSELF = """
import json, os
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
standard_signals = 2**31 - 1
print(json.dumps({
    "limits": open("/proc/self/limits").read().splitlines(),
    "niceness": os.nice(0),
    "cpus": sorted(os.sched_getaffinity(0)),
    "ignored signals": int(status["SigIgn"], 16) & standard_signals,
    "blocked signals": int(status["SigBlk"], 16) & standard_signals,
    "umask": status["Umask"],
    "folder": os.getcwd(),
    "variables": {
        name: value for name, value in os.environ.items()
        if not name.startswith("BATCH_") and name not in ("PYTHONUNBUFFERED", "_", "SHLVL")
    },
    "oom score": int(open("/proc/self/oom_score_adj").read()),
}))
"""
BATCH_TUI = f"{sys.executable} -m batch_tui"
LAST_CPU = max(os.sched_getaffinity(0))


def in_shell(box, setup, line):
    script = f"{setup}\n{line}\nexit"
    done = subprocess.run(["bash", "-ec", script], cwd=box.folder, env=box.environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_every_attribute_is_the_submitters_and_none_is_from_the_daemons_shell(box):
    first_shell = f"ulimit -St 500 -Ss 4096; taskset -pc {LAST_CPU} $$; trap '' USR1; export ONLY_HERE=1"
    in_shell(box, first_shell, f"{BATCH_TUI} daemon start")
    program = shlex.join([sys.executable, "-S", "-c", DESCRIBE_ITSELF])
    shells = [
        "",
        "trap '' HUP INT; umask 027",
        f"ulimit -s 32768 -n 200 -t 900; ulimit -Sc 7; renice -n 3 $$; taskset -pc {LAST_CPU} $$",
    ]
    for setup in shells:
        printed = in_shell(box, setup, f"{program}; {BATCH_TUI} run --tasks 3 --parallel 1 -- {program}")
        *_, described, job = printed.splitlines()
        direct = json.loads(described)
        direct["oom score"] += 100
        box.ends(job)
        for task in (0, 2):  # the last may have been started by the shortcut
            as_a_task = json.loads(box.output(job, task))
            for attribute, value in direct.items():
                assert as_a_task[attribute] == value, (setup, task, attribute)

    copy = box.cli("resubmit", job).stdout.strip()
    box.ends(copy)
    assert json.loads(box.output(copy))["niceness"] == direct["niceness"]


def test_what_cannot_be_given_is_noted(box, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    wanted = ProcessAttributes(limits={"NOFILE": (-1, -1)}, niceness=-20, cpus=[], ignored_signals=[])
    submission = box.submission("true", needs={"GPUS": 1}).model_copy(update={"process": wanted})
    submission.environment["CUDA_VISIBLE_DEVICES"] = "GPU-8a"
    on_limits, on_gpus = inheritance.notes(submission, ["0", "1", "2", "3"])
    assert on_limits.startswith("Its tasks get a NOFILE limit of ")
    assert "a niceness of" in on_limits
    assert "any of the GPUs 0,1,2,3" in on_gpus
    assert inheritance.notes(submission, ["GPU-8a", "GPU-9b"]) == [on_limits]


@pytest.fixture
def four_cards(box, monkeypatch):
    (box.folder / "nvidia-smi").write_text("#!/bin/sh\nseq 0 3")
    (box.folder / "nvidia-smi").chmod(0o755)
    box.environment["PATH"] = f"{box.folder}:{box.environment['PATH']}"
    monkeypatch.setenv("PATH", box.environment["PATH"])


@pytest.mark.parametrize(
    ("visible", "cards"), [("", []), ("3,-1,2", ["3"]), ("GPU-8a, 1", ["GPU-8a", "1"]), ("7", [])]
)
def test_only_visible_gpus_are_found(four_cards, monkeypatch, visible, cards):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_gpus() == cards


def test_a_task_gets_a_visible_gpu_by_the_number_that_nvidia_smi_gives_it(box, four_cards):
    line = f"{BATCH_TUI} run --gpus 1 --wait -- printenv CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER"
    job = in_shell(box, "export CUDA_VISIBLE_DEVICES=2,3", line).strip()
    assert box.output(job) == "2\nPCI_BUS_ID\n"


def test_a_job_keeps_to_the_gpus_that_its_submitter_can_see(box):
    box.settings("gpus = ['0', '1', '2', '3']")
    box.prepare()
    box.environment["CUDA_VISIBLE_DEVICES"] = "2,3"
    show = f"echo gpu $CUDA_VISIBLE_DEVICES; {gate()}"
    job = box.run(show, task_count=3, needs={"GPUS": 1})
    box.prints(job, "gpu 2", 0)
    box.prints(job, "gpu 3", 1)
    assert box.client.why(job, 2).reason == "STOCKOUT"
    refusal = box.cli("run", "--gpus", 3, "--", "true", status=2).stderr
    assert "wants 3 GPUs at once, but your CUDA_VISIBLE_DEVICES=2,3 allows 2 of the GPUs 0,1,2,3" in refusal
    assert "GPUS from 3 to 2" in box.cli("run", "--gpus", 3, "--fit", "--", "true").stderr

    (box.folder / "inner.dag").write_text(
        "JOB A {\nshell = echo $CUDA_VISIBLE_DEVICES > node\nrequest_gpus = 1\n}"
    )
    (box.folder / "outer.dag").write_text("SUBDAG EXTERNAL S inner.dag")
    dag = box.cli("submit", "outer.dag").stdout.strip()
    del box.environment["CUDA_VISIBLE_DEVICES"]
    box.prints(box.run(show, needs={"GPUS": 1}), "gpu 0")
    box.kill("daemon")
    box.open()
    box.ends(job)
    box.ends(dag)
    assert box.output(job, 2) in ("gpu 2\n", "gpu 3\n")
    assert (box.folder / "node").read_text() in ("2\n", "3\n")


def test_a_job_that_a_task_submits_is_not_tied_to_that_tasks_gpu(box):
    box.settings("gpus = ['0', '1']")
    box.ends(box.run(f"{BATCH_TUI} run --gpus 2 --name inner -- true", needs={"GPUS": 1}))
    box.ends("inner")


def test_tasks_run_one_at_a_time_under_a_hard_limit_of_32_open_files(box):
    in_shell(box, "ulimit -n 32", f"{BATCH_TUI} run --tasks 3 --wait -- echo ran")
    assert box.output("1", 2) == "ran\n"


def test_tasks_keep_their_limit_on_open_files_while_the_runner_needs_a_higher_one(box):
    line = f"{BATCH_TUI} run --tasks 130 --gang --cpus 0.01 --wait --shell 'ulimit -Sn; sleep 0.5'"
    job = in_shell(box, "ulimit -Sn 1024", line).strip()
    assert {box.output(job, task) for task in (0, 60, 129)} == {"1024\n"}


def test_a_name_or_a_variable_that_is_too_long_is_named_briefly(box):
    box.environment["HUGE"] = "x" * 2**20
    why = box.ends(box.run("true"), "FAILED").why
    assert "Argument list too long (the variable HUGE takes 1M, and the limit is 128K)" in why
    del box.environment["HUGE"]
    submission = box.submission("true")
    submission.spec.runnables = [
        submission.spec.runnables[0].model_copy(update={"shell": None, "command": ["y" * 2**20]})
    ]
    assert len(box.ends(box.client.submit(submission).id, "FAILED").why) < 500
