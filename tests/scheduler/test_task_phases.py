"""`TaskPhases` against a plain list with a phase for each task."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batch_backend.scheduler.phases import TRANSITIONS, InvalidTransition, Phase
from batch_backend.scheduler.task_phases import TaskPhases

SIZE = 20
spans = st.builds(range, st.integers(0, SIZE), st.integers(0, SIZE + 2))
phases = st.sampled_from(Phase)


@given(st.lists(st.tuples(spans, phases), max_size=40), st.sets(phases, min_size=1), spans)
def test_runs_behave_as_a_list(moves, wanted, within):
    runs, plain, stored = TaskPhases(SIZE, [(0, Phase.READY)]), [Phase.READY] * SIZE, {0: Phase.READY}
    for span, new in moves:
        sources = [phase for phase in Phase if new in TRANSITIONS[phase]]
        expected = [index for index in span if index < SIZE and plain[index] in sources]
        assert [index for moved in runs.move(sources, new, span) for index in moved] == expected
        for index in expected:
            plain[index] = new
        stored = {start: phase for start, phase in (stored | runs.changes).items() if phase is not None}
        runs.changes.clear()
    for it in (runs, TaskPhases(SIZE, sorted(stored.items()))):
        assert [it[index] for index in range(SIZE)] == plain
        assert it.counts == [plain.count(phase) for phase in Phase]
        assert all(left != right for left, right in pairwise(it.phases))
        matching = [index for index in range(SIZE) if plain[index] in wanted]
        assert it.first(*wanted) == next(iter(matching), None)
        assert [index for span in it.find(wanted, within) for index in span] == [
            index for index in matching if index in within
        ]


def test_a_move_that_the_table_does_not_list_is_refused():
    with pytest.raises(InvalidTransition):
        TaskPhases(3, [(0, Phase.READY)]).set(range(1), Phase.SUCCEEDED)
