"""These tests check edits and pauses on the real clusters, beyond the contract of every engine."""

import os
import shutil
import time

import pytest

from batch_backend.model.queries import JobQuery
from batch_backend.model.states import Action
from batch_backend.model.steering import JobChange
from tests.sandbox import until


def edit(on, job, **change):
    (result,) = on.client.edit(job, **change)
    return result


def refusal(on, job, **change):
    result = edit(on, job, **change)
    assert not result.applied
    return result.message


def test_later_tasks_get_what_an_edit_asks_and_a_running_one_gets_its_retry(on_cluster):
    on = on_cluster
    cpus = "${SLURM_CPUS_ON_NODE:-$OMP_NUM_THREADS}"
    job = on.run(f"{on.gate()}; echo $BATCH_TASK_INDEX {cpus} >> ran; exit 1", task_count=2, parallelism=1)
    on.become(job, "RUNNING", "PENDING")
    assert "running keep what they have" in edit(on, job, cpus=2, memory_mib=256, retries=1).message
    on.open()
    on.ends(job, "FAILED")
    assert on.lines("ran") == ["0 1", "0 1", "1 2", "1 2"]
    assert on.client.describe_job(job).needs["MEMORY_MIB"] == 256
    assert "grow: " in on.cli("run", "--grow", 2, "--memory", "1G", "--", "true", status=2).stderr


def test_a_silent_task_is_flagged_everywhere_and_an_old_script_refuses_an_edit(on_cluster):
    on = on_cluster
    job = on.run("sleep 600")
    until(lambda: on.task(job).attempts)
    on.reaches(job, "RUNNING")
    (folder,) = on.home.glob("engines/*/jobs/*")
    long_ago = time.time() - 300
    journal = folder / "tasks" / "0.journal"
    journal.write_text(f"{long_ago * 1000:.0f} {journal.read_text().partition(' ')[2]}")
    for log in until(lambda: list(folder.glob("tasks/0.0.err"))) + list(folder.glob("tasks/0.0.out")):
        os.utime(log, (long_ago, long_ago))
    on.says(job, "silent for 5m")
    assert on.client.overview().flags == {"SILENT": 1}
    assert [row.flags for row in on.client.jobs(JobQuery(problems=True))] == [{"SILENT": 1}]
    assert on.task(job).flags == ["SILENT"]

    (folder / "limits").unlink()  # version 0.1.0 wrote none
    assert "older batch-tui" in refusal(on, job, timeout=5)


@pytest.mark.cluster_settings("# a cluster of its own, as its user changes")
def test_what_slurm_lets_an_ordinary_user_change(on_slurm):
    on = on_slurm
    on.cluster.drop_privileges()
    options = ["--parsable", "-D/", "-o/dev/null", "-t5"]
    line = "[ $SLURM_ARRAY_TASK_ID = 0 ] || sleep 600"
    job = on.listed(on.tool("sbatch", *options, "--array=0-3%1", "--wrap", line)).id
    on.become(job, "SUCCEEDED", "RUNNING", "PENDING", "PENDING")
    result = edit(on, job, name="a b", priority=-5, timeout=1200, cpus=2, memory_mib=300)
    assert result.applied, result.message
    assert "only an administrator can raise" in result.message
    listed = on.tool("squeue", "-hr", "-o", "%K %j %y %l %C %m").splitlines()
    assert sorted(listed) == ["1 a b 5 5:00 1 100M", "2 a b 5 20:00 2 300M", "3 a b 5 20:00 2 300M"]
    assert on.client.job(job).name == "a b"
    assert edit(on, job, parallelism_by=1).applied
    on.become(job, "SUCCEEDED", "RUNNING", "RUNNING", "PENDING")

    assert "99 cpu on one machine, and the most that any in main has is 4" in refusal(on, job, cpus=99)
    assert "it needs 2h, and the partition main allows 1h" in refusal(on, job, timeout=7200)
    assert "not raise it" in refusal(on, job, priority=1)
    assert "--front: " in refusal(on, job, to_front=True)
    assert "--retries: " in refusal(on, job, retries=1)
    on.client.act(Action.CANCEL, f"{job}.3")
    assert "only an administrator" in refusal(on, job, timeout=1800)

    held = on.listed(on.tool("sbatch", *options, "-H", "--array=0-1", "--wrap", "true")).id
    assert "would release the held tasks" in refusal(on, held, priority=-1)
    assert edit(on, held, name="b", parallelism=1, timeout=120, cpus=2, memory_mib=200).applied
    assert on.tool("squeue", "-hr", "-j", held, "-o", "%Q").split() == ["0", "0"]

    failed = on.listed(on.tool("sbatch", *options, "--wrap", "false")).id
    on.ends(failed, "FAILED")
    (result,) = on.client.act(Action.RETRY, failed, change=JobChange(timeout=600, memory_mib=200))
    assert result.applied, result.message
    assert on.tool("squeue", "-h", "-tall", "-j", failed, "-o", "%l %m") == "10:00 200M"


def test_a_pause_on_htcondor_is_kept_apart_from_a_hold(on_pool):
    on = on_pool
    job = on.run(f"touch began; {on.gate()}", task_count=3, needs={"CPUS": 8})
    until((on.folder / "began").exists)
    on.become(job, "RUNNING", "PENDING", "PENDING")
    on.client.act(Action.HOLD, f"{job}.2")
    assert on.client.pause(job)[0].applied
    assert not on.client.act(Action.RELEASE, f"{job}.1")[0].applied
    assert on.client.resume(job)[0].applied
    assert "is not paused" in on.client.resume(job)[0].message
    on.open()
    on.become(job, "SUCCEEDED", "SUCCEEDED", "HELD")


def test_what_htcondor_lets_a_user_change_and_what_it_has_measured(on_pool):
    on = on_pool
    shutil.copy("/bin/true", on.folder / "program")
    native = on.submit("executable = program\nhold = true\nrequest_memory = 64\nqueue 2\n")
    rival = on.run("true", hold=True, priority=7, task_count=2)
    assert edit(on, native, to_front=True, memory_mib=200, name="new").applied
    listed = on.tool("condor_q", native, "-af", "JobPrio", "RequestMemory", "JobBatchName")
    assert listed.splitlines() == ["8 200 new"] * 2
    assert "--timeout: " in refusal(on, native, timeout=5)
    assert "submitted with one" in refusal(on, rival, parallelism=1)
    assert "name the jobs" in on.cli("pause", "--all", status=1).stderr
    assert on.client.describe_job(rival).usage is None

    job = on.run(on.gate(), needs={"MEMORY_MIB": 2048})
    until(lambda: any(attempt.peak_memory_mib for attempt in on.task(job).attempts), "HTCondor's figure")
    on.open()
    on.ends(job)
    detail = on.client.describe_job(job)
    assert 0 < detail.usage.peak_memory_mib < 512
    (row,) = on.client.results(job)
    assert row["memoryEfficiency"] == pytest.approx(detail.usage.peak_memory_mib / 2048, abs=0.001)
    assert detail.advice[0].startswith("Asked 2G of memory, used at most")
