"""These tests check the parts of the dashboard that need no screen."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batch_backend.model.errors import BadInput
from batch_backend.model.states import Action
from batch_backend.model.views import ActionResult
from batch_tui import formatting, graph_layout, summaries
from batch_tui.first_jobs import FirstJobs
from batch_tui.keys import COMMANDS, Keymap
from batch_tui.widgets.lines import Piece, fit, fold, skip, width_of
from batch_tui.widgets.opening import Opening
from tests.sandbox import until

lines = st.lists(st.builds(Piece, st.text("ab 漢é", max_size=12)), max_size=4)


def text(line):
    return "".join(piece.text for piece in line)


@given(lines, st.integers(0, 40))
def test_lines_are_fitted_and_shifted_by_cells(line, cells):
    assert width_of(fit(line, cells)) == cells
    assert width_of(skip(line, cells)) == max(0, width_of(line) - cells)


@given(lines, st.integers(2, 20))
def test_folding_loses_nothing_and_overruns_nothing(line, width):
    rows = fold(line, width)
    assert "".join(map(text, rows)) == text(line)
    assert max(map(width_of, rows)) <= width


def test_one_failure_in_a_million_gets_a_cell():
    bar = formatting.bar({"SUCCEEDED": 999_999, "FAILED": 1}, 10)
    assert bar == [("■" * 9, "green"), ("x", "red")]


def test_results_are_counted_by_their_detail_however_their_messages_are_worded():
    results = [
        ActionResult(target=job, job=job, name="a", applied=False, message=f"{job} a: no", detail="refused")
        for job in "12"
    ]
    results.append(ActionResult(target="3", job="3", name="a", applied=True, message="3 a: done"))
    assert summaries.of_results(Action.CANCEL, results) == "2 jobs refused, 1 job cancelled"


def test_no_two_commands_share_a_key_and_none_that_destroys_is_easy_to_hit():
    keys = [key for command in COMMANDS.values() for key in command.keys.split()]
    assert len(keys) == len(set(keys))
    destructive = {key for command in COMMANDS.values() if command.mutates for key in command.keys.split()}
    assert not destructive & {"backspace", "ctrl+d", "ctrl+k"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cancle": "x"}, "Did you mean 'cancel'"),
        ({"cancel": "ctl+x"}, "Did you mean 'ctrl+x'"),
        ({"cancel": "x", "retry": "x"}, "cancel and retry both have 'x'"),
    ],
)
def test_a_wrong_keymap_is_refused_with_the_fix(keys, words):
    with pytest.raises(BadInput) as refusal:
        Keymap(keys)
    assert words in str(refusal.value)


@st.composite
def graphs(draw):
    count = draw(st.integers(1, 8))
    return {
        str(job): [str(parent) for parent in draw(st.sets(st.integers(0, job - 1), max_size=3))]
        if job
        else []
        for job in range(count)
    }


def reachable(parents):
    found = {}
    for job in graph_layout.depths(parents):
        found[job] = {ancestor for parent in parents[job] for ancestor in (parent, *found[parent])}
    return found


@given(graphs())
def test_a_drawing_shows_exactly_the_dependencies_that_there_are(parents):
    """Read the lines back as a person would: along each row, and up and down each upright."""
    if not (drawing := graph_layout.lay_out(parents)):
        return
    spots = {(spot.column, row): spot for spot, row in drawing.rows.items()}
    junctions = drawing.junctions()
    assert len(spots) == len(drawing.rows)

    def sources(column, row):
        if junctions.get((column - 1, row), "   ")[2] != "─":
            return []
        low = high = row
        while junctions[column - 1, low][1] in "┴┼┘┤└├│":
            low -= 1
        while junctions[column - 1, high][1] in "┬┼┐┤┌├│":
            high += 1
        fed = [(column - 1, at) for at in range(low, high + 1) if junctions[column - 1, at][0] == "─"]
        return [job for at in fed for job in (sources(*at) if spots[at].to else [spots[at].job])]

    read = {spot.job: sources(*at) for at, spot in spots.items() if not spot.to}
    assert reachable(read) == reachable(parents)


def test_trees_and_diamonds_are_drawn_and_tangles_are_not():
    assert graph_layout.lay_out(
        {"a": [], "b": ["a"], "c": ["a"], "d": ["b"], "e": ["b"], "f": ["c"], "g": ["d", "e", "f"]}
    )
    assert not graph_layout.lay_out({"a": [], "b": [], "c": ["a"], "d": ["a", "b"]})


def test_the_first_frame_names_the_newest_jobs_that_fit(box):
    for name in ("old", "[b]middle", "new"):
        box.ends(box.run("true", name=name))
    first_jobs = FirstJobs(box.home, "local")
    lines = Opening(until(lambda: first_jobs.rows)).paint(120, 14)
    words = ["".join(piece.text for piece in line).split() for line in lines]
    assert words[3:] == [["ID", "NAME", "STATE"], ["3", "new", "succeeded"], ["2", "[b]middle", "succeeded"]]
