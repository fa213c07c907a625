"""These tests pin the forms in which the scheduler's records are stored, as 0.1.0 wrote them.

A renamed field would not fail to load: it would silently take its default. Fields may only be added.
"""

from dataclasses import fields

import pytest
from pydantic import TypeAdapter

from batch_backend.scheduler.entities import (
    Attempt,
    AttemptResult,
    GangFailure,
    Hold,
    NodeProgress,
    Progress,
    Shortage,
    Task,
)
from batch_backend.scheduler.phases import Phase

STORED_BY_NAME = {
    Progress: """created state started ended reason round held stopped_by waiting_on skipped_by not_before
        shortage stockouts reserving setback gang_failures node script_of returned first_node aborted_by
        announced_below recorded_below successes success_seconds recent_seconds retried_successes
        log_bytes""",
    NodeProgress: """dag index stage admitted cancelled tries retry readings cluster last_cluster script
        script_held scripts pre_returned result decided_by verdict""",
    Attempt: "id job task index granted needs gpus began ended processes recalled held stopping result",
}
LOADED_FROM_COLUMNS = {
    Task: """index attempts failures lost_in_a_row launch_allowance not_before hold dispatches launches
        exceptions reconnects checkpoint_resumes""",
    AttemptResult: "outcome exit_code signal detail seconds cpu_seconds peak_memory_mib log_bytes",
}


@pytest.mark.parametrize("record", STORED_BY_NAME)
def test_a_record_stored_as_json_keeps_its_field_names(record):
    assert {field.name for field in fields(record)} >= set(STORED_BY_NAME[record].split())


@pytest.mark.parametrize("record", LOADED_FROM_COLUMNS)
def test_a_record_loaded_from_columns_keeps_the_order_of_its_fields(record):
    expected = LOADED_FROM_COLUMNS[record].split()
    assert [field.name for field in fields(record)][: len(expected)] == expected


def test_a_record_stored_by_position_keeps_the_order_of_its_fields():
    assert Shortage._fields[:3] == ("resource", "wanted", "available")
    assert GangFailure._fields[:2] == ("task", "then")
    assert Hold._fields[:2] == ("kind", "detail")


def test_the_records_inside_a_stored_progress_load_by_position():
    stored = '{"created":1,"shortage":["gpu",2,0.5],"setback":[3,"retry"],"waiting_on":[[7,"any"]]}'
    progress = TypeAdapter(Progress).validate_json(stored)
    assert progress.shortage == Shortage(resource="gpu", wanted=2, available=0.5)
    assert progress.setback == GangFailure(task=3, then="retry")
    assert progress.waiting_on == [(7, "any")]


def test_phases_keep_their_numbers():
    names = "READY BACKOFF STANDBY ASSIGNED RUNNING CANCELLING HELD SUCCEEDED FAILED CANCELLED SKIPPED"
    names += " BLOCKED PAUSED"
    for number, name in enumerate(names.split()):
        assert Phase[name] == number
