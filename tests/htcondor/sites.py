"""A folder of HTCondor files, and the two places to run them: here, and on a real pool."""

import re
import textwrap
import time
from collections import Counter
from typing import NamedTuple

from tests.sandbox import TIMEOUT

STEP = """#!/bin/sh
# step NAME CODES [WORDS...]: notes its run, and ends with the next of the codes, or else the last.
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
    succeeded: bool
    runs: dict[str, int]
    """How often `step` ran in this submission, by its words."""
    rescue: dict[str, set[str]]
    """The DONE nodes of each rescue file that this submission wrote."""


def ran(*lines):
    return dict(Counter(lines))


class Site:
    """`seen` collects every observation, so that two sites can be compared."""

    patience = TIMEOUT

    def __init__(self, folder):
        self.folder, self.seen = folder, []
        folder.mkdir(exist_ok=True)
        self._runs = folder / "runs"
        self.write({"step": STEP.format(runs=self._runs), "n.sub": NODE, "runs": ""})
        self._counted, self._rescues = 0, {}

    def write(self, files):
        for name, text in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text := textwrap.dedent(text).lstrip("\n"))
            path.chmod(0o755 if text.startswith("#!") else 0o644)

    def see(self, value):
        self.seen.append(value)
        return value

    def read(self, name):
        path = self.folder / name
        return self.see(path.read_text().replace(str(self.folder), ".") if path.is_file() else None)

    def events(self, name="log"):
        """The codes in an event log, but for reports of memory, errors and transfers."""
        codes = re.findall(r"(?m)^(\d{3}) \(", (self.folder / name).read_text())
        return self.see(" ".join(code for code in codes if code not in ("006", "021", "040")))

    def until(self, condition):
        deadline = time.monotonic() + self.patience
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting in {self.folder}"
            time.sleep(0.1)
        return value

    def has_run(self, name):
        self.until(lambda: name in self._runs.read_text().split())

    def holds(self, log="x.dag.nodes.log", count=1):
        """Wait until so many holds are in the log, and return their codes."""

        def codes():
            text = (self.folder / log).read_text() if (self.folder / log).exists() else ""
            found = re.findall(r"(?m)^012 .*\n.*\n\s+Code (\d+)", text)
            return len(found) >= count and sorted(map(int, found))

        return self.see(self.until(codes))

    def start(self, text=None, file="x.dag", force=False):
        if text:
            self.write({file: text})
        self.file = file
        self._submit(force)

    def new_runs(self):
        lines = self._runs.read_text().splitlines()[self._counted :]
        self._counted += len(lines)
        return lines

    def finish(self):
        succeeded = self._wait()
        rescues = {it: it.stat().st_mtime_ns for it in self.folder.glob("**/*.rescue[0-9][0-9][0-9]")}
        fresh = {
            path.name: set(re.findall(r"(?m)^DONE (\S+)", path.read_text()))
            for path, written in rescues.items()
            if self._rescues.get(path) != written
        }
        self._rescues, self.order = rescues, self.new_runs()
        return self.see(Outcome(succeeded, ran(*self.order), fresh))

    def dag(self, text=None, force=False):
        self.start(text, force=force)
        return self.finish()

    def job(self, text):
        """The description is given an event log, `log`."""
        self.start(f"log = {self.folder}/log\n" + textwrap.dedent(text), "x.sub")
        return self.finish()


class Here(Site):
    def __init__(self, box, folder=None):
        super().__init__(folder or box.folder)
        self._box = box

    def _submit(self, force):
        self.id = self._box.cli("submit", self.file, *["--force"] * force, cwd=self.folder).stdout.strip()

    def _wait(self):
        return self._box.client.wait(self.id, self.patience).state == "SUCCEEDED"

    def _held(self):
        nodes = self._box.client.describe_job(self.id).nodes
        return [node.job for node in nodes if node.state == "HELD"] or [self.id]

    def release(self):
        self._box.cli("release", *self._held())

    def remove_held(self):
        self._box.cli("cancel", *(f"{job}.0" for job in self._held()))

    def cancel(self):
        self._box.cli("cancel", self.id)


class OnPool(Site):
    patience = 300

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
        said = self._pool.run(*command, self.file, cwd=self.folder)
        self._procs, self.id = re.search(r"(\d+) job\(s\) submitted to cluster (\d+)", said).groups()

    def _wait(self):
        def ends():
            found = re.findall(r"(?m)^(?:005|009) .*\n(.*)", self._log.read_text())
            return len(found) >= int(self._procs) and found

        succeeded = all("(return value 0)" in it for it in self.until(ends))
        self.until(lambda: not self._pool.run("condor_q", *self._ours(), "-af", "ClusterId") or time.sleep(1))
        return succeeded

    def _ours(self, more="true"):
        return "-constraint", f"(ClusterId == {self.id} || DAGManJobId =?= {self.id}) && {more}"

    def release(self):
        self._pool.run("condor_release", *self._ours("JobStatus == 5"))

    def remove_held(self):
        self._pool.run("condor_rm", *self._ours("JobStatus == 5"))

    def cancel(self):
        self._pool.run("condor_rm", self.id)
