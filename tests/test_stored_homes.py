"""Each archive in data/homes is a home that a release wrote. None is ever changed or removed."""

import json
import subprocess
from pathlib import Path

import pytest

from batch_backend.model.logs import ReadQuery
from batch_backend.model.plain import to_json
from batch_backend.model.queries import JobQuery

HOMES = Path(__file__).parent / "data" / "homes"
VERSIONS = sorted(path.name.removesuffix(".tar.xz") for path in HOMES.glob("*.tar.xz"))
REWORDED = {"why", "note", "summary", "reasons", "cause"}
"""Made from the stored facts as they are read, so a later version may put them better."""


def contents(client):
    jobs = list(client.jobs())
    jobs += [node for job in jobs if job.node_count for node in client.jobs(JobQuery(parent=job.id))]
    found = {}
    for job in jobs:
        found[job.id] = client.describe_job(job.id)
        for index in range(0 if job.node_count else min(job.task_count, 6)):
            found[f"{job.id}.{index}"] = task = client.describe_task(job.id, index)
            for attempt in task.attempts:
                chunks = client.read_log(job.id, index, ReadQuery(attempt=attempt.index))
                lines = [(line.time, line.stream, line.text) for chunk in chunks for line in chunk.lines]
                found[f"{job.id}.{index} attempt {attempt.index}"] = lines
    return json.loads(to_json(found))


def only(found, expected):
    """Return `found` without the keys that later versions have added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: only(found.get(key), value) for key, value in expected.items() if key not in REWORDED}
    if isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        return list(map(only, found, expected))
    return found


@pytest.fixture(params=VERSIONS)
def stored(request, loopback_only, box):
    box.home.mkdir(mode=0o700, exist_ok=True)
    archive = HOMES / f"{request.param}.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", box.home], check=True)
    return box


since_0_2_0 = pytest.mark.parametrize("stored", VERSIONS[1:], indirect=True)


def test_every_job_attempt_and_log_is_as_it_was(stored):
    expected = json.loads((stored.home / "expected.json").read_text())
    assert len(expected) > 40
    assert only(contents(stored.client), expected) == only(expected, expected)
    assert [quota.limit for quota in stored.client.quotas() if quota.name == "SEATS"] == [0.5]


def test_what_was_waiting_runs_with_its_items_and_environment(stored):
    stored.cli("release", "held")
    stored.ends("after")
    assert [stored.output("held", task) for task in (0, 1)] == ["kept a b\n", "kept 'c'\n"]


@since_0_2_0
def test_results_and_measurements_are_kept(stored):
    rows = stored.client.results("sweep", where=["model=mlp"])
    assert [(row["seed"], row["loss"]) for row in rows] == [("1", 0.1), ("2", 0.2)]
    assert stored.json("usage", "sweep")["points"]


@since_0_2_0
def test_a_paused_stage_goes_on_with_the_rows_of_its_sheet(stored):
    stored.cli("release", "sheet")
    stored.ends("sheet")
    assert stored.client.why("stage").reason == "PAUSED"
    stored.cli("resume", "stage")
    stored.ends("stage")
    assert (stored.output("sheet", 2), stored.output("stage", 2)) == ("lung, left\n", "S03\n")
    assert stored.client.job("later").state == "QUEUED"


def test_an_end_that_was_only_journalled_is_taken_in(stored):
    stored.ends("journalled", "FAILED")
    task = stored.task("journalled")
    assert task.exit_code == 7
    assert task.counters.launches == 1
    assert stored.output("journalled") == "before\nafter\n"


def test_a_remote_engines_record_is_shown_though_the_engine_is_gone(stored):
    assert [(job["name"], job["state"]) for job in stored.json("jobs", "--on", "gcp", status=3)] == [
        ("remote", "SUCCEEDED")
    ]
