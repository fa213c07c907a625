"""A large request is parsed in pieces, to the same value as in one."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Node
from batch_backend.server import bodies, routes

TRICKY_TEXT = st.lists(st.sampled_from(['"', ", ", ",", "}", "{", "]", "[", "\\", "a", "é", "\udc80"])).map(
    "".join
)
VALUES = st.recursive(
    TRICKY_TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TRICKY_TEXT, inner),
    max_leaves=20,
)
DOCUMENTS = st.dictionaries(TRICKY_TEXT, VALUES | st.lists(TRICKY_TEXT), max_size=4)
STYLES = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 1}])


def parse(text, piece):
    """Return what the parser itself makes of the text, and how often it let others in."""
    turns = []

    async def count_turn():
        turns.append(None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "PIECE", piece)
        patch.setattr(bodies, "let_others_in", count_turn)
        return asyncio.run(bodies._Parser(text).document()), len(turns)


@given(DOCUMENTS, STYLES, st.integers(1, 60))
def test_pieces_give_the_value_that_the_whole_does(document, style, piece):
    assert parse(json.dumps(document, **style), piece)[0] == document


@pytest.mark.parametrize(
    "text",
    ['{"a": ["x", "y",]}', '{"a": 1,}', '{"a": ["x" "y"]}', "{1: 2}", '{"a": ["x", "y"', '{"a": 1} 2', "[1]"],
)
@pytest.mark.parametrize("piece", [1, 10, 100])
def test_what_is_no_json_object_is_left_to_the_standard_parser(text, piece):
    with pytest.raises(ValueError, match=r"JSON|Expecting|key"):
        parse(text, piece)


def test_others_are_let_in_between_the_pieces_of_items_values_and_nodes():
    node = {"name": "A", "file": "a.sub", "folder": "/"}
    for document in ({"items": ["x"] * 2000}, {"paramValues": {"n": ["x"] * 2000}}, {"nodes": [node] * 200}):
        parsed, turns = parse(json.dumps(document), 1000)
        assert turns >= 9
    assert parsed == {"nodes": [Node(**node)] * 200}


def test_a_large_submission_arrives_whole_and_a_fault_in_it_is_named(box):
    assert {type(route) for route in routes.router.routes} == {bodies.RouteInTurns}
    items = [f'{number}", "' for number in range(50_000)]
    job = box.run("true", items=items, task_count=len(items), hold=True)
    assert [box.task(job, index).item for index in (0, 31_234, 49_999)] == [
        items[0],
        items[31_234],
        items[-1],
    ]

    dag = read_job(b"".join(b"JOB N%d a.sub NOOP\n" % n for n in range(5000)), "x.dag", str(box.folder))
    dag.nodes[4321].retries = -1
    with pytest.raises(BadInput, match=r"nodes\[4321\]\.retries: "):
        box.client.submit(dag)
