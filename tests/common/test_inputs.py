"""These tests pick tasks by their parameters, and find what sets a group of failures apart."""

import random

import pytest

from batch_backend.engines.common.distinction import group_inputs
from batch_backend.engines.remote.records import TaskRange
from batch_backend.engines.remote.tables import RemoteTaskTable
from batch_backend.model.params import Axis, Numbers, TaskParams
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import State
from batch_backend.model.targets import ranges_of
from tests.common.remote import remote_job


def grid(**values):
    return TaskParams([Axis(names=[name], count=len(column)) for name, column in values.items()], values)


SWEEP = grid(lr=["1", "2", "3"], model=["mlp", "cnn"], seed=["0", "1", "2", "3"])


def inputs(params, failed, unfinished=()):
    succeeded = set(range(params.task_count)) - set(failed) - set(unfinished)
    return group_inputs(params, sorted(failed), ranges_of(succeeded))


def test_the_fewest_values_that_separate_are_named():
    found = inputs(SWEEP, SWEEP.select(["model=cnn"]))
    assert found.distinction == "all have model=cnn; no task with model=cnn succeeded"
    assert inputs(SWEEP, [7, 15, 23]).common == {"model": "cnn", "seed": "3"}


def test_a_column_of_a_table_separates_and_a_constant_one_does_not():
    values = {"site": ["x"] * 12, "sample": list("abcdefghijkl"), "batch": list("112112112112")}
    table = TaskParams([Axis(names=list(values), count=12)], values)
    assert inputs(table, [2, 5, 8, 11]).common == {"batch": "2"}


def test_a_value_that_only_sometimes_fails_is_said_to():
    params = grid(seed=list(map(str, range(60))), model=["mlp", "cnn"])
    found = inputs(params, range(1, 120, 4))
    assert found.distinction == "all have model=cnn, though some tasks with model=cnn succeeded"


def test_a_few_failures_are_named_and_nothing_is_made_of_them():
    items = TaskParams.of_items(["a", "b c", "d", "e"])
    assert inputs(items, [1]).sentence == " It has item='b c'."
    assert inputs(items, [0, 2]).sentence == " They have item=a and item=d."


def test_nothing_is_said_while_few_have_finished():
    assert inputs(SWEEP, [4, 5], unfinished=range(6, 24)).common == {}


@pytest.mark.parametrize("size", [2, 3, 4, 8])
def test_chance_is_seldom_taken_for_a_pattern(size):
    draw = random.Random(size)
    claims = sum(bool(inputs(SWEEP, draw.sample(range(24), size)).common) for _ in range(500))
    assert claims <= 10


def page(params, **query):
    tasks = [
        TaskRange(first=0, count=10, state=State.SUCCEEDED),
        TaskRange(first=10, count=params.task_count - 10, state=State.PENDING),
    ]
    job = remote_job("1", State.RUNNING, tasks=tasks, params=params)
    return RemoteTaskTable(job, TaskQuery(**query), 0).page(TaskQuery(**query), 0)


def test_the_matches_of_a_huge_grid_are_paged_and_anchored():
    params = TaskParams([Axis(names=[name], count=10, numbers=Numbers(first=0)) for name in "abcdefg"], {})
    found = page(params, where=["g=3"], anchor="5000003", lead=1, limit=3, fold=True)
    assert (found.total, found.anchor) == (10**6, 500_000)
    assert [row.index for row in found.rows] == [4_999_993, 5_000_003, 5_000_013]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("seed=", 24),
        ("seed=3 mo", 6),
        ("seed=3 model='cn", 3),
        ("seed=3 succ", 2),
        ("seed=9", 0),
        ("x=1", 0),
        ("CNN", 12),
    ],
)
def test_a_filter_works_while_it_is_typed(text, count):
    assert page(SWEEP, text=text).total == count


def test_a_small_sweep_is_not_folded():
    assert [row.params for row in page(SWEEP, fold=True).rows] == [SWEEP.of(task) for task in range(24)]
