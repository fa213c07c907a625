"""These tests check that the scheduler's promises hold, whatever people, tasks and crashes do."""

import os
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from batch_backend.engines.local import edits
from batch_backend.engines.local.views import quotas
from batch_backend.engines.local.views.tasks import TaskViews
from batch_backend.model.queries import TaskQuery
from batch_backend.model.quotas import SKIP_QUOTA_LABEL
from batch_backend.model.states import TIME_LIMIT_EXIT, Action, Outcome, Reason, State
from batch_backend.model.steering import JobChange
from batch_backend.scheduler import explain
from batch_backend.scheduler.entities import ONE, AttemptResult
from batch_backend.scheduler.messages import ControlOrder, StartOrder
from batch_backend.scheduler.phases import LIVE, UNFINISHED, UNSUCCESSFUL, Phase
from tests.scheduler.rig import ROOMY, Rig

QUOTAS = ("CPUS", "MEMORY_MIB", "GPUS", "LICENCES")
COUNTERS = ("dispatches", "launches", "exceptions", "reconnects", "checkpoint_resumes")

picks = st.integers(0, 50)
shapes = st.sampled_from([{}, {}, {"gang": True}, {"in_order": True}, {"parallelism": 1}, {"parallelism": 2}])
options = {
    "priority": st.integers(-1, 1),
    "retries": st.integers(1, 2),
    "retry_delay": st.just(5),
    "timeout": st.sampled_from([5, 100]),
    "max_launches": st.integers(1, 2),
    "fail_fast": st.just(True),
    "unless_exit": st.just([2]),
    "on_stockout": st.just("fail"),
    "labels": st.just({SKIP_QUOTA_LABEL: "true"}),
    "needs": st.dictionaries(st.sampled_from(QUOTAS), st.sampled_from([0.5, 1, 2]), max_size=2),
    "hold": st.just(True),
    "not_before": st.sampled_from([-5, 5, 150]).map(lambda later: datetime.fromtimestamp(1e9 + later, UTC)),
    "grow": st.just(2),
}
policies = st.lists(st.sampled_from(sorted(options)), max_size=4, unique=True).flatmap(
    lambda names: st.fixed_dictionaries({name: options[name] for name in names})
)
changes = st.one_of(
    st.fixed_dictionaries({name: st.sampled_from(values)})
    for name, values in {
        "parallelism": [0, 1, 3],
        "parallelism_by": [-1, 1],
        "priority": [-1, 2],
        "to_front": [True],
        "retries": [0, 3],
        "timeout": [0, 7],
        "cpus": [0, 0.5, 2],
        "memory_mib": [0, 1],
        "name": ["other"],
    }.items()
)
results = st.sampled_from(
    [(Outcome.SUCCEEDED, 0)] * 3
    + [(Outcome.FAILED, 1), (Outcome.FAILED, 2), (Outcome.HELD, None)]
    + [(Outcome.FAILED, TIME_LIMIT_EXIT), (Outcome.FAILED, 137)]
)


class CheckedRig(Rig):
    latest_time = 0
    """The clock may have been set back since it showed this."""

    def inspect(self, decisions):
        """Check that no start or thaw exceeds a limit, that none is early, and that gangs are whole."""
        state = self.state
        self.latest_time = max(self.latest_time, self.now)
        started = []
        thawed = []
        for order in decisions.orders:
            if isinstance(order, StartOrder) and order.mode != "standby":
                started += [attempt for attempt, _ in order.attempts]
                if order.job.spec.gang:
                    tasks = [attempt.task for attempt, _ in order.attempts]
                    assert tasks == list(range(order.job.spec.task_count))
                    assert len(order.job.holders) == order.job.spec.task_count
            elif isinstance(order, ControlOrder) and order.op in ("promote", "thaw"):
                attempts = [state.attempts[attempt_id] for attempt_id in order.attempts]
                (started if order.op == "promote" else thawed).extend(attempts)
        assert not (started and self.machine.halt)
        exempt = [attempt for attempt in started + thawed if state.jobs[attempt.job].spec.skips_quota]
        for attempt in started:
            job = state.jobs[attempt.job]
            assert not job.progress.waiting_on
            assert not job.progress.paused
            assert not job.spec.not_before or job.spec.not_before.timestamp() <= self.latest_time
            if job.spec.after_each:
                assert state.peek(int(job.spec.after_each)).phases[attempt.task] == Phase.SUCCEEDED
        for attempt in started + thawed:
            if attempt in exempt:
                continue
            for name in attempt.needs.keys() & {"CPUS"} if attempt in thawed else attempt.needs:
                usage = state.ledger.usage[name] - sum(other.needs.get(name, 0) for other in exempt)
                assert usage <= state.ledger.limit(name)


def remembered(state):
    """Return what must survive a restart. A reservation and the end of a back-off are worked out again."""
    jobs = {}
    for job in state.jobs.values():
        open_tasks = [task for task in job.tasks.values() if task.open]
        jobs[job.id] = {
            "run starts": job.phases.starts,
            "run phases": job.phases.phases,
            "spec": job.spec.model_dump(),
            "demand": job.demand,
            "time limit": job.time_limit,
            "progress": replace(job.progress, reserving=[], not_before=job.progress.not_before is None),
            "tasks": {task.index: replace(task, not_before=task.not_before is None) for task in open_tasks},
        }
    return {"attempts": state.attempts, "frozen": state.frozen, "paused": state.paused, "jobs": jobs}


class Scheduling(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = CheckedRig(prompt=False, CPUS=3, GPUS=2, LICENCES=2)
        self.releases = Counter()
        self.counters = {}
        self.widest = Counter()
        """This has the most tasks that each job has ever been allowed at once."""

    def all_jobs(self):
        return [self.rig.state.peek(job) for job in self.rig.jobs]

    @initialize(short_tasks=st.booleans())
    def begin(self, short_tasks):
        """Optionally begin with attempts on standby, which chance alone would seldom bring about."""
        if short_tasks:
            job = self.rig.submit(task_count=9, parallelism=2, retries=1)
            self.rig.catch_up()
            self.rig.finish(job, seconds=0.01)

    @precondition(lambda self: len(self.rig.jobs) < 7)
    @rule(
        tasks=st.integers(1, 4),
        shape=shapes,
        policy=policies,
        after=st.dictionaries(picks, st.sampled_from(["success", "any", "failure"]), max_size=2),
        independent=st.booleans(),
    )
    def submit(self, tasks, shape, policy, after, independent):
        jobs = [] if independent else self.rig.jobs
        after = {jobs[pick % len(jobs)]: when for pick, when in after.items() if jobs}
        self.rig.submit(task_count=tasks, after=after, **shape, **policy)

    @precondition(lambda self: 0 < len(self.rig.jobs) < 7)
    @rule(pick=picks, policy=policies)
    def submit_a_next_stage(self, pick, policy):
        earlier = self.all_jobs()[pick % len(self.rig.jobs)]
        if not earlier.spec.gang:
            self.rig.submit(after_each=str(earlier.id), **policy)

    @precondition(lambda self: self.rig.jobs)
    @rule(pick=picks, change=changes)
    def edit(self, pick, change):
        job = self.all_jobs()[pick % len(self.rig.jobs)]
        if not edits.refusal(self.rig.context, job, Action.EDIT, JobChange(**change)):
            self.rig.ask("edit", job.id, **change)

    @precondition(lambda self: self.rig.jobs)
    @rule(action=st.sampled_from(["pause", "resume"]), pick=picks, task=st.none() | picks)
    def pause_or_resume(self, action, pick, task):
        self.ask(action, pick, task)

    @rule(paused=st.sampled_from([True, False, False]))
    def pause_everything(self, paused):
        self.rig.pause_everything(paused)

    @precondition(lambda self: self.rig.jobs)
    @rule(action=st.sampled_from(["cancel", "retry", "hold", "release"]), pick=picks, task=st.none() | picks)
    def ask(self, action, pick, task):
        job = self.all_jobs()[pick % len(self.rig.jobs)]
        if action == "release":
            self.releases[job.id] += 1
        self.rig.ask(action, job.id, None if task is None else task % job.spec.task_count, force=pick > 25)

    @rule(name=st.sampled_from(QUOTAS), amount=st.sampled_from([0, 0.5, 1, 2, 4]))
    def change_limit(self, name, amount):
        self.rig.limit(name, amount)

    @rule(
        lack=st.sampled_from(
            [{}, {}, {"memory_mib": 0}, {"gpus": ()}, {"slots": 1}, {"halt": Reason.DISK_FULL}]
        )
    )
    def stock_out(self, lack):
        self.rig.machine = ROOMY._replace(**lack)
        self.rig.decide()

    @rule(seconds=st.sampled_from([1, 6, 200, -1000]), noticed=st.booleans())
    def pass_time(self, seconds, noticed):
        self.rig.now += seconds
        if noticed:
            self.rig.decide()

    @rule(limit=st.none() | st.just(1))
    def runner_obeys(self, limit):
        self.rig.runner.obey()
        self.rig.begin(limit)

    @rule(limit=st.none() | st.just(1))
    def runner_reports(self, limit):
        self.rig.report(limit)

    @rule()
    def runner_catches_up(self):
        self.rig.catch_up()

    @precondition(lambda self: self.rig.runner.running or self.rig.runner.orders)
    @rule(pick=picks, result=results, seconds=st.sampled_from([0.01, 3]), reported=st.booleans())
    def finish(self, pick, result, seconds, reported):
        runner = self.rig.runner
        if not runner.running:
            self.runner_obeys(None)
        if runner.running:
            attempt = list(runner.running)[pick % len(runner.running)]
            cause = "out-of-memory" if result == (Outcome.FAILED, 137) else None
            runner.end(attempt, self.rig.now, AttemptResult(*result, seconds=seconds, code=cause))
        if reported:
            self.rig.report()

    @rule(victim=st.sampled_from(["daemon", "daemon", "runner", "machine"]), journalled=st.integers(0, 3))
    def crash(self, victim, journalled):
        if victim == "daemon":
            self.rig.restart_daemon()
        elif victim == "runner":
            self.rig.kill_runner()
        else:
            self.rig.kill_runner(rebooted=True, journalled=journalled)

    @invariant()
    def usage_is_the_sum_of_the_holders(self):
        state = self.rig.state
        total = Counter()
        gpus = Counter()
        for job in state.jobs.values():
            live = list(job.phases.indexes((*LIVE, Phase.STANDBY)))
            assert sorted(attempt.task for attempt in (job.holders | job.standby).values()) == live
            for attempt in job.holders.values():
                total.update(attempt.needs)
                gpus.update({device: min(attempt.needs["GPUS"], ONE) for device in attempt.gpus})
        assert total == state.ledger.usage
        assert all(load <= ONE for load in gpus.values())
        for quota in quotas.quotas(self.rig.context):
            assert abs(quota.usage - sum(holder.amount for holder in quota.holders)) < 0.001

    @invariant()
    def what_really_runs_is_accounted_for(self):
        running = self.rig.runner.running
        assert running.keys() <= self.rig.state.attempts.keys()
        assert len(set(running.values())) == len(running)
        for job in self.all_jobs():
            self.widest[job.id] = max(self.widest[job.id], job.spec.width)
            assert len(self.rig.running(job.id)) <= self.widest[job.id]

    @invariant()
    def the_runner_freezes_and_limits_what_it_should(self):
        runner = self.rig.runner
        for attempt in self.rig.state.attempts.values():
            job = self.rig.state.jobs[attempt.job]
            assert attempt.is_frozen or attempt.stopping or not (attempt.paused or job.progress.paused)
            if attempt.is_frozen and attempt.needs is not None:
                assert "CPUS" not in attempt.needs
            if attempt.id in runner.running and not runner.orders:
                assert (attempt.id in runner.frozen) == attempt.is_frozen
                assert runner.limits[attempt.id] == attempt.timeout

    @invariant()
    def each_task_of_a_stage_follows_its_own(self):
        for job in self.all_jobs():
            for index in range(job.spec.task_count if job.spec.after_each else 0):
                earlier = self.rig.state.peek(int(job.spec.after_each)).phases[index]
                if job.phases[index] == Phase.READY:
                    assert earlier == Phase.SUCCEEDED
                elif job.phases[index] == Phase.BLOCKED:
                    assert earlier in UNFINISHED
                elif job.phases[index] == Phase.SKIPPED:
                    assert earlier in UNSUCCESSFUL

    @invariant()
    def launches_never_pass_the_limit(self):
        for (job, index), launches in self.rig.launched.items():
            if limit := self.rig.state.peek(job).spec.max_launches:
                assert launches <= limit + self.releases[job]
            assert self.rig.runner.reports or self.rig.task(job, index).launches >= launches

    @invariant()
    def counters_never_fall(self):
        for job in self.all_jobs():
            for index in range(job.spec.task_count):
                task = self.rig.state.peek_task(job, index)
                now = [getattr(task, name) for name in COUNTERS]
                before = self.counters.get((job.id, index), now)
                assert all(old <= new for old, new in zip(before, now, strict=True))
                assert task.exceptions <= task.launches <= task.dispatches
                self.counters[job.id, index] = now

    @invariant()
    def everything_waiting_has_a_true_reason(self):
        state = self.rig.state
        for job in self.all_jobs():
            row = self.rig.row(job.id)
            assert row.why or row.state in (State.RUNNING, State.SUCCEEDED)
            for task in TaskViews(self.rig.context).page(job, TaskQuery(), 0).rows:
                assert task.why or task.state in (State.RUNNING, State.SUCCEEDED)
            if not job.phases.counts[Phase.READY]:
                continue
            wait = explain.why_not_started(state, job)
            assert wait.reason != Reason.STARTING, "it could start, and did not"
            for short in wait.shortfalls:
                assert short.usage + short.reserved + short.wanted > short.limit - 0.001
            if wait.reason == Reason.DEPENDENCY:
                assert not any(state.peek(other).progress.state.finished for other in wait.jobs)

    @invariant()
    def the_store_holds_everything(self):
        assert remembered(self.rig.restored().state) == remembered(self.rig.state)

    def teardown(self):
        """Check that everything that can fit runs and that, with room for all, nothing is left."""
        rig = self.rig
        rig.machine = ROOMY._replace(gpus=tuple("01234567"))
        rig.pause_everything(False)
        self.run_to_a_standstill()
        for job in rig.state.jobs:
            assert rig.why(job).reason in (Reason.NEVER_FITS, Reason.DEPENDENCY)
        for name in QUOTAS:
            rig.limit(name, 100)
        self.run_to_a_standstill()
        assert not rig.state.jobs
        assert not rig.state.frozen
        assert not rig.state.ledger.owed_cpus
        assert not any(rig.state.ledger.usage.values())
        assert not rig.store.state.open_attempts()

    def run_to_a_standstill(self):
        rig = self.rig
        for _ in range(200):
            rig.sleep(200)
            released = [job for job in list(rig.state.jobs) if rig.ask("release", job).applied]
            rig.catch_up()
            moving = rig.state.attempts.keys() - rig.runner.frozen
            busy = bool(moving or rig.state.timers or released)
            for attempt in sorted(rig.runner.running.keys() - rig.runner.frozen):
                rig.runner.end(attempt, rig.now, AttemptResult(Outcome.SUCCEEDED, 0, seconds=1))
            rig.report()
            if not busy:
                return
        raise AssertionError("it never settles")


TestScheduling = Scheduling.TestCase
TestScheduling.settings = settings(
    max_examples=int(os.environ.get("SCHEDULER_EXAMPLES", "40")), stateful_step_count=40
)
