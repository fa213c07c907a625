"""These tests fail when an action, a state or a level is added and a table of the interface lacks it."""

import pytest

from batch_backend.model.spec import JobSpec
from batch_backend.model.states import (
    FINISHED,
    JOBS_BY_URGENCY,
    TASKS_BY_URGENCY,
    Action,
    Flag,
    Level,
    Outcome,
    State,
)
from batch_backend.model.views import ActionResult
from batch_backend.options.table import JOB_OPTIONS
from batch_tui import formatting, summaries
from batch_tui.cli import cli
from batch_tui.keys import COMMANDS, Keymap
from batch_tui.screens.confirm import ConfirmDialog
from batch_tui.session import Session
from batch_tui.widgets.bars import HEADER_COUNTS
from batch_tui.widgets.logs import STATE_OF_OUTCOME
from batch_tui.widgets.timeline import CELL_OF_OUTCOME


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        pytest.param(summaries.PAST_TENSE, Action, id="past tense"),
        pytest.param(formatting.STATES, State, id="symbols of states"),
        pytest.param(formatting.LEVELS, Level, id="symbols of levels"),
        pytest.param(formatting.FLAGS, Flag, id="words for flags"),
        pytest.param(CELL_OF_OUTCOME, Outcome, id="cells of a timeline"),
        pytest.param(STATE_OF_OUTCOME, Outcome, id="states of outcomes"),
    ],
)
def test_a_table_has_every_key(table, keys):
    assert set(table) == set(keys)


def test_a_progress_bar_counts_each_state_of_a_task_once():
    counted = [state for states in formatting.BAR_SEGMENTS.values() for state in states]
    assert sorted(counted) == sorted(TASKS_BY_URGENCY)


def test_the_header_counts_each_unfinished_or_failed_job_once():
    counted = [state for states in HEADER_COUNTS for state in states]
    assert sorted(counted) == sorted(set(JOBS_BY_URGENCY) - FINISHED | {State.FAILED})


@pytest.mark.parametrize("action", Action)
def test_an_action_has_a_command_a_key_and_a_confirmation(action):
    assert cli.get_command(None, action)
    keyed_action = {Action.RELEASE: Action.HOLD, Action.RESUME: Action.PAUSE}.get(action, action)
    assert keyed_action in {command.action for command in COMMANDS.values()}
    session = Session(client=None, keymap=Keymap({}), read_only=False)
    preview = [ActionResult(target="1", job="1", applied=True, message="", tasks=1)]
    assert list(ConfirmDialog(session, action, preview, hidden_marks=0, unit="task")._effects())


def test_every_job_option_sets_a_field_of_the_spec_or_is_applied_by_name():
    assert {option.field for option in JOB_OPTIONS.values()} - {None} <= set(JobSpec.model_fields)
    applied_by_name = {
        name for name, option in JOB_OPTIONS.items() if not option.field and not option.is_source
    }
    assert applied_by_name == {"folder", "env", "hold", "fit", "null"}
