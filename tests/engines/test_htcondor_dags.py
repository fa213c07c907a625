"""These tests check DAGs that the pool's own DAGMan runs."""

import re

import pytest

from batch_backend.model.queries import JobQuery
from tests.sandbox import until

DIAMOND = (
    "JOB A n.sub\nJOB B n.sub\nJOB C n.sub\nJOB D n.sub\nPARENT A CHILD B C\nPARENT B C CHILD D\nRetry B 2\n"
)


@pytest.fixture
def on(on_pool):
    """Return the pool's sandbox, with n.sub. A node does what the file `NAME.does` says, if there is one."""
    on_pool.write("n.sh", "#!/bin/sh\necho $1 >> ran\necho node $1\n[ -e $1.does ] || exit 0\n. ./$1.does\n")
    on_pool.write(
        "n.sub", "executable = n.sh\narguments = $(JOB)\noutput = $(JOB).out\nerror = $(JOB).err\nqueue\n"
    )
    return on_pool


def nodes(on, dag):
    return {node.name: (node.state, node.tries) for node in on.client.describe_job(dag).nodes}


def test_the_diamond_from_condor_submit_dag_fails_and_is_rescued(on):
    on.write("diamond.dag", DIAMOND)
    on.write("A.does", on.gate())
    on.write("B.does", "no-such-script")
    dag = on.listed(re.search(r"cluster (\d+)", on.tool("condor_submit_dag", "diamond.dag"))[1]).id
    on.become(dag, "RUNNING", "PENDING", "PENDING", "PENDING")
    graph = {node.name: node for node in on.client.graph(dag).nodes}
    assert graph["D"].after == [graph["B"].id, graph["C"].id]
    assert graph["A"].blocks is True
    assert graph["D"].reason == "DEPENDENCY"
    on.prints(graph["A"].id, "node A")
    on.open()
    row = on.ends(dag, "FAILED")
    assert row.name == "diamond"
    assert row.node_count == 4
    assert [job["id"] for job in on.json("jobs")] == [dag]
    assert nodes(on, dag) == {
        "A": ("SUCCEEDED", 1),
        "B": ("FAILED", 3),
        "C": ("SUCCEEDED", 1),
        "D": ("SKIPPED", 0),
    }
    assert re.match("Node B failed with exit 127: .*no-such-script", on.client.why(dag).text)
    assert [attempt.exit_code for attempt in on.task(graph["B"].id).attempts] == [127] * 3
    assert len(list(on.client.jobs(JobQuery(parent=dag)))) == 4
    assert on.output(dag, 2) == "node C\n"

    assert "skipping 2 nodes" in on.cli("submit", "diamond.dag", "--dry-run").stdout
    (on.folder / "B.does").unlink()
    again = on.cli("retry", dag).stdout.split()[-1]
    on.ends(again)
    assert nodes(on, again) == {
        "A": ("SUCCEEDED", 0),
        "B": ("SUCCEEDED", 1),
        "C": ("SUCCEEDED", 0),
        "D": ("SUCCEEDED", 1),
    }
    assert sorted(on.lines("ran")) == list("ABBBBCD")
    assert nodes(on, dag)["B"] == ("FAILED", 3)
    on.cli("delete", dag)
    assert list(on.client.jobs(JobQuery(parent=dag))) == []
    assert len(on.json("jobs")) == 1


def test_scripts_decide_and_a_dag_that_ended_unseen_is_whole(on):
    on.write(
        "scripts.dag",
        "JOB saved n.sub\nJOB spoilt n.sub\nJOB early n.sub\nJOB idle n.sub NOOP\nPARENT saved CHILD idle\n"
        "SCRIPT POST saved /bin/true\nSCRIPT POST spoilt /bin/false\nSCRIPT PRE early /bin/false\n",
    )
    on.write("saved.does", "exit 5")
    dag = on.cli("submit", "scripts.dag").stdout.strip()
    on.client.stop_daemon()
    on.tool("condor_wait", "scripts.dag.dagman.log")
    on.ends(dag, "FAILED")
    assert on.states(dag) == ["SUCCEEDED", "FAILED", "FAILED", "SUCCEEDED"]
    assert "POST script" in on.client.why(dag, 1).text
    assert "PRE script" in on.client.why(dag, 2).text


def test_a_held_node_shows_and_the_dag_is_released_held_and_cancelled(on):
    on.write("held.sub", "executable = n.sh\narguments = H\noutput = later/out\nqueue\n")
    on.write("held.dag", "JOB H held.sub\nJOB Z n.sub\nPARENT H CHILD Z\n")
    on.write("H.does", on.gate())
    dag = on.cli("submit", "held.dag").stdout.strip()
    assert "Node H: Held: its output file" in on.reaches(dag, "HELD").why
    (on.folder / "later").mkdir()
    on.cli("release", dag)
    until(lambda: on.lines("ran"))
    on.cli("hold", dag)
    on.become(dag, "RUNNING", "HELD")
    on.cli("cancel", dag)
    on.ends(dag, "CANCELLED")
    on.become(dag, "CANCELLED", "SKIPPED")


def test_a_faulty_graph_is_explained_and_a_finished_dag_needs_force(on):
    on.write("bad.dag", "JOB A n.sub\nPARENT A CHILD b\n")
    done = on.cli("submit", "bad.dag")
    assert "probably give up" in done.stderr
    assert "bad.dag" in on.ends(done.stdout.strip(), "FAILED").why
    on.write("one.dag", "JOB A n.sub\n")
    dag = on.cli("submit", "one.dag").stdout.strip()
    after = on.start("--after", dag, "--shell", "echo after >> ran")
    on.ends(after)
    assert "--force" in on.cli("submit", "one.dag", status=2).stderr
    on.cli("submit", "one.dag", "--force", "--wait")
    assert on.lines("ran") == ["A", "after", "A"]
