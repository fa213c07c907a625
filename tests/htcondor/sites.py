"""A site is a folder of HTCondor files and a place to run them: the local engine, or a real pool."""

import re
import textwrap
import time
from collections import Counter
from typing import NamedTuple

from batch_backend.formats.jobfile import read_job
from batch_backend.model.states import Action
from tests.sandbox import TIMEOUT

STEP = """#!/bin/sh
# Usage: step NAME CODES [WORDS...]
# This notes its run in a file. Its Nth run ends with the Nth of the codes, or else with the last. A code is
# a number, `kill`, `hang`, or NUMBER@OTHER, which first waits until the step named OTHER has run.
name=$1 codes=$2 && shift 2
echo "$name" "$@" >> {runs}
code=$(echo "$codes," | cut -d, -f$(grep -c -E "^$name( |$)" {runs}))
case ${{code:=${{codes##*,}}}} in
    kill) kill -9 $$ ;;
    hang) exec sleep 300 ;;
    *@*) until grep -q "^${{code#*@}}" {runs}; do sleep 0.1; done; exit ${{code%@*}} ;;
esac
exit $code
"""
NODE = "executable = step\narguments = $(JOB) $(codes:0) $(words)\nqueue $(procs:1)\n"


class Outcome(NamedTuple):
    """An `Outcome` is what one submission came to."""

    succeeded: bool
    runs: dict[str, int]
    """How often `step` ran in this submission, by its words."""
    rescue: dict[str, set[str]]
    """The DONE nodes of each rescue file that this submission wrote."""


def ran(*lines):
    """Return how often each line occurs, in the form of `Outcome.runs`."""
    return dict(Counter(lines))


class Site:
    """A `Site` runs files and looks at the results.

    `observations` collects those, to compare two sites by.
    """

    timeout = TIMEOUT
    poll_interval = 0.02

    def __init__(self, folder):
        self.folder = folder
        self.observations = []
        folder.mkdir(exist_ok=True)
        self._runs = folder / "runs"
        self.write({"step": STEP.format(runs=self._runs), "n.sub": NODE, "runs": ""})
        self._runs_reported = 0
        self._rescue_times = {}

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = textwrap.dedent(text).lstrip("\n")
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)

    def observe(self, value):
        self.observations.append(value)
        return value

    def read(self, name):
        path = self.folder / name
        return self.observe(path.read_text().replace(str(self.folder), ".") if path.is_file() else None)

    def events(self, name="log"):
        """Return the codes in an event log, except for reports of memory, errors and transfers."""
        codes = re.findall(r"(?m)^(\d{3}) \(", (self.folder / name).read_text())
        return self.observe(" ".join(code for code in codes if code not in ("006", "021", "040")))

    def until(self, condition, interval=None):
        deadline = time.monotonic() + self.timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting in {self.folder}"
            time.sleep(interval or self.poll_interval)
        return value

    def has_run(self, name):
        """Wait until the step of this name has begun."""
        self.until(lambda: name in self._runs.read_text().split())

    def has_logged(self, code, log="log"):
        """Wait until an event is in the log. A program can be running before its start is logged."""
        self.until(lambda: re.search(rf"(?m)^{code} \(", self._log_text(log)))

    def _log_text(self, log):
        path = self.folder / log
        return path.read_text() if path.exists() else ""

    def holds(self, log="x.dag.nodes.log", count=1):
        """Wait until so many jobs are held, and return the codes that the log gives for that."""

        def codes():
            return sorted(map(int, re.findall(r"(?m)^012 .*\n.*\n\s+Code (\d+)", self._log_text(log))))

        self.until(lambda: len(codes()) >= count)
        self._wait_until_held(count)
        return self.observe(codes())

    def start(self, text=None, file="x.dag", force=False):
        if text:
            self.write({file: text})
        self.file = file
        self._submit(force)

    def new_runs(self):
        """Return the runs of `step` since the last call."""
        lines = self._runs.read_text().splitlines()[self._runs_reported :]
        self._runs_reported += len(lines)
        return lines

    def finish(self):
        """Wait for the end of what was started, and return its `Outcome`."""
        succeeded = self._wait()
        rescues = {path: path.stat().st_mtime_ns for path in self.folder.glob("**/*.rescue[0-9][0-9][0-9]")}
        fresh = {
            path.name: set(re.findall(r"(?m)^DONE (\S+)", path.read_text()))
            for path, written in rescues.items()
            if self._rescue_times.get(path) != written
        }
        self._rescue_times = rescues
        self.order = self.new_runs()
        return self.observe(Outcome(succeeded, ran(*self.order), fresh))

    def dag(self, text=None, force=False):
        self.start(text, force=force)
        return self.finish()

    def job(self, text):
        """Run a submit file, to which an event log named `log` is added, and return its `Outcome`."""
        self.start(f"log = {self.folder}/log\n" + textwrap.dedent(text), "x.sub")
        return self.finish()


class Here(Site):
    """`Here` runs the files on the local engine, through the client, which is quicker than the commands."""

    def __init__(self, box, folder=None):
        super().__init__(folder or box.folder)
        self._box = box

    def _submit(self, force):
        submission = read_job(
            (self.folder / self.file).read_bytes(), self.file, str(self.folder), force=force
        )
        submission.environment = self._box.environment
        self.id = self._box.client.submit(submission).id

    def _wait_until_held(self, count):
        """Do nothing, as a hold is committed before it is logged."""

    def _act(self, action, targets):
        for result in self._box.client.act(action, *targets):
            assert result.applied, result.message

    def _wait(self):
        return self._box.client.wait(self.id, self.timeout).state == "SUCCEEDED"

    def _held(self):
        nodes = self._box.client.describe_job(self.id).nodes
        return [node.job for node in nodes if node.state == "HELD"] or [self.id]

    def release(self):
        self._act(Action.RELEASE, self._held())

    def remove_held(self):
        self._act(Action.CANCEL, [f"{job}.0" for job in self._held()])

    def cancel(self):
        self._act(Action.CANCEL, [self.id])


class OnPool(Site):
    """`OnPool` runs the files on a real pool."""

    timeout = 300
    poll_interval = 0.1

    def __init__(self, pool, folder):
        super().__init__(folder)
        self._pool = pool

    def _submit(self, force):
        command = ["condor_submit"]
        self._log = self.folder / "log"
        if self.file.endswith(".dag"):
            command = ["condor_submit_dag", "-force" if force else "-update_submit"]
            self._log = self.folder / f"{self.file}.dagman.log"
        self._log.unlink(missing_ok=True)
        printed = self._pool.run(*command, self.file, cwd=self.folder)
        self._procs, self.id = re.search(r"(\d+) job\(s\) submitted to cluster (\d+)", printed).groups()

    def _wait(self):
        def endings():
            return re.findall(r"(?m)^(?:005|009) .*\n(.*)", self._log.read_text())

        self.until(lambda: len(endings()) >= int(self._procs))
        self.until(lambda: not self._queued(), interval=1)
        return all("(return value 0)" in ending for ending in endings())

    def _wait_until_held(self, count):
        """Wait for the queue, which shows a hold later than the log. A release before that misses the job."""
        self.until(lambda: len(self._queued("JobStatus == 5")) >= count, interval=1)

    def _queued(self, condition="true"):
        return self._pool.run("condor_q", *self._constraint(condition), "-af", "ClusterId").split()

    def _constraint(self, condition):
        return "-constraint", f"(ClusterId == {self.id} || DAGManJobId =?= {self.id}) && {condition}"

    def release(self):
        self._pool.run("condor_release", *self._constraint("JobStatus == 5"))

    def remove_held(self):
        self._pool.run("condor_rm", *self._constraint("JobStatus == 5"))

    def cancel(self):
        self._pool.run("condor_rm", self.id)
