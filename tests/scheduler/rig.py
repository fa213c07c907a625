"""The real scheduler and store, with a make-believe clock, machine and runner."""

from collections import Counter
from pathlib import Path

from batch_backend.engines.local.context import Context
from batch_backend.engines.local.recorder import Recorder
from batch_backend.engines.local.views.jobs import JobViews
from batch_backend.engines.local.views.why import LocalExplainer
from batch_backend.home import Home
from batch_backend.model.settings import Settings
from batch_backend.model.spec import Dependency, JobSpec, Runnable, Submission
from batch_backend.model.states import Action, Outcome
from batch_backend.scheduler import messages
from batch_backend.scheduler.core import Scheduler
from batch_backend.scheduler.entities import ONE, AttemptResult

ROOMY = messages.Capacity(memory_mib=1e6, free_disk_gb=lambda _: 1e6, gpus=("0", "1"))


def spec(after=(), **fields):
    after = [Dependency(job=str(job), when=when) for job, when in dict(after).items()]
    return JobSpec(name="job", folder="/", runnables=[Runnable(shell="true")], after=after, **fields)


class Runner:
    """Keeps the runner's protocol. It obeys and reports only when told to, so both can be late."""

    def __init__(self):
        self.orders, self.reports = [], []
        self.standby, self.due, self.running = {}, {}, {}
        """Job and task, by attempt id."""
        self.stopped = set()

    def obey(self):
        orders, self.orders = self.orders, []
        for op, attempts in orders:
            if op in ("now", "gang", "standby"):
                (self.standby if op == "standby" else self.due).update(attempts)
                continue
            for attempt in attempts:
                if op == "promote":
                    if attempt in self.standby:
                        self.due[attempt] = self.standby.pop(attempt)
                elif self.standby.pop(attempt, None) or (op == "stop" and self.due.pop(attempt, None)):
                    self.reports.append(messages.Withdrawn(attempt))
                elif op == "stop" and attempt in self.running:
                    self.stopped.add(attempt)

    def end(self, attempt, now, result):
        job, _ = self.running.pop(attempt)
        self.stopped.discard(attempt)
        successor = next((key for key, (other, _) in self.standby.items() if other == job), None)
        if successor and result.outcome in (Outcome.SUCCEEDED, Outcome.FAILED):
            self.due[successor] = self.standby.pop(successor)
        else:
            successor = None
        self.reports.append(messages.Ended(attempt, now, result, successor))


class Rig:
    """With `prompt`, the runner starts and stops tasks at once, as scenarios want."""

    def __init__(self, prompt=True, **limits):
        home = Home(Path("/nonexistent"))
        home.database = ":memory:"
        self.context = Context(home, Settings())
        self.store = self.context.store
        self.now, self.machine, self.prompt = 1e9, ROOMY, prompt
        self.default_limits = {"CPUS": 4} | limits
        self.runner = Runner()
        self.launched = Counter()
        """How often each job and task has really begun."""
        self.jobs = []
        self._recorder = Recorder(self.context, LocalExplainer(self.context))
        self._load()

    def restored(self):
        state = self.store.state
        scheduler = Scheduler(state, self.default_limits | state.limits(), self.now, self.machine)
        scheduler.restore(state.unfinished_jobs(), state.open_attempts(), state.get_meta("last_attempt", 0))
        return scheduler

    def _load(self):
        self.scheduler = self.restored()
        self.state = self.context.state = self.scheduler.world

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
                self.runner.orders.append(
                    (order.mode, {it.id: (it.job, it.task) for it, _ in order.attempts})
                )
            else:
                self.runner.orders.append((order.op, order.attempts))
        self.inspect(decisions)
        if self.prompt and (decisions.orders or self.scheduler.wake_at == self.now):
            self.catch_up()
        return decisions

    def inspect(self, decisions):
        """Sees every decision once it is stored."""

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

    def finish(self, job, task=None, code=0, seconds=1.0):
        """End one running task of the job: the one named, or the first."""
        attempt = next(
            key for key, it in self.runner.running.items() if it[0] == job and task in (None, it[1])
        )
        outcome = Outcome.FAILED if code else Outcome.SUCCEEDED
        self.runner.end(attempt, self.now, AttemptResult(outcome, code, seconds=seconds))
        self.catch_up()

    # What befalls daemon and runner. These follow the supervisor.

    def restart_daemon(self):
        self._load()
        runner = self.runner
        runner.orders.clear()
        self._while_recovering(*runner.reports)
        runner.reports.clear()
        live = runner.standby | runner.due | runner.running
        attempts = list(self.state.attempts.values())
        self._while_recovering(
            *(messages.Withdrawn(it.id) for it in attempts if it.id not in live),
            *(messages.Reconnected(it.id) for it in attempts if it.id in live and it.began),
        )
        attempts = sorted(self.state.attempts.values(), key=lambda it: it.needs is not None)
        runner.orders = [
            ("stop", [it.id for it in attempts if it.stopping]),
            ("withdraw", [it.id for it in attempts if it.recalled and it.needs is None]),
            ("promote", [it.id for it in attempts if it.needs is not None and not it.began]),
        ]
        self.decide()

    def kill_runner(self, rebooted=False, journalled=None):
        """After a reboot, only the first `journalled` reports may have reached the disk."""
        reports, self.runner = self.runner.reports[:journalled], Runner()
        if rebooted:
            self._load()
        self._while_recovering(*reports)
        events = []
        for it in self.state.attempts.values():
            if it.began or rebooted:
                lost = AttemptResult(Outcome.LOST, detail="its runner died")
                events += [messages.Began(it.id, it.granted), messages.Ended(it.id, self.now, lost)]
            else:
                events.insert(0, messages.Withdrawn(it.id))
        self._while_recovering(*events)
        self.runner.orders.clear()
        self.decide()

    def _while_recovering(self, *events):
        machine, prompt = self.machine, self.prompt
        self.machine, self.prompt = machine._replace(halt=messages.Reason.RECOVERING), False
        self.decide(*events)
        self.machine, self.prompt = machine, prompt

    # What people do

    def submit(self, hold=False, **fields):
        submission = Submission(spec=spec(**fields))
        self.jobs.append(job := len(self.jobs) + 1)
        self.decide(
            messages.JobSubmitted(job, submission.spec, hold),
            also=lambda: self.store.submissions.add(job, submission, None),
        )
        return job

    def ask(self, action, job, tasks=None):
        return self.decide(messages.ActionRequested(Action(action), job, tasks and [tasks])).effects[0]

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
        explainer, found = LocalExplainer(self.context), self.state.peek(job)
        return explainer.job(found) if task is None else explainer.task(found, task)

    def task(self, job, index=0):
        return self.state.peek_task(self.state.peek(job), index)

    def running(self, job):
        return sorted(task for other, task in self.runner.running.values() if other == job)

    def usage(self, name="CPUS"):
        return self.state.ledger.usage[name] / ONE
