"""These tests cover named quotas, GPUs, stock-outs, `--fit` and `--dry-run`."""

import pytest

from batch_backend.engines.local.machine import Cgroup
from tests.sandbox import gate, until


def test_a_limit_applies_at_once_and_is_kept(box):
    box.cli("quota", "set", "licences", 1)
    box.cli("run", "--tasks", 3, "--need", "LICENCES=1", "--shell", gate())
    until(lambda: box.client.job("1").counts == {"RUNNING": 1, "PENDING": 2})
    box.client.set_limit("LICENCES", 2)
    until(lambda: box.client.job("1").counts == {"RUNNING": 2, "PENDING": 1})
    assert "can never fit: 1 while" in box.cli("quota", "set", "LICENCES", 0.5).stderr
    box.client.stop_daemon()
    assert "LICENCES\t0.5\t2\t1 while (2)\t1 while (wants 1, never fits)" in box.cli("quota").stdout
    assert box.cli("quota", "unset", "LICENCES").stdout == "LICENCES: limit unlimited, usage 3.\n"


def test_gpus_are_found_with_nvidia_smi_and_shared_by_fractions(box):
    tool = box.folder / "nvidia-smi"
    tool.write_text("#!/bin/sh\nprintf '0\\n1\\n'\n")
    tool.chmod(0o755)
    box.cli("daemon", "start", prepare=False, env=box.environment | {"PATH": f"{box.folder}:/usr/bin:/bin"})
    show = f"echo gpu $CUDA_VISIBLE_DEVICES; {gate()}"
    halves = box.run(show, task_count=2, needs={"GPUS": 0.5})
    whole = box.run(show, needs={"GPUS": 1})
    both = box.run(show, needs={"GPUS": 2})
    for job, task, device in ((halves, 0, 0), (halves, 1, 0), (whole, 0, 1)):
        box.prints(job, f"gpu {device}\n", task)
    assert box.client.why(both).shortfalls[0].quota == "GPUS"
    box.open()
    box.ends(both)
    assert box.output(both) == "gpu 0,1\n"


def test_gpus_may_be_listed_in_the_settings(box):
    box.settings('gpus = [3, "GPU-8f2a"]')
    box.cli("run", "--wait", "--gpus", 2, "--shell", "echo $CUDA_VISIBLE_DEVICES")
    assert box.output("1") == "3,GPU-8f2a\n"
    assert "the limit is 2" in box.cli("run", "--gpus", 3, "--", "true", status=2).stderr


def test_memory_that_is_allowed_but_not_there_is_a_stock_out(box):
    box.cli("quota", "set", "MEMORY_MIB", "900T")
    options = ("--memory", "800T", "--", "true")
    job = box.cli("run", *options).stdout.strip()
    assert box.client.why(job).reason == "STOCKOUT"
    fatal = ("--on-stockout", "fail", *options)
    assert "Failed on a stock-out" in box.cli("run", "--wait", *fatal, status=1).stderr
    assert box.cli("run", "--dry-run", *fatal, status=1).stdout.startswith("Cannot run")
    assert not any(quota.usage for quota in box.client.quotas())


def test_dry_run_tells_the_three_verdicts_and_submits_nothing(box):
    def verdict(*options, status=0):
        return box.cli("run", "--dry-run", *options, "--", "true", status=status).stdout

    box.reaches(box.run(gate(), "hog", needs={"CPUS": 3}), "RUNNING")
    assert verdict() == "Starts now: 1 task, each needing 1 CPUS.\n"
    waits = verdict("--cpus", 2)
    assert "Would wait" in waits
    assert "used by 1 hog (3)" in waits
    assert "Waits for 1 hog to succeed" in verdict("--after", "hog")
    assert "problem: the job wants 9 CPUS" in verdict("--cpus", 9, status=1)
    assert [job.id for job in box.client.jobs()] == ["1"]


def test_fit_shrinks_the_job_and_says_how(box):
    box.settings("gpus = []")
    box.client.set_limit("MEMORY_MIB", 100)
    options = ("--cpus", 96, "--memory", "600G", "--gpus", 8, "--tasks", 2, "--gang")
    notes = box.cli("run", "--fit", "--wait", *options, "--", "true").stderr
    assert "--fit shrank CPUS from 96 to 2, MEMORY_MIB from 614400 to 50, GPUS from 8 to 0." in notes


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/jobs/one",
            {
                "jobs/one/cpu.max": "max 100000",
                "jobs/cpu.max": "150000 100000",
                "jobs/memory.max": "1000",
                "jobs/memory.current": "700",
                "jobs/memory.stat": "inactive_file 200",
            },
        ),
        (
            "3:cpu,cpuacct:/jobs\n2:memory:/jobs",
            {
                "cpu,cpuacct/jobs/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/jobs/cpu.cfs_period_us": "100000",
                "memory/jobs/memory.limit_in_bytes": "1000",
                "memory/jobs/memory.usage_in_bytes": "700",
                "memory/jobs/memory.stat": "total_inactive_file 200",
            },
        ),
    ],
)
def test_a_control_group_bounds_the_defaults(tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    cgroup = Cgroup(tmp_path, tmp_path / "membership")
    assert cgroup.cpus() == [1.5]
    assert cgroup.memory() == [(1000, 500)]
