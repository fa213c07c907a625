"""These tests compare `TaskPhases` with a plain list, and check the tables that are keyed by `Phase`."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batch_backend.model.states import Reason, State
from batch_backend.scheduler.phases import LIVE, TRANSITIONS, UNFINISHED, WAITING, InvalidTransition, Phase
from batch_backend.scheduler.task_phases import TaskPhases

SIZE = 20
spans = st.builds(range, st.integers(0, SIZE), st.integers(0, SIZE + 2))
phases = st.sampled_from(Phase)


@given(st.lists(st.tuples(spans, phases), max_size=40), st.sets(phases, min_size=1), spans)
def test_runs_behave_as_a_list(moves, wanted, within):
    runs = TaskPhases(SIZE, [(0, Phase.READY)])
    plain = [Phase.READY] * SIZE
    stored = {0: Phase.READY}
    for span, new in moves:
        sources = [phase for phase in Phase if new in TRANSITIONS[phase]]
        expected = [index for index in span if index < SIZE and plain[index] in sources]
        assert [index for moved in runs.move(sources, new, span) for index in moved] == expected
        for index in expected:
            plain[index] = new
        stored = {start: phase for start, phase in (stored | runs.changes).items() if phase is not None}
        runs.changes.clear()
    reloaded = TaskPhases(SIZE, sorted(stored.items()))
    for actual in (runs, reloaded):
        assert [actual[index] for index in range(SIZE)] == plain
        assert actual.counts == [plain.count(phase) for phase in Phase]
        assert all(left != right for left, right in pairwise(actual.phases))
        matching = [index for index in range(SIZE) if plain[index] in wanted]
        assert actual.first(*wanted) == next(iter(matching), None)
        assert list(actual.indexes(wanted)) == matching
        found = [index for span in actual.find(wanted, within) for index in span]
        assert found == [index for index in matching if index in within]


def test_a_move_that_the_table_does_not_list_is_refused():
    with pytest.raises(InvalidTransition):
        TaskPhases(3, [(0, Phase.READY)]).set(range(1), Phase.SUCCEEDED)


def test_the_table_of_transitions_has_a_way_into_and_out_of_every_phase():
    assert TRANSITIONS.keys() == set(Phase)
    assert all(TRANSITIONS.values())
    assert set().union(*TRANSITIONS.values()) == set(Phase)


def test_phases_are_numbered_without_gaps_as_counts_are_listed_by_number():
    assert list(Phase) == list(range(len(Phase)))


def test_the_unfinished_phases_are_those_whose_state_is_unfinished():
    assert set(UNFINISHED) == {phase for phase in Phase if not phase.state.finished}


def test_each_unfinished_phase_is_waiting_or_on_standby_or_live():
    assert sorted([*WAITING, Phase.STANDBY, *LIVE]) == sorted(UNFINISHED)


@pytest.mark.parametrize("phase", [phase for phase in Phase if phase not in UNFINISHED])
def test_a_final_phase_shares_its_name_with_a_state_and_a_reason(phase):
    assert phase.state == State[phase.name]
    assert phase.name in Reason.__members__
