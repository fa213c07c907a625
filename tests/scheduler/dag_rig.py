"""This module extends the scheduler's rig to DAGs."""

import asyncio
from types import SimpleNamespace

from batch_backend.engines.common.feed import Feed
from batch_backend.engines.local.htcondor import node_loader
from batch_backend.engines.local.htcondor.output_files import OutputFiles
from batch_backend.engines.local.intake import Intake
from batch_backend.engines.local.survey import Survey
from batch_backend.formats.jobfile import read_job
from batch_backend.model.states import State
from batch_backend.scheduler.messages import StartOrder
from tests.scheduler.rig import Rig


class DagRig(Rig):
    """A `DagRig` is the dispatcher of a real intake, node loader and writer of output files."""

    def __init__(self):
        super().__init__(prompt=False, CPUS=2)
        self.dispatcher = SimpleNamespace(
            context=self.context, feed=Feed(), output_files=OutputFiles(self.context), decide=self._decide
        )

    def _decide(self, events, also):
        if also:
            self.decide(*events, also=lambda: also(None))
        else:
            self.decide(*events)

    def inspect(self, decisions):
        """Write the output files, and check that nothing starts before its parents have succeeded."""
        self.store.database.transact(lambda: self.dispatcher.output_files.record(decisions))
        self.dispatcher.output_files.deliver()
        for order in decisions.orders:
            if isinstance(order, StartOrder):
                node = self.state.peek(order.job.progress.script_of or order.job.id)
                for parent in node.spec.after:
                    assert self.state.peek(int(parent.job)).progress.state == State.SUCCEEDED

    def submit_dag(self, text, folder, hold=False):
        submission = read_job(text.encode(), "x.dag", str(folder))
        submission.hold = hold
        asyncio.run(
            Intake(self.dispatcher).submit_in_turns(Survey(submission=submission, problems=[], notes=[]))
        )

    def work_off_backlogs(self):
        """Decide until the scheduler no longer asks to do so at once. Return how many decisions that took."""
        decisions = 0
        while self.scheduler.wake_at == self.now:
            self.decide()
            decisions += 1
            assert decisions < 1000
        return decisions

    def prepare(self, limit=None):
        """Do one round of the node loader, without its threads."""
        loader = node_loader.NodeLoader(self.dispatcher)
        loads = [loader._load_of(job) for job in self.state.to_prepare.values()][:limit]
        asyncio.run(loader._commit([(load, node_loader._read(load, run_commands=False)) for load in loads]))
