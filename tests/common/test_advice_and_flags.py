"""Advice and flags are worked out from figures alone."""

import pytest

from batch_backend.engines.common.advice import Evidence, advise
from batch_backend.engines.common.flags import Vitals, sum_up
from batch_backend.model.states import Flag

JOB = Evidence(
    needs={"CPUS": 1, "MEMORY_MIB": 8192},
    limits={"CPUS": 32, "MEMORY_MIB": 16384},
    width=100,
    task_count=100,
    successes=3,
    peak_memory_mib=1126,
    peak_cpus=1,
)


@pytest.mark.parametrize(
    ("facts", "text", "change"),
    [
        (
            {},
            "Asked 8G of memory, used at most 1.1G; with 1.5G, five times as many would run at once.",
            {"memory_mib": 1536},
        ),
        (
            {"width": 7},
            "Asked 8G of memory, used at most 1.1G; with 1.5G, 7 would run at once instead of 2.",
            {"memory_mib": 1536},
        ),
        (
            {"limits": {}},
            "Asked 8G of memory, used at most 1.1G; 1.5G would be enough.",
            {"memory_mib": 1536},
        ),
        (
            {"task_count": 1, "width": 1, "successes": 1},
            "Asked 8G of memory, used at most 1.1G; 1.5G would be enough.",
            {"memory_mib": 1536},
        ),
        (
            {"needs": {"CPUS": 1, "MEMORY_MIB": 100}, "peak_memory_mib": 413, "successes": 0},
            "Asked 100M of memory, used as much as 413M; 768M would cover it.",
            {"memory_mib": 768},
        ),
        (
            {"peak_memory_mib": 15360},
            "Asked 8G of memory, used as much as 15G; 16G would cover it.",
            {"memory_mib": 16384},
        ),
        (
            {"needs": {"CPUS": 1}},
            "Asked for no memory, used as much as 1.1G; with 1.5G, only the 10 that fit would run at once.",
            {"memory_mib": 1536},
        ),
        (
            {"needs": {"CPUS": 8}, "peak_memory_mib": 20, "peak_cpus": 2.04},
            "Asked 8 CPUs, kept at most 2.0 busy; with 2 CPUs, four times as many would run at once.",
            {"cpus": 2},
        ),
        (
            {"needs": {"CPUS": 1}, "peak_memory_mib": 20, "peak_cpus": 3.8},
            "Asked 1 CPU, kept as many as 3.8 busy; 4 would cover it.",
            {"cpus": 4},
        ),
    ],
)
def test_advice_says_what_to_ask_for_and_following_it_ends_it(facts, text, change):
    evidence = JOB._replace(**facts)
    (suggestion,) = advise(evidence)
    assert suggestion.text == text
    assert suggestion.change.stated == change
    quotas = {"memory_mib": "MEMORY_MIB", "cpus": "CPUS"}
    needs = evidence.needs | {quotas[name]: amount for name, amount in change.items()}
    assert advise(evidence._replace(needs=needs)) == []


@pytest.mark.parametrize(
    "facts",
    [
        {"successes": 2},
        {"peak_memory_mib": 0, "peak_cpus": 0},
        {"peak_memory_mib": 5000},
        {"peak_memory_mib": 20000},
        {"needs": {"CPUS": 1, "MEMORY_MIB": 100}, "peak_memory_mib": 12, "peak_cpus": 0.01},
    ],
)
def test_there_is_no_advice_without_evidence_or_gain(facts):
    assert advise(JOB._replace(**facts)) == []


def test_a_job_names_its_worst_task_with_each_flag():
    running = {
        0: Vitals(seconds=5),
        3: Vitals(seconds=200, silent_seconds=130, cpu_percent=0),
        4: Vitals(seconds=200, silent_seconds=70, peak_memory_mib=413, asked_memory_mib=100),
    }
    flags = sum_up("7", 12, running)
    assert flags.counts == {Flag.SILENT: 2, Flag.OVER_MEMORY: 1}
    assert flags.note == "1 over memory · 2 silent"
    assert flags.text == (
        "Task 7.4 is over its memory: it has used 413M, and asked for 100M. Task 7.3, like 1 other, is "
        "silent for 2m. It uses next to no CPU, so it may be waiting for something."
    )


def test_a_lone_task_speaks_for_its_job():
    flags = sum_up("7", 1, {0: Vitals(seconds=90, silent_seconds=90, cpu_percent=99.6)})
    assert flags.note == "silent for 1m"
    assert flags.text == "Running, but silent for 1m. It is busy, at 100% CPU."
    assert sum_up("7", 1, {0: Vitals(seconds=90, peak_memory_mib=413)}).counts == {}
