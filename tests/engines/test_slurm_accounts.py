"""These tests check what is known of Slurm's jobs once they have left the queue, on real accounts."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from batch_backend.model.queries import JobQuery
from batch_backend.model.spec import Dependency
from batch_backend.model.states import Action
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
    killed, highest = (sbatch(on, "--wrap", f"exit {code}") for code in (137, 128))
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
    assert "It may have been 137 (SIGKILL), which sacct prints as 9." in on.client.why(killed).text
    assert on.task(highest).exit_code == 128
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
    assert "may be missing" in on.cli("why", unseen, status=3).stderr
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


def test_facts_steps_cpu_time_and_memory_are_shown(on):
    code = "import time; held = b'x' * 100_000_000; time.sleep(3)"
    job = on.start("--memory", "1500M", "--", sys.executable, "-Sc", code)
    stepped = on.listed(sbatch(on, "-t3", "-oits.log", "--wrap", f"srun sh -c 'exit 9'; {on.gate()}")).id
    on.reaches(stepped, "RUNNING")
    facts = on.client.describe_job(stepped).facts
    assert facts.pop("Time left")
    assert facts == {
        "Partition": "main",
        "Account": "lab",
        "QOS": "normal",
        "Slurm's limit": "3m",
        "Node": "node1",
        "Log files": f"{on.folder}/its.log",
    }
    on.open()
    until(lambda: "Steps" in on.task(stepped).facts)
    assert "0 sh: failed, exit 9" in on.cli("describe", f"{stepped}.0").stdout
    on.ends(job)
    detail = until(lambda: (detail := on.client.describe_job(job)).usage and detail)
    assert 90 < detail.usage.peak_memory_mib < 200
    assert detail.usage.cpu_seconds > 0
    assert detail.advice[0].startswith("Asked 1.5G of memory, used at most")
    on.cluster.forget()
    on.client.stop_daemon()
    (row,) = on.json("results", job)
    assert row["peakMemoryMib"] == detail.usage.peak_memory_mib
    assert row["memoryEfficiency"] == pytest.approx(row["peakMemoryMib"] / 1500, abs=0.001)
    assert row["cpuEfficiency"] == pytest.approx(detail.usage.cpu_seconds / row["seconds"], abs=0.001)
    assert on.client.results(job)[0]["cpuEfficiency"] == row["cpuEfficiency"]
    assert f"\t{row['memoryEfficiency']:.0%}" in on.cli("results", job, "--sort", "-mem_eff").stdout
    header = on.cli("results", job, "--csv").stdout.splitlines()[0]
    assert header.endswith("peakMemoryMib,cpuEfficiency,memoryEfficiency")


SWEEP = """#!/bin/sh
#SBATCH --array=1-3,10-14:2%2 -o logs/%x_%A_%a.out
#SBATCH -e logs/%x_%A_%a.err  # a remark
echo "$SLURM_ARRAY_TASK_ID $1 $SLURM_MEM_PER_NODE" >> ran
[ "$SLURM_MEM_PER_NODE" -gt 200 ] || case $SLURM_ARRAY_TASK_ID in
    2|12) echo "MemoryError: task $SLURM_ARRAY_TASK_ID" >&2; exit 3;;
esac
[ "$SLURM_ARRAY_TASK_ID" != 3 ] || [ "$FIXED" ] || no-such-program
"""


def test_only_the_failed_tasks_of_a_plain_sbatch_run_again(on):
    (on.folder / "logs").mkdir()
    on.write("sweep.sbatch", SWEEP)
    job = sbatch(on, "--mem", "150", "-t3", "sweep.sbatch", "$(touch${IFS}injected)")
    wrapped = sbatch(on, "--array=4", "--wrap", "echo a; false")
    on.cluster.forget()

    until(lambda: all(group.line for group in on.client.describe_job(job).failures))
    failures = on.client.describe_job(job).failures
    assert [(group.line, group.tasks) for group in failures] == [
        ("MemoryError: task 2", [2, 12]),
        ("sweep.sbatch: 8: no-such-program: not found", [3]),
    ]
    (refused,) = on.client.act(Action.RETRY, wrapped, preview=True)
    assert not refused.applied
    assert "give that command with --command" in refused.message
    (preview,) = on.client.act(Action.RETRY, job, preview=True)
    assert "sbatch --mem 150 -t3 --array=2-3,12%2 " in preview.caveat
    assert on.json("resubmit", job, "--dry-run")["problems"] == []

    (on.folder / "ran").unlink()
    on.cli("retry", job, "--memory", "300M")
    on.client.stop_daemon()
    on.cluster.forget()
    assert sorted(on.lines("ran")) == [f"{index} $(touch${{IFS}}injected) 300" for index in (12, 2, 3)]
    until(lambda: on.client.job(job).counts == {"SUCCEEDED": 5, "FAILED": 1})
    assert [attempt.exit_code for attempt in on.task(job, 12).attempts] == [3, 0]
    assert on.output(job, 12, attempt=0) == "MemoryError: task 12\n"
    assert [attempt.granted_memory_mib for attempt in on.task(job, 12).attempts] == [150, 300]
    assert on.output(job, 3, attempt=1).endswith("no-such-program: not found\n")

    on.cli(
        "retry", wrapped, "--command", "sbatch --wrap 'echo $SLURM_ARRAY_TASK_ID $MINE'", "--env", "MINE=a b"
    )
    on.cli("retry", job, env=on.environment | {"FIXED": "1"})
    on.ends(wrapped)
    assert on.output(wrapped, 4) == "4 a b\n", on.output(wrapped, 4, streams=["system"])
    on.ends(job)
    assert on.lines("ran")[-1].endswith(" 300")
    assert [attempt.exit_code for attempt in on.task(job, 3).attempts] == [127, 127, 0]
    assert {row.id for row in on.client.jobs()} == {job, wrapped}
    assert not (on.folder / "injected").exists()


def test_the_limits_of_a_qos_and_an_account_are_quotas_and_a_wait_has_their_numbers(on):
    on.tool("sacctmgr", "-i", "modify", "account", "lab", "set", "GrpTRES=cpu=3")
    holder = on.listed(sbatch(on, "--qos=one", "-t5", "--wrap", on.gate())).id
    on.reaches(holder, "RUNNING")
    second, too_long, too_wide, wide = (
        on.listed(sbatch(on, *options, "--wrap", "true")).id
        for options in (["--qos=one", "-t5"], ["--qos=one", "-t30"], ["-c4"], ["-c3"])
    )
    why = on.says(second, "The QOS one allows 1 running task, and has 1 running task now.")
    assert [holder.job for holder in why.shortfalls[0].holders] == [holder]
    on.says(wide, "The account lab allows 3 CPUs, and has 1 CPU now. It wants 3 CPUs.")
    assert on.says(too_wide, "It asks for 4 CPUs, and the account lab allows 3 CPUs").reason == "NEVER_FITS"
    on.says(too_long, "It asks for 30m, and the QOS one allows 10m, so it will not start.")
    quotas = {quota.name: (quota.usage, quota.limit) for quota in on.client.quotas()}
    assert quotas["QOS_ONE_JOBS"] == (1, 1)
    assert quotas["ACCOUNT_LAB_CPUS"] == (1, 3)
    waiters = {quota.name: {waiter.job for waiter in quota.waiters} for quota in on.client.quotas()}
    assert second in waiters["QOS_ONE_JOBS"]
    assert waiters["ACCOUNT_LAB_CPUS"] == {wide, too_wide}
    forecast = on.json("run", "--dry-run", "--site", "qos=one", "--timeout", "30m", "--shell", "true")
    assert "the QOS one allows 10m" in forecast["notes"][0]
    assert on.json("run", "--dry-run", "--shell", "true")["verdict"] == "STARTS_NOW"
    on.open()
    on.ends(second)
    on.ends(wide)
    until(lambda: on.client.quotas()[0].usage == 0, "the gauges, which follow a poll later")
    assert on.json("run", "--dry-run", "--cpus", 3, "--shell", "true")["verdict"] == "STARTS_NOW"
