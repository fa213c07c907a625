"""These tests check the test clusters themselves, with nothing of batch-tui."""

import sys
from contextlib import closing

import pytest

from tests.rigs.clusters import Pool, Slurm, until_tool_says
from tests.rigs.fixtures import SharedCluster, require
from tests.sandbox import until

WHERE = "import socket; print([name for _, name in socket.if_nameindex() if name.startswith(('e', 'lo'))])"


def test_the_pool_runs_our_python_with_only_loopback(pool, box):
    (box.folder / "where.py").write_text(WHERE)
    job = f"executable = {sys.executable}\narguments = where.py\noutput = out\nlog = log\nqueue"
    pool.stop_controller()
    assert not pool.run("condor_q", "-totals", check=False)
    pool.start_controller()
    pool.run("condor_submit", input=job, cwd=box.folder)
    pool.run("condor_wait", "log", cwd=box.folder)
    assert (box.folder / "out").read_text() == "['lo']\n"


def test_slurm_runs_our_python_with_only_loopback(slurm, box):
    (box.folder / "where.py").write_text(WHERE)
    slurm.stop_controller()
    slurm.start_controller()
    slurm.run("sbatch", "-o", "out", "--gres=gpu:1", "--wrap", f"{sys.executable} where.py", cwd=box.folder)
    out = box.folder / "out"
    until(lambda: out.exists() and out.read_text().endswith("\n"))
    assert out.read_text() == "['lo']\n"


@pytest.mark.cluster
def test_a_shared_pool_has_no_trace_of_an_earlier_test(tmp_path):
    require(Pool)
    job = "executable = /bin/sleep\narguments = 600\nrequest_gpus = 1\nmax_materialize = 3\nqueue 9"
    with closing(SharedCluster(Pool)) as shared:
        with shared.lend() as pool:
            pool.run("condor_submit", input=job, cwd=tmp_path)
            until_tool_says(lambda: "2" in pool.run("condor_q", "-af", "JobStatus"), "a job to run")
            (pool.bin / "condor_q").write_text("#!/bin/sh\nexit 1\n")
        with shared.lend() as pool:
            assert "condor_submit" not in pool.calls()
            assert pool.run("condor_q", "-af", "ClusterId") == ""
            assert pool.run("condor_history", "-af", "ClusterId") == ""
            assert pool.run("condor_status", "-af", "Cpus", "GPUs") == "8 2\n"
        with shared.lend() as same:
            assert same is pool


@pytest.mark.cluster
def test_a_shared_slurm_has_no_trace_of_an_earlier_test(tmp_path):
    require(Slurm)
    with closing(SharedCluster(Slurm)) as shared:
        with shared.lend() as slurm:
            slurm.run("sbatch", "--array=0-9", "--wrap", "sleep 600", cwd=tmp_path)
            until_tool_says(lambda: slurm.run("squeue", "-h", "-t", "running"), "a job to run")
            slurm.run("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=test")
        with shared.lend() as slurm:
            assert "sbatch" not in slurm.calls()
            assert slurm.run("squeue", "-h", "-t", "all") == ""
            assert slurm.run("sinfo", "-hp", "main", "-o%T %C") == "idle 0/4/0/4\n"
        with shared.lend() as same:
            assert same is slurm
