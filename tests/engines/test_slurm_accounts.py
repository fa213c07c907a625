"""These tests check what is known of Slurm's jobs once they have left the queue, on real accounts."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from batch_backend.model.queries import JobQuery
from batch_backend.model.spec import Dependency
from tests.sandbox import until


@pytest.fixture
def on(on_accounted_slurm):
    return on_accounted_slurm


def sbatch(on, *arguments):
    return on.tool("sbatch", "--parsable", *arguments)


def test_what_ended_while_nobody_looked_is_known_also_if_it_never_started(on):
    array = sbatch(on, "--array=0-5%1", "--wrap", "sleep 600")
    held = sbatch(on, "-H", "--wrap", "true")
    on.listed(array)
    on.become(array, "RUNNING", *["PENDING"] * 5)
    parent = on.run(f"{on.gate()}; [ -e fixed ]")
    child = on.run("true", after=[Dependency(job=parent)])
    line = "echo run; [ -e fixed ] || exit 3"
    requeued = on.listed(sbatch(on, "--wrap", f"{on.gate('first')}; {line}")).id
    on.reaches(requeued, "RUNNING")
    on.client.stop_daemon()

    on.tool("scontrol", "requeue", requeued)
    unseen_held = sbatch(on, "-H", "--array=0-29", "--wrap", "true")
    brief = sbatch(on, "--mem=150", "--job-name=a|b\nc", "--wrap", "exit 5")
    on.tool("srun", "--job-name=direct", "true")
    on.tool("scancel", array, held, unseen_held)
    on.open()
    on.open("first")
    on.cluster.forget()

    until(lambda: on.client.job(array).counts == {"CANCELLED": 6})
    assert on.task(array, 0).exit_code == 143
    assert on.client.job(held).state == "CANCELLED"
    assert on.client.job(unseen_held).counts == {"CANCELLED": 30}
    assert on.task(brief).exit_code == 5
    assert on.client.describe_job(brief).needs == {"CPUS": 1, "MEMORY_MIB": 150}
    assert [attempt.outcome for attempt in on.task(requeued).attempts] == ["LOST", "FAILED"]
    assert "cannot read" not in on.output("direct", streams=["system"])
    assert on.client.job(child).state == "SKIPPED"
    on.open("fixed")
    assert f"so will {child}" in on.cli("retry", parent).stdout
    on.ends(child)


def test_an_outage_of_the_accounts_is_told_and_loses_nothing(on):
    seen = on.listed(sbatch(on, "--wrap", f"{on.gate()}; exit 8")).id
    on.reaches(seen, "RUNNING")
    on.client.stop_daemon()
    unseen = sbatch(on, "--wrap", "exit 5")
    on.open()
    on.cluster.forget()
    on.cluster.stop_accounts()
    assert on.client.job(seen).state == "UNKNOWN"
    assert "`sacct " in on.client.overview().alert
    on.client.stop_daemon()
    on.cluster.start_accounts()
    until(lambda: on.client.job(seen).state == "FAILED")
    assert on.task(seen).exit_code == 8
    assert on.listed(unseen).state == "FAILED"
    assert on.client.overview().alert is None

    # A deleted job stays away until it is asked for, by its id or by a time.
    on.cli("delete", seen, unseen)
    assert on.task(seen).exit_code == 8
    long_ago = datetime.now(UTC) - timedelta(days=30)
    assert {row.id for row in on.client.jobs(JobQuery(since=long_ago))} == {seen, unseen}
    assert "no job" in on.cli("why", "999", status=2).stderr


def test_cpu_time_and_memory_come_from_the_accounts(on):
    code = "import time; held = b'x' * 100_000_000; time.sleep(3)"
    job = on.start("--memory", "1500M", "--", sys.executable, "-Sc", code)
    on.ends(job)
    detail = until(lambda: (detail := on.client.describe_job(job)).usage and detail)
    assert 90 < detail.usage.peak_memory_mib < 200
    assert detail.usage.cpu_seconds > 0
    assert detail.advice[0].startswith("Asked 1.5G of memory, used at most")
    on.cluster.forget()
    on.client.stop_daemon()
    assert on.json("results", job)[0]["peakMemoryMib"] == detail.usage.peak_memory_mib
