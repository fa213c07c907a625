"""This module runs the real scheduler and store against a fake clock, machine and runner."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from batch_backend.engines.common.params import follow_each
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.recorder import Recorder
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.home import Home
from batch_backend.model.settings import Settings
from batch_backend.model.spec import Dependency, JobSpec, Runnable, Submission
from batch_backend.model.states import Action, Outcome, Reason
from batch_backend.model.steering import JobChange
from batch_backend.scheduler import messages
from batch_backend.scheduler.core import Scheduler
from batch_backend.scheduler.entities import ONE, AttemptResult

ROOMY = messages.Capacity(memory_mib=1e6, free_disk_gb=lambda _: 1e6, gpus=("0", "1"))


def spec(after=None, **fields):
    """Return a spec. `after` says how each job that it comes after must end, by id."""
    dependencies = [Dependency(job=str(job), when=when) for job, when in (after or {}).items()]
    return JobSpec(name="job", folder="/", runnables=[Runnable(shell="true")], after=dependencies, **fields)


class TaskId(NamedTuple):
    job: int
    index: int


class FakeRunner:
    """A `FakeRunner` keeps the runner's protocol. It obeys and reports only when told, so both can be late.

    `standby`, `due` and `running` each hold a `TaskId` by attempt id.
    """

    def __init__(self):
        self.orders = []
        self.reports = []
        self.standby = {}
        self.due = {}
        self.running = {}
        self.stopped = set()
        self.frozen = set()
        self.limits = {}
        """This has the time limit of each attempt, by id."""

    def obey(self):
        orders, self.orders = self.orders, []
        for op, attempts in orders:
            if op == "standby":
                self.standby.update(attempts)
            elif op in ("now", "gang"):
                self.due.update(attempts)
            elif op == "limit":
                self.limits.update(attempts)
            elif op == "freeze":
                self.frozen.update(attempts)
            elif op == "thaw":
                self.frozen.difference_update(attempts)
            else:
                for attempt in attempts:
                    self._control(op, attempt)

    def _control(self, op, attempt):
        if attempt in self.standby:
            task = self.standby.pop(attempt)
            if op == "promote":
                self.due[attempt] = task
            else:
                self.reports.append(messages.Withdrawn(attempt))
        elif op == "stop" and attempt in self.due:
            del self.due[attempt]
            self.reports.append(messages.Withdrawn(attempt))
        elif op == "stop" and attempt in self.running:
            self.stopped.add(attempt)
            self.frozen.discard(attempt)

    def end(self, attempt, now, result):
        job = self.running.pop(attempt).job
        self.stopped.discard(attempt)
        siblings = [other for other, task in self.standby.items() if task.job == job]
        successor = None
        if siblings and result.outcome in (Outcome.SUCCEEDED, Outcome.FAILED):
            successor = siblings[0]
            self.due[successor] = self.standby.pop(successor)
        self.reports.append(messages.Ended(attempt, now, result, successor))


class Rig:
    """A `Rig` does the dispatcher's job in a test. With `prompt`, tasks start and stop at once."""

    def __init__(self, prompt=True, **limits):
        home = Home(Path("/nonexistent"))
        home.database = ":memory:"
        self.context = Context(home, Settings())
        self.store = self.context.store
        self.now = 1e9
        self.context.clock = lambda: self.now
        self.machine = ROOMY
        self.prompt = prompt
        self.default_limits = {"CPUS": 4} | limits
        self.runner = FakeRunner()
        self.launched = Counter()
        """This counts how often each task has really begun, by `TaskId`."""
        self.jobs = []
        self._recorder = Recorder(self.context, LocalExplainer(self.context))
        self._load()

    def restored(self):
        """Return a new scheduler, built from the store as a new daemon would."""
        stored = self.store.state
        scheduler = Scheduler(stored, self.default_limits | stored.limits(), self.now, self.machine)
        scheduler.restore(
            stored.unfinished_jobs(),
            stored.open_attempts(),
            stored.get_meta("last_attempt", 0),
            stored.is_paused(),
        )
        return scheduler

    def _load(self):
        self.scheduler = self.restored()
        self.state = self.context.state = self.scheduler.state

    def decide(self, *events, also=lambda: None):
        decisions = self.scheduler.decide(events, self.now, self.machine)

        def write():
            also()
            self.store.state.save(decisions)
            self.store.state.set_meta("last_attempt", self.state.last_attempt_id)
            self._recorder.record(decisions)

        self.store.database.transact(write)
        for order in decisions.orders:
            if isinstance(order, messages.StartOrder):
                tasks = {attempt.id: TaskId(attempt.job, attempt.task) for attempt, _ in order.attempts}
                self.runner.orders.append((order.mode, tasks))
                self.runner.orders.append(("limit", {each.id: each.timeout for each, _ in order.attempts}))
            elif isinstance(order, messages.TimeLimitOrder):
                self.runner.orders.append(("limit", dict.fromkeys(order.attempts, order.seconds)))
            else:
                self.runner.orders.append((order.op, order.attempts))
        self.inspect(decisions)
        if self.prompt and (decisions.orders or self.scheduler.wake_at == self.now):
            self.catch_up()
        return decisions

    def inspect(self, decisions):
        """A subclass can check every decision here, once it is stored."""

    # What the runner does

    def begin(self, limit=None):
        for attempt in list(self.runner.due)[:limit]:
            task = self.runner.running[attempt] = self.runner.due.pop(attempt)
            self.launched[task] += 1
            self.runner.reports.append(messages.Began(attempt, self.now))

    def report(self, limit=None):
        reports = self.runner.reports[:limit]
        del self.runner.reports[:limit]
        self.decide(*reports)

    def catch_up(self):
        self.runner.obey()
        self.begin()
        for attempt in sorted(self.runner.stopped):
            self.runner.end(attempt, self.now, AttemptResult(Outcome.CANCELLED, 143, 15))
        self.report()

    def finish(self, job, task=None, code=0, seconds=1.0, cause=None):
        """End one running task of the job: the one named, or the first."""
        running = self.runner.running
        attempt = next(
            key for key in running if running[key].job == job and task in (None, running[key].index)
        )
        outcome = Outcome.FAILED if code else Outcome.SUCCEEDED
        self.runner.end(attempt, self.now, AttemptResult(outcome, code, seconds=seconds, code=cause))
        self.catch_up()

    # Crashes of the daemon and the runner. These do as the supervisor does.

    def restart_daemon(self):
        self._load()
        runner = self.runner
        runner.orders.clear()
        self._while_recovering(*runner.reports)
        runner.reports.clear()
        live = runner.standby | runner.due | runner.running
        attempts = self.state.attempts
        withdrawn = [messages.Withdrawn(key) for key in attempts if key not in live]
        reconnected = [messages.Reconnected(key) for key in attempts if key in live and attempts[key].began]
        self._while_recovering(*withdrawn, *reconnected)
        standby = [attempt for attempt in attempts.values() if attempt.needs is None]
        holders = [attempt for attempt in attempts.values() if attempt.needs is not None]
        runner.orders = [
            ("stop", [attempt.id for attempt in standby + holders if attempt.stopping]),
            ("withdraw", [attempt.id for attempt in standby if attempt.recalled]),
            ("freeze", [attempt.id for attempt in attempts.values() if attempt.is_frozen]),
            ("thaw", [attempt.id for attempt in attempts.values() if not attempt.is_frozen]),
            ("limit", {attempt.id: attempt.timeout for attempt in attempts.values()}),
            ("promote", [attempt.id for attempt in holders if not attempt.began]),
        ]
        self.decide()

    def kill_runner(self, rebooted=False, journalled=None):
        """Replace the runner. After a reboot, only its first `journalled` reports may be on the disk."""
        reports = self.runner.reports[:journalled]
        self.runner = FakeRunner()
        if rebooted:
            self._load()
        self._while_recovering(*reports)
        events = []
        for attempt in self.state.attempts.values():
            if attempt.began or rebooted:
                lost = AttemptResult(Outcome.LOST, detail="its runner died")
                events += [
                    messages.Began(attempt.id, attempt.granted),
                    messages.Ended(attempt.id, self.now, lost),
                ]
            else:
                events.insert(0, messages.Withdrawn(attempt.id))
        self._while_recovering(*events)
        self.runner.orders.clear()
        self.decide()

    def _while_recovering(self, *events):
        halted = self.machine._replace(halt=Reason.RECOVERING)
        with mock.patch.multiple(self, machine=halted, prompt=False):
            self.decide(*events)

    # What people do

    def submit(self, hold=False, **fields):
        submission = Submission(spec=spec(**fields))
        if earlier := submission.spec.after_each:
            tasks = self.state.peek(int(earlier)).spec.task_count
            submission = follow_each(
                submission, earlier, tasks, self.store.submissions.task_params(int(earlier))
            )
        job = len(self.jobs) + 1
        self.jobs.append(job)
        self.decide(
            messages.JobSubmitted(job, submission.spec, hold),
            also=lambda: self.store.submissions.add(job, submission, None),
        )
        return job

    def ask(self, action, job, task=None, force=False, **change):
        """Request an action on one task or the whole job, and return its effect."""
        tasks = None if task is None else [range(task, task + 1)]
        change = JobChange(**change) if change else None
        return self.decide(messages.ActionRequested(Action(action), job, tasks, force, change)).effects[0]

    def pause_everything(self, paused=True):
        self.decide(messages.EverythingPaused(paused), also=lambda: self.store.state.set_paused(paused))

    def limit(self, name, amount):
        self.decide(
            messages.LimitChanged(name, amount), also=lambda: self.store.state.set_limit(name, amount)
        )

    def sleep(self, seconds):
        self.now += seconds
        self.decide()

    # What people see

    def row(self, job):
        return JobViews(self.context).row(self.state.peek(job))

    def job_state(self, job):
        return self.row(job).state

    def why(self, job, task=None):
        explainer = LocalExplainer(self.context)
        found = self.state.peek(job)
        return explainer.job(found) if task is None else explainer.task(found, task)

    def task(self, job, index=0):
        return self.state.peek_task(self.state.peek(job), index)

    def running(self, job):
        return sorted(task.index for task in self.runner.running.values() if task.job == job)

    def frozen(self, job):
        running = self.runner.running
        return sorted(
            running[key].index for key in self.runner.frozen & running.keys() if running[key].job == job
        )

    def phases(self, job):
        found = self.state.peek(job)
        return [found.phases[index].name for index in range(found.spec.task_count)]

    def usage(self, name="CPUS"):
        return self.state.ledger.usage[name] / ONE
