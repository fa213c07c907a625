"""Real tasks of known size are measured, flagged and guarded, also while the daemon is away."""

import shlex
import sys

import pytest

from batch_backend.model.errors import NotFound
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import Flag
from tests.sandbox import alive, gate, until

OVERHEAD_MIB = 40
"""The interpreters and shells of a task take no more than this, beside what it allocates."""


def python(code):
    """Return a shell line that runs the code, in which `wait()` blocks until the gate is opened."""
    prelude = (
        "import os, time\n"
        "def wait():\n"
        "    while not os.path.exists('go'): time.sleep(0.05)\n"
        "def allocate(mib):\n"
        "    return b'x' * (mib << 20)\n"
    )
    return shlex.join([sys.executable, "-S", "-c", prelude + code])


def holding(mib):
    return python(f"block = allocate({mib})\nwait()")


FORKING = python("""
shared = allocate(120)
for _ in range(3):
    if not os.fork():
        own = allocate(40)
        wait()
        os._exit(0)
wait()
for _ in range(3):
    os.wait()
""")
LEAKING = python("""
blocks = []
while len(blocks) < 60:
    blocks.append(allocate(10))
    time.sleep(0.03)
wait()
""")
SPINNING = python("while not os.path.exists('go'): pass")


def measured(box, job, condition, task=0):
    """Wait until the task's measurement meets the condition, and return its row."""

    def row():
        detail = box.task(job, task)
        return detail if detail.usage and condition(detail.usage) else None

    return until(row, f"a measurement of {job}.{task}")


def points_of(box, job, count, task=0):
    return until(lambda: (points := box.client.usage_history(job, task).points)[count - 1 :] and points)


def test_a_forking_task_is_counted_whole_with_its_shared_pages_once(box):
    job = box.run(FORKING, needs={"MEMORY_MIB": 300}, enforce_memory=True)
    row = measured(box, job, lambda usage: usage.memory_mib >= 240)
    assert row.usage.memory_mib < 240 + OVERHEAD_MIB
    assert row.flags == []
    memory = next(quota for quota in box.client.quotas() if quota.name == "MEMORY_MIB")
    assert memory.usage == 300
    assert 240 <= memory.measured < 240 + OVERHEAD_MIB
    assert 240 <= box.json("tasks", job)[0]["usage"]["memoryMib"] < 240 + OVERHEAD_MIB
    box.open()
    box.ends(job)
    assert 240 <= box.task(job).attempts[0].peak_memory_mib < 240 + OVERHEAD_MIB
    assert 240 <= box.client.describe_job(job).usage.peak_memory_mib < 240 + OVERHEAD_MIB
    assert box.task(job).usage is None


def test_children_count_when_they_have_exited_been_orphaned_or_left_the_session(box):
    burn = python("while time.process_time() < 0.3: pass")
    job = box.run(f"{burn}; ({burn} &); setsid {holding(80)} & {gate()}; wait")
    until(lambda: box.client.usage(job).cpu_seconds >= 0.58, "the CPU time of both")
    measured(box, job, lambda usage: usage.memory_mib >= 80)
    assert box.client.describe_job(job).usage.cpu_seconds >= 0.58
    box.open()
    box.ends(job)


def test_tasks_too_short_to_be_measured_still_count_toward_the_cpu_in_use(box):
    job = box.run("true", task_count=1_000_000)
    until(lambda: next(quota.measured for quota in box.client.quotas() if quota.name == "CPUS"))
    until(lambda: any(point.cpu_percent for point in box.client.usage_history(job).points))


def test_tasks_over_their_memory_are_flagged_and_advised_on_and_sort_by_use(box):
    line = f"case $BATCH_TASK_INDEX in 0) {holding(1)};; 1) {holding(150)};; 2) {SPINNING};; esac"
    job = box.run(line, task_count=5, parallelism=3, needs={"MEMORY_MIB": 100})
    row = measured(box, job, lambda usage: usage.memory_mib >= 150, task=1)
    assert row.flags == [Flag.OVER_MEMORY]
    assert row.note.startswith("over memory: 15")
    assert row.why.endswith("and asked for 100M.")

    def listed(**query):
        return [row.index for row in box.client.tasks(job, TaskQuery(**query))]

    assert listed(problems=True) == [1]
    assert listed(order="memory")[0] == 1
    assert listed(order="memory")[3:] == [3, 4]
    until(lambda: listed(order="cpu")[0] == 2, "the spinning task to lead")
    detail = box.client.describe_job(job)
    assert detail.advice[0].startswith("Asked 100M of memory, used as much as 15")
    assert detail.suggestions[0].change.memory_mib in (192, 256)
    box.open()
    box.ends(job)


def test_the_guards_hold_and_the_history_goes_on_while_the_daemon_is_dead(box):
    def announced(name, line):
        return f"echo $$ > {name}.pid; {gate('begin')}; {line}"

    leaking = box.run(
        announced("leaking", f"{LEAKING} & {LEAKING}; wait"), needs={"MEMORY_MIB": 200}, enforce_memory=True
    )
    hung = box.run(announced("hung", "sleep 600"), stall_timeout=1)
    busy = box.run(announced("busy", SPINNING), stall_timeout=1)
    files = [box.folder / f"{name}.pid" for name in ("leaking", "hung", "busy")]
    until(lambda: all(file.exists() and file.read_text() for file in files))
    leaking_pid, hung_pid, busy_pid = (file.read_text() for file in files)
    box.kill("daemon")
    box.open("begin")
    until(lambda: not alive(leaking_pid), "the leaking task to be killed")
    until(lambda: not alive(hung_pid), "the hung task to be stopped")
    until((box.home / "logs" / "0" / busy / "0" / "0.0.usage").exists, "a history to be written")
    assert alive(busy_pid)

    box.ends(leaking, "FAILED")
    (attempt,) = box.task(leaking).attempts
    assert attempt.exit_code == 137
    assert attempt.peak_memory_mib > 200
    assert "over its limit of 200M" in attempt.summary
    assert box.task(leaking).reason == "OUT_OF_MEMORY"
    box.ends(hung, "FAILED")
    assert box.task(hung).reason == "STALLED"
    assert "used no CPU and printed nothing for 1s" in box.task(hung).why

    points = points_of(box, busy, 3)
    assert max(point.cpu_percent for point in points) > 5
    assert {point.asked_cpus for point in points} == {1}
    box.open()
    box.ends(busy)


def test_the_setting_enforces_memory_and_a_retry_grows_until_it_fits(box):
    box.settings("enforce_memory = true")

    job = box.run(holding(100), needs={"MEMORY_MIB": 50}, retries=1, grow=4)
    until(lambda: box.task(job).tries == 2, "the retry")
    points = points_of(box, job, 1)
    assert points[-1].asked_memory_mib == 200
    assert box.task(job).flags == []
    box.open()
    box.ends(job)
    assert [attempt.exit_code for attempt in box.task(job).attempts] == [137, 0]


def test_a_kill_without_evidence_is_not_called_out_of_memory(box):
    job = box.run("kill -KILL $$", needs={"MEMORY_MIB": 100}, enforce_memory=True)
    row = box.ends(job, "FAILED")
    assert row.reason == "FAILED"
    assert "memory" not in row.why


def test_a_job_has_a_history_of_its_tasks_together_which_goes_when_it_is_deleted(box):
    job = box.run(holding(60), task_count=2, needs={"CPUS": 0.5, "MEMORY_MIB": 100})
    until(lambda: any(point.memory_mib >= 120 for point in box.client.usage_history(job).points))
    whole = box.client.usage_history(job)
    assert whole.attempt is None
    assert whole.points[-1].asked_cpus == 1
    assert whole.points[-1].asked_memory_mib == 200
    assert 60 <= points_of(box, job, 2, task=1)[-1].memory_mib < 60 + OVERHEAD_MIB
    with pytest.raises(NotFound, match="has no attempt 3"):
        box.client.usage_history(job, 0, 3)
    box.open()
    box.ends(job)
    box.client.act("delete", job)
    assert list(box.home.glob("logs/**/*usage")) == []


def install_nvidia_smi(box, monkeypatch, script):
    program = box.folder / "bin" / "nvidia-smi"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ncd {box.folder}\n{script}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{box.environment['PATH']}")
    box.settings('gpus = ["0", "1"]')


def test_gpus_are_measured_by_nvidia_smi_and_a_task_that_keeps_one_busy_has_not_stalled(box, monkeypatch):
    answers = """case $1 in
        --query-gpu=index,uuid,utilization.gpu) printf '0, GPU-aaa, 80\\n1, GPU-bbb, [N/A]\\n';;
        --query-compute-apps=gpu_uuid,pid,used_memory) printf 'GPU-aaa, %s, %s\\n' "$(cat pid)" 1500 1 9;;
    esac"""
    install_nvidia_smi(box, monkeypatch, answers)
    on_gpu = box.run("echo $$ > pid; exec sleep 600", needs={"GPUS": 1}, stall_timeout=1.5)
    usage = measured(box, on_gpu, lambda usage: usage.gpu_memory_mib).usage
    assert usage.gpu_percent == 80
    assert usage.gpu_memory_mib == 1500
    assert next(quota.measured for quota in box.client.quotas() if quota.name == "GPUS") == 0.8
    box.ends(box.run("sleep 600", needs={"GPUS": 1}, stall_timeout=1.5), "FAILED")
    assert box.client.job(on_gpu).state == "RUNNING"
    assert box.client.usage_history(on_gpu, 0).points[-1].gpu_memory_mib == 1500


def test_an_nvidia_smi_that_hangs_holds_up_nothing(box, monkeypatch):
    install_nvidia_smi(box, monkeypatch, "echo $$ >> asked; exec sleep 600")
    job = box.run(holding(30), needs={"GPUS": 1})
    until((box.folder / "asked").exists, "nvidia-smi to be run")
    box.ends(box.run("true"))
    assert measured(box, job, lambda usage: usage.memory_mib >= 30).usage.gpu_percent is None
    box.open()
    box.ends(job)
    (pid,) = (box.folder / "asked").read_text().split()
    until(lambda: not alive(pid), "nvidia-smi to be ended")
