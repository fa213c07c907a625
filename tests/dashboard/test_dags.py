"""These tests open, resume and draw a DAG in the dashboard."""

import shutil
from pathlib import Path

import pytest

from tests.dashboard.driving import SMALL, dashboard

pytestmark = pytest.mark.anyio


@pytest.fixture
def diamond(box):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "diamond", box.folder, dirs_exist_ok=True)
    box.cli("submit", "diamond.dag", "--wait", status=1)


async def test_a_dag_is_one_row_that_opens_into_its_nodes_at_the_failed_one(box, diamond):
    async with dashboard(box) as person:
        await person.sees("▸ diamond +✗ failed", "Nodes of 1 diamond", "b.sh: not found.*│")
        assert " B " not in person.pane("jobs")
        await person.press("enter")
        await person.is_on("B +✗ failed")
        await person.sees("A +✓ succeeded", "D +– skipped", within="jobs")
        await person.sees(r"\[3✗\]")
        await person.press("k")
        await person.sees("node A is done")
        await person.press("escape")
        await person.is_on("▸ diamond")


async def test_r_resumes_a_dag(box, diamond):
    shutil.copy(box.folder / "b.sh.fixed", box.folder / "b.sh")
    async with dashboard(box, SMALL) as person:
        await person.is_on("diamond")
        await person.press("r")
        await person.sees("Reruns +1 node", "y retry it")
        await person.press("y")
        await person.is_on("diamond +✓ succeeded")
    assert [node.tries for node in box.client.describe_job("1").nodes] == [1, 5, 1, 1]


async def test_the_graph_goes_to_a_node_and_a_deleted_dag_is_left(box, diamond):
    box.run("true", "later")
    async with dashboard(box) as person:
        await person.is_on("later")
        await person.press("j", "d")
        await person.sees("✓ 2 A ─┬─›✗ 3 B ! ─┬─ – 5 D")
        await person.press("j", "enter")
        await person.is_on("C +✓ succeeded")
        box.cli("delete", "1")
        await person.is_on("later")
        assert "Nodes" not in person.text
