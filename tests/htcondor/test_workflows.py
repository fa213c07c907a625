"""These tests run DAGs here, for what the commands say and for what only we do."""

import shutil
from pathlib import Path

import pytest

from batch_backend.model.queries import JobQuery
from tests.htcondor.dag_cases import BROKEN, DIAMOND, FIRST, FIXED, SECOND
from tests.htcondor.sites import Here, ran
from tests.sandbox import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "diamond"


@pytest.fixture
def site(box):
    return Here(box)


def nodes(box, job):
    return {node["name"]: (node["state"], node["tries"]) for node in box.json("describe", job)["nodes"]}


def test_the_example(box):
    shutil.copytree(EXAMPLE, box.folder, dirs_exist_ok=True)
    first = box.cli("submit", "diamond.dag", "--wait", status=1)
    assert "failed 4 times, last with exit 127" in first.stderr
    assert nodes(box, "diamond") == {
        "A": ("SUCCEEDED", 1),
        "B": ("FAILED", 4),
        "C": ("SUCCEEDED", 1),
        "D": ("SKIPPED", 0),
    }
    assert "b.sh: not found" in box.cli("logs", "diamond.B", "--attempt", 0, "--stream", "stderr").stdout
    assert [job["name"] for job in box.json("jobs")] == ["diamond"]

    shutil.copy(box.folder / "b.sh.fixed", box.folder / "b.sh")
    assert "skipping 2 nodes already done (A, C)" in box.cli("submit", "diamond.dag", "--wait").stderr
    assert [tries for _, tries in nodes(box, "diamond").values()] == [0, 1, 0, 1]
    assert (box.folder / "D.out").read_text() == "node D is done\n"

    assert [path.name for path in box.folder.glob("*rescue*")] == ["diamond.dag.rescue001.old"]
    box.cli("submit", "diamond.dag", "--wait")
    assert [tries for _, tries in nodes(box, "diamond").values()] == [1, 1, 1, 1]


def test_retry_resumes_in_place(site, box):
    site.write({"b.sub": BROKEN})
    site.dag(DIAMOND)
    graph = box.client.graph(site.id)
    assert [(node.name, len(node.after), node.blocks) for node in graph.nodes] == [
        ("A", 0, False),
        ("B", 1, True),
        ("C", 1, False),
        ("D", 2, False),
    ]
    assert box.client.graph(graph.nodes[3].id) == graph
    assert box.client.job(site.id).node_count == 4
    assert [job.parent for job in box.client.jobs(JobQuery(parent=site.id))] == [site.id] * 4

    site.write({"b.sub": FIXED})
    box.cli("retry", site.id)
    assert site.finish() == (True, ran("B", "D"), {})
    assert not (box.folder / FIRST).exists()


def test_resubmit_runs_everything_anew(site, box):
    site.write({"b.sub": BROKEN})
    site.dag(DIAMOND)
    site.write({"b.sub": FIXED})
    box.cli("resubmit", site.id, "--wait")
    assert sorted(site.new_runs()) == ["A", "B", "C", "D"]


def test_a_held_node_says_why_and_its_file_is_read_again(site, box):
    site.write({"b.sub": "executable = stpe\narguments = B 0\nqueue\n"})
    site.start(DIAMOND)
    assert f"cannot execute {box.folder}/stpe" in box.reaches(site.id, "HELD").why
    site.write({"b.sub": 'arguments = "B 0\nqueue\n'})
    box.cli("release", site.id)
    until(lambda: "b.sub, line 1: arguments" in box.client.job(site.id).why)
    site.write({"b.sub": FIXED})
    box.cli("release", site.id)
    assert site.finish() == (True, ran("A", "B", "C", "D"), {})
    assert nodes(box, site.id)["B"] == ("SUCCEEDED", 1)


def test_a_dag_waits_and_is_waited_for_like_any_job(site, box):
    site.write({"b.sub": FIXED, "x.dag": DIAMOND})
    before = box.run("./step before 0", hold=True)
    dag = box.cli("submit", "x.dag", "--after", before, "--hold").stdout.strip()
    after = box.cli("run", "--after", dag, "--", "./step", "after", "0").stdout.strip()
    assert "Held by request" in box.cli("why", dag).stdout
    box.cli("release", dag)
    assert box.json("why", dag)["reason"] == "DEPENDENCY"
    assert "is under way as job" in box.cli("submit", "x.dag", status=2).stderr
    box.cli("release", before)
    box.ends(after)
    order = site.new_runs()
    assert order[:2] == ["before", "A"]
    assert order[-2:] == ["D", "after"]


def test_maxjobs_says_who_is_ahead(site, box):
    site.start('JOB A n.sub\nJOB B n.sub\nVARS A codes="hang"\nCATEGORY ALL_NODES big\nMAXJOBS big 1\n')
    site.has_run("A")
    assert "(MAXJOBS big). It is behind 2 A." in box.cli("why", "x.B").stdout
    box.cli("cancel", "x.A")
    assert site.finish() == (False, ran("A", "B"), {FIRST: {"B"}})


def test_a_node_that_wants_too_much_is_refused_or_fitted(site, box):
    site.write({"x.dag": 'JOB A n.sub\nVARS A request_cpus="64"\n'})
    assert "wants 64 CPUS" in box.cli("submit", "x.dag", status=2).stderr
    assert box.json("submit", "x.dag", "--dry-run", status=1)["verdict"] == "CANNOT_RUN"
    box.cli("submit", "x.dag", "--fit", "--wait")
    assert box.json("describe", "x.A")["needs"] == {"CPUS": 4}


def test_a_service_node_leaves_the_only_cpu_to_the_rest(site, box):
    box.client.set_limit("CPUS", 1)
    assert site.dag('SERVICE S n.sub\nJOB A n.sub\nVARS S codes="hang"\nVARS A codes="0@S"\n').succeeded


def test_what_we_write_has_the_submitters_umask(site, box):
    site.write({"x.dag": 'JOB A n.sub\nVARS A codes="1" log="log" output="out"\n'})
    box.cli("submit", "x.dag", "--wait", status=1, umask=0o007)
    names = (FIRST, "x.dag.nodes.log", "log", "out")
    assert {(box.folder / name).stat().st_mode & 0o777 for name in names} == {0o660}


def test_stopping_everything_does_not_wait_for_final(site, box):
    site.start('JOB A n.sub\nFINAL F n.sub\nVARS A codes="hang"\n')
    site.has_run("A")
    box.cli("daemon", "stop", "--cancel-all")
    assert site.finish() == (False, ran("A"), {FIRST: set()})


def test_final_runs_after_a_cancel(site):
    site.start('JOB A n.sub\nFINAL F n.sub\nVARS A codes="hang"\nVARS F words="$(DAG_STATUS)"\n')
    site.has_run("A")
    site.cancel()
    assert site.finish() == (False, ran("A", "F 4"), {FIRST: set()})


def test_a_retry_that_ends_at_once_still_writes_a_rescue_file(site, box):
    site.write({"x.dag": "JOB A n.sub\nJOB B n.sub NOOP\n"})
    box.cli("cancel", box.cli("submit", "x.dag", "--hold").stdout.strip())
    box.cli("retry", "x.B")
    assert "DONE B" in site.read(SECOND)


def test_a_dag_in_another_folder(site, box):
    site.write({"in/a.sub": "executable = ../step\narguments = A 1\nqueue\n", "in/x.dag": "JOB A a.sub\n"})
    assert "so it runs in" in box.cli("submit", "in/x.dag", "--wait", status=1).stderr
    assert (box.folder / "in" / FIRST).exists()


def test_delete_takes_nodes_scripts_and_logs(site, box):
    assert site.dag("JOB A n.sub\nSCRIPT PRE A /bin/echo hello\n").succeeded
    assert "is part of the DAG" in box.cli("delete", "x.A", status=1).stderr
    box.cli("delete", site.id)
    box.cli("describe", "A", status=2)
    assert not any(path.is_file() for path in (box.home / "logs").rglob("*"))


def test_a_subdag_that_names_itself_is_held(site, box):
    site.start("SUBDAG EXTERNAL S x.dag\n")
    assert "does one name itself?" in box.reaches(site.id, "HELD").why


def test_a_daemon_killed_again_and_again_repeats_no_node(site, box):
    names = [f"N{number}" for number in range(30)]
    lines = [f"JOB {name} n.sub" for name in names] + ["SCRIPT POST ALL_NODES step post 0 $JOB"]
    lines += [f"PARENT {parent} CHILD {child}" for parent, child in zip(names, names[2:], strict=False)]
    site.start("\n".join(lines))
    for name in names[2:-6:5]:
        site.has_run(name)
        box.kill("daemon")
        box.client.start_daemon()
    assert site.finish() == (True, ran(*names, *(f"post {name}" for name in names)), {})
    assert sorted(site.events("x.dag.nodes.log").split()) == sorted(["000", "001", "005", "016"] * 30)


def test_a_lost_node_runs_again_and_spends_no_retry(site, box):
    site.start('JOB A n.sub\nVARS A codes="hang,0"\nSCRIPT POST A step post 0 $RETRY $RETURN\n')
    site.has_run("A")
    site.has_logged("001", "x.dag.nodes.log")
    box.kill("runner")
    assert site.finish() == (True, {"A": 2, "post 0 0": 1}, {})
    assert site.events("x.dag.nodes.log") == "000 001 004 001 005 016"
