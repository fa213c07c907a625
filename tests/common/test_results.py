"""These tests read results, and search output, through a real daemon."""

import gzip
import json
import shlex

import pytest

from batch_backend.model.errors import BadInput
from batch_backend.model.logs import ReadQuery
from batch_backend.model.queries import TaskQuery
from batch_backend.model.results import GrepQuery, ResultQuery
from batch_backend.model.states import Action
from tests.sandbox import gate, until


def matches(box, pattern, **query):
    pages = box.client.grep(GrepQuery(pattern=pattern, **query))
    return [(match.job, match.task, match.attempt, match.text) for page in pages for match in page.matches]


def test_results_are_live_and_sorted(box):
    items = ["10", "9", "x\udcff\n", "-1"]
    line = f"echo loss={{}}; [ {{}} != 9 ] || {{ {gate()}; echo loss=11; }}"
    job = box.run(line, task_count=4, items=items, parallelism=1)

    def order(sort, **query):
        return [
            row.index
            for row in box.client.result_rows(job, ResultQuery(metrics=["loss"], sort=sort, **query))
        ]

    until(lambda: order("loss") == [1, 0, 2, 3])
    box.open()
    box.ends(job)
    assert order("loss") == [3, 0, 1, 2]
    assert order("-loss", limit=1) == [1, 0, 3, 2]
    assert order("item") == [3, 1, 0, 2]
    assert order("-index", tasks="1-3", limit=2) == [3, 2, 1]
    assert [row.params["item"] for row in box.client.result_rows(job)] == items
    assert [row.index for row in box.client.tasks(job, TaskQuery(where=[f"item={items[2]}"]))] == [2]
    with pytest.raises(BadInput, match="Did you mean 'loss'"):
        order("los")
    with pytest.raises(BadInput, match="not a regular expression"):
        box.client.result_page(job, ResultQuery(metrics=["x=("]))


def test_a_search_covers_attempts_jobs_and_nodes_and_gives_up_a_hopeless_pattern(box):
    retried = box.run("echo try $BATCH_TASK_RETRY_ATTEMPT; exit 1", retries=1)
    (box.folder / "n.sub").write_text("shell = echo try $(who) " + "a" * 40 + "!\nqueue who in (x, y)\n")
    (box.folder / "w.dag").write_text("JOB A n.sub\n")
    dag = box.cli("submit", "w.dag", "--wait").stdout.strip()
    box.ends(retried, "FAILED")
    node = box.client.describe_job(dag).nodes[0].job
    assert box.task(node, 1).params == {"who": "y"}
    assert matches(box, "TRY", job=retried, ignore_case=True) == [(retried, 0, 1, "try 1")]
    everything = [match[:3] for match in matches(box, "try", all_attempts=True, limit=1)]
    assert everything == [(retried, 0, 0), (retried, 0, 1), (node, 0, 0), (node, 1, 0)]
    with pytest.raises(BadInput, match="given up"):
        matches(box, "(a+)+$")
    assert [match[:2] for match in matches(box, "try", job=dag)] == [(node, 0), (node, 1)]
    assert [match[:2] for match in matches(box, "try", where=["who=y"])] == [(node, 1)]


def test_bytes_that_are_not_text_are_flagged_and_can_be_had_raw(box):
    job = box.run("echo hello | gzip")
    box.ends(job)
    assert any(chunk.altered for chunk in box.client.read_log(job, 0, ReadQuery(plain=True)))
    assert gzip.decompress(b"".join(chunk.data for chunk in box.client.read_raw(job))) == b"hello\n"


def test_a_retry_that_does_not_apply_gives_advice_that_works(box):
    task = {"runnables": [{"script": {"text": "[ $KIND = good ]"}}]}
    environments = [{"variables": {"KIND": kind}} for kind in ("good", "bad", "good")]
    job = box.submit(json.dumps({"taskGroups": [{"taskSpec": task, "taskEnvironments": environments}]}))
    box.ends(job, "FAILED")
    (group,) = box.client.describe_job(job).failures
    assert group.examples == [{"KIND": "bad"}]
    (result,) = box.client.act(Action.RETRY, job, failure=44)
    assert result.detail == f"has no failure group 44; its failed tasks are in group {group.id}"
    (result,) = box.client.act(Action.RETRY, f"{job}.0,2")
    box.cli(*shlex.split(result.message.split("`")[1])[1:])
    box.ends(job, "FAILED")
    assert [row.tries for row in box.client.tasks(job)] == [2, 1, 2]


def test_a_search_that_two_workers_share_keeps_its_order_through_any_limit(box):
    job = box.run("echo hit $BATCH_TASK_INDEX", task_count=250)
    box.ends(job)
    for limit in (100, 130, 1000):
        found = matches(box, "hit", job=job, limit=limit)
        assert [text for *_, text in found] == [f"hit {index}" for index in range(250)]
