"""These tests run the examples that tell the stories, as their comments say to."""

import json
from pathlib import Path

from batch_backend.model.states import Action
from tests.sandbox import until

EXAMPLES = Path(__file__).parents[2] / "examples"


def submit(box, name, *options, **cli):
    return box.cli("submit", EXAMPLES / f"{name}.yaml", *options, **cli)


def test_which_attempt_am_i(box):
    submit(box, "attempts", "--wait")
    attempts = box.json("describe", "attempts.0")["attempts"]
    assert [attempt["exitCode"] for attempt in attempts] == [3] * 6 + [4] * 6 + [0]
    assert box.cli("logs", "attempts", "--attempt", 6).stdout.startswith(
        "attempt 6, 6 retries left\nhalf-way"
    )
    assert box.output("attempts").startswith("attempt 12, 0 retries left\nlast attempt")
    assert "Attempt 6 failed: exit 4" in box.output("attempts", attempt=6, streams=["system"])


def test_pages_of_errors_that_arent_and_parallel_is_a_requirement(box):
    box.client.set_limit("CPUS", 1)
    blocker = box.run("sleep 600", needs={"CPUS": 0.1})
    submit(box, "gang")
    assert "Its 24 tasks start together" in box.cli("why", "gang").stdout
    assert box.client.job("gang").counts == {"PENDING": 24}
    box.client.act(Action.CANCEL, blocker)
    box.ends("gang")
    lines = list(map(json.loads, box.cli("logs", "gang", "--json").stdout.splitlines()))
    assert {(line["stream"], line["level"]) for line in lines} == {("stdout", "info"), ("stderr", "info")}
    assert sum("ready" in line["text"] for line in lines) == 24
    assert sum("exchanged" in line["text"] for line in lines) == 24
    assert box.cli("logs", "gang.3", "--level", "warning").stdout == ""
    assert "barrier ready" in box.output("gang", 3, streams=["system"])
    assert "barrier" not in box.output("gang", 3)


def test_this_must_never_run_twice(box):
    submit(box, "never-twice")
    box.prints("never-twice", "payment sent")
    box.kill("daemon")
    box.reaches("never-twice", "RUNNING")
    box.kill("runner")
    assert "If it is safe to run once more" in box.reaches("never-twice", "HELD").why
    counters = box.json("describe", "never-twice.0")["counters"]
    assert counters == {
        "dispatches": 1,
        "launches": 1,
        "exceptions": 1,
        "reconnects": 1,
        "checkpointResumes": 0,
    }
    assert len((box.folder / "payments.txt").read_text().splitlines()) == 1


def test_who_has_my_quota(box):
    box.cli("quota", "set", "SSD_TOTAL_GB", 500)
    submit(box, "quota-holder")
    submit(box, "quota-waiter")
    why = box.cli("why", "finetune").stdout
    assert "SSD_TOTAL_GB: limit 500, usage 394, wanted 118; used by 1 train (394)." in why
    assert "Should start by" in why
    box.cli("cancel", "train")
    box.ends("finetune")
    assert [past["reason"] for past in box.json("describe", "finetune")["reasons"]] == ["QUOTA"]


def test_a_stock_out_leaks_nothing_and_its_cycle_folds(box):
    box.settings("gpus = []")
    for name, limit in (("CPUS", 8), ("GPUS", 1), ("SSD_TOTAL_GB", 16000)):
        box.client.set_limit(name, limit)
    assert box.json("submit", "--dry-run", EXAMPLES / "stockout.yaml")["needs"]["SSD_TOTAL_GB"] == 3115
    submit(box, "stockout")
    until(lambda: box.client.describe_job("stockout").events[-1].count > 1)
    events = box.json("describe", "stockout")["events"][1:]
    assert [event["description"] for event in events] == [
        "Job state is set from QUEUED to SCHEDULED.",
        "Stock-out: quota allows it, but it wants 1 GPU and 0 is free.",
        "Job state is set from SCHEDULED to SCHEDULED_PENDING_QUEUED.",
        "Job state is set from SCHEDULED_PENDING_QUEUED to QUEUED.",
    ]
    assert all(event["count"] > 1 for event in events)
    assert not any(quota.usage for quota in box.client.quotas())
    assert "--fit shrank" in submit(box, "stockout", "--fit", "--wait").stderr
