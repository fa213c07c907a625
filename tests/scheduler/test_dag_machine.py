"""These tests check that a DAG keeps to its graph and ends, whatever people, nodes and crashes do."""

import os
import re
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from batch_backend.engines.local.views.graph import job_graph
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.engines.local.views.tasks import TaskViews
from batch_backend.formats.htcondor import rescue
from batch_backend.model.queries import TaskQuery
from batch_backend.model.states import Outcome, State
from batch_backend.scheduler.dag import backlog, graph
from batch_backend.scheduler.entities import AttemptResult
from tests.scheduler.dag_rig import DagRig
from tests.scheduler.test_state_machine import picks, remembered, results

FILES = {
    "one.sub": "executable = a\nqueue",
    "two.sub": "executable = a\nmax_retries = 1\nqueue 2",
    "held.sub": "executable = a\nhold = true\nperiodic_hold = NumJobStarts > 0\nqueue",
}
INNER = "JOB X one.sub\nJOB Y one.sub\nPARENT X CHILD Y"
KINDS = [*(f"JOB {{0}} {file}" for file in FILES), "JOB {0} one.sub NOOP", "SUBDAG EXTERNAL {0} {0}.dag"]
# In each of these, {0} is a node's name and {1} is that of the node before it.
RULES = [
    "RETRY {0} 1",
    "RETRY {0} 2 UNLESS-EXIT 2",
    "SCRIPT PRE {0} a",
    "SCRIPT POST {0} a $RETURN",
    "SCRIPT DEFER 2 5 POST {0} a",
    "PRE_SKIP {0} 2",
    "ABORT-DAG-ON {0} 2",
    "CATEGORY {0} few",
    "PARENT N0 CHILD {0}",
    "PARENT {1} CHILD {0}",
    "PARENT {1} CHILD {0}",
]
EXTRAS = ["FINAL F one.sub", "FINAL F one.sub\nSCRIPT PRE F a", "SERVICE S one.sub", "DONE N1"]
nodes = st.tuples(st.sampled_from(KINDS), st.lists(st.sampled_from(RULES), max_size=4))


class Workflow(RuleBasedStateMachine):
    @initialize(
        declared=st.lists(nodes, min_size=2, max_size=4),
        extras=st.lists(st.sampled_from(EXTRAS), max_size=2, unique_by=lambda line: line.split()[0]),
        hold=st.sampled_from([False, False, True]),
        nodes_per_decision=st.sampled_from([1, 2, backlog.NODES_PER_DECISION]),
    )
    def submit(self, declared, extras, hold, nodes_per_decision):
        self.pace = mock.patch.object(backlog, "NODES_PER_DECISION", nodes_per_decision)
        self.pace.start()
        self.rig = DagRig()
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        for name, text in (FILES | {f"N{number}.dag": INNER for number in range(4)}).items():
            (self.folder / name).write_text(text)
        lines = []
        for number, (kind, rules) in enumerate(declared):
            for line in (kind, *rules):
                if number > 0 or not line.startswith("PARENT"):
                    lines.append(line.format(f"N{number}", f"N{number - 1}"))
        self.rig.submit_dag("\n".join([*lines, *extras, "MAXJOBS few 1"]), self.folder, hold=hold)

    def all_jobs(self):
        return list(map(self.rig.state.peek, self.rig.store.database.column("SELECT id FROM jobs")))

    @rule(action=st.sampled_from(["cancel", "retry", "hold", "release"]), pick=picks, task=st.none() | picks)
    def ask(self, action, pick, task):
        jobs = self.all_jobs()
        job = jobs[pick % len(jobs)]
        self.rig.ask(action, job.id, None if task is None else task % job.spec.task_count)

    @rule(action=st.sampled_from(["pause", "resume"]), pick=picks, task=st.none() | picks)
    def pause_or_resume(self, action, pick, task):
        self.ask(action, pick, task)

    @rule(paused=st.booleans())
    def pause_everything(self, paused):
        self.rig.pause_everything(paused)

    @rule(limit=st.none() | st.just(1))
    def prepare(self, limit):
        self.rig.prepare(limit)

    @rule(limit=st.none() | st.just(1))
    def runner_obeys(self, limit):
        self.rig.runner.obey()
        self.rig.begin(limit)

    @rule(result=results, pick=picks, times=st.integers(1, 4))
    def move_on(self, result, pick, times):
        for _ in range(times):
            self.rig.prepare()
            self.rig.catch_up()
            if self.rig.runner.running:
                self.finish(pick, result, reported=True)

    @precondition(lambda self: self.rig.runner.running)
    @rule(pick=picks, result=results, reported=st.booleans())
    def finish(self, pick, result, reported):
        runner = self.rig.runner
        attempt = list(runner.running)[pick % len(runner.running)]
        runner.end(attempt, self.rig.now, AttemptResult(*result, seconds=1))
        if reported:
            self.rig.report()

    @rule(victim=st.sampled_from(["daemon", "runner"]))
    def crash(self, victim):
        if victim == "daemon":
            self.rig.restart_daemon()
        else:
            self.rig.kill_runner()

    @invariant()
    def the_store_holds_everything(self):
        assert remembered(self.rig.restored().state) == remembered(self.rig.state)

    @invariant()
    def every_row_has_a_reason_and_a_dag_shows_its_nodes(self):
        context = self.rig.context
        for job in self.all_jobs():
            row = JobViews(context).detail(job)
            assert row.why or row.state in (State.RUNNING, State.SUCCEEDED)
            tasks = TaskViews(context).page(job, TaskQuery(), 0).rows
            if graph.is_dag(job):
                assert len(job_graph(context, job).nodes) == len(tasks)
                for task, node in zip(tasks, row.nodes, strict=True):
                    assert task.state == node.state or not (task.state.finished or node.state.finished)

    @invariant()
    def maxjobs_holds(self):
        busy = [job for job in self.rig.state.jobs.values() if job.holders and job.spec.node]
        assert sum(job.spec.node.category == "few" for job in busy) <= 1

    @invariant()
    def a_dag_that_has_ended_has_nothing_left_and_a_true_rescue_file(self):
        dag = JobViews(self.rig.context).detail(self.rig.state.peek(1))
        if dag.state.finished:
            assert not self.rig.state.jobs
            assert all(job.has_ended for job in self.all_jobs())
        if dag.state in (State.FAILED, State.CANCELLED):
            done = {node.name for node in dag.nodes if node.state == State.SUCCEEDED} - {"F", "S"}
            assert rescue.read_done(rescue.existing_paths(str(self.folder / "x.dag"))[-1]).keys() == done

    def teardown(self):
        if not hasattr(self, "rig"):
            return
        with self.temporary, ExitStack() as undo:
            undo.callback(self.pace.stop)
            self.run_to_the_end()
            stories = defaultdict(str)
            event_log = (self.folder / "x.dag.nodes.log").read_text()
            for code, job in re.findall(r"(?m)^(\d+) \((.*?)\)", event_log):
                stories[job] += f"{code} "
            # A job is submitted (000), may be evicted (004), held (012) or released (013), then ends (005)
            # or is removed (009), and may have a POST script (016). It executes (001) before some of those.
            for story in stories.values():
                assert re.fullmatch("000 (001 004 |(001 )?012 |013 )*(001 005 |009 )(016 )?", story), story

    def run_to_the_end(self):
        rig = self.rig
        rig.pause_everything(False)
        for _ in range(100):
            for job in self.all_jobs():
                if not job.has_ended and not job.has_backlog:
                    rig.ask("release", job.id)
            rig.work_off_backlogs()
            rig.sleep(200)
            rig.prepare()
            rig.catch_up()
            for attempt in list(rig.runner.running):
                rig.runner.end(attempt, rig.now, AttemptResult(Outcome.SUCCEEDED, 0, seconds=1))
            rig.report()
            if not rig.state.jobs:
                return
        raise AssertionError(f"it never ends: {[rig.row(job).why for job in rig.state.jobs]}")


TestWorkflow = Workflow.TestCase
TestWorkflow.settings = settings(
    max_examples=int(os.environ.get("SCHEDULER_EXAMPLES", "40")), stateful_step_count=25
)
