"""This module runs the script of a cluster job with plain bash, as a worker would."""

import os
import subprocess
import uuid

from batch_backend.engines.cluster.folder import JobFolder
from batch_backend.engines.cluster.journal import read_journal
from batch_backend.engines.cluster.script import Dialect, ScriptPlace, job_files
from batch_backend.model.params import Axis
from batch_backend.model.spec import JobSpec, Runnable, Submission

_DIALECT = Dialect(task="$1", submit_id="$2", hold=":")
_ENVIRONMENT = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"}


class ScriptedJob:
    """A `ScriptedJob` is the files of one job, whose tasks run in `root/work`.

    `what` is a shell line or a list of runnables. Each name in `values` adds an axis to `params`.
    """

    def __init__(self, root, what, values=None, *, params=(), environment=None, earlier="", **spec):
        self.work = root / "work"
        self.work.mkdir(exist_ok=True)
        values = values or {}
        spec = JobSpec(
            name="job",
            folder=str(self.work),
            runnables=[Runnable(shell=what)] if isinstance(what, str) else what,
            params=[*params, *(Axis(names=[name], count=len(column)) for name, column in values.items())],
            **spec,
        )
        self.submission = Submission(
            spec=spec, param_values=values, environment=_ENVIRONMENT | (environment or {})
        )
        self.folder = JobFolder(root / "jobs", uuid.uuid4().hex)
        place = ScriptPlace(_DIALECT, str(self.folder.path), str(earlier))
        self.folder.write(job_files(self.submission, place) | {"orders": ""})

    def start(self, task=0, submit_id=1, *more, path=os.environ["PATH"]):
        command = [self.folder.path / "job.sh", str(task), str(submit_id), *more]
        return subprocess.Popen(command, env=_ENVIRONMENT | {"PATH": path}, start_new_session=True)

    def run(self, task=0, submit_id=1, *more):
        """Run the task to its end, and return its journal."""
        self.start(task, submit_id, *more).wait(60)
        return self.journal(task, submit_id)

    def journal(self, task=0, submit_id=1):
        return read_journal(self.folder.task_file(task, "journal"), str(submit_id))

    def output(self, task=0):
        with open(self.folder.task_file(task, "0.out"), "rb") as file:
            return os.fsdecode(file.read())

    def files(self):
        """Return the text of every file in the working folder, by its path there."""
        found = (path for path in self.work.rglob("*") if path.is_file())
        return {str(path.relative_to(self.work)): path.read_text() for path in found}
