"""This module provides a sandbox whose commands and client go to one engine."""

import json
import re
import shlex
import shutil

import pytest

from batch_backend.client import Client
from batch_backend.model.queries import TaskQuery
from tests.sandbox import Sandbox, gate, until

INTERRUPT = {"htcondor": ["condor_vacate_job"], "slurm": ["scontrol", "requeue"]}
"""These commands have a cluster stop a running job and start it again."""


class On(Sandbox):
    """An `On` is `box` as `--on ENGINE` sees it. `cluster` is the pool or the Slurm cluster behind it."""

    def __init__(self, box, engine, cluster=None):
        vars(self).update(vars(box))
        self.box = box
        self.engine = engine
        self.cluster = cluster
        self._client = Client(box.home, engine)
        if cluster:
            self.options()

    def close(self):
        self._client.__exit__()

    def options(self, **options):
        """Write the engine's settings. `site` is given as TOML."""
        lines = [f"[engines.{self.engine}]"]
        for name, value in {"interval": 0.3, **options}.items():
            lines.append(f"{name} = {value if name == 'site' else json.dumps(value)}")
        self.settings("\n".join(lines))

    def prepare(self):
        self.box.prepare()

    def kill(self, who):
        self.box.kill(who)

    def cli(self, *arguments, **options):
        return super().cli("--on", self.engine, *arguments, **options)

    def start(self, *arguments, **options):
        """Call `batch-tui run`, and return the id."""
        return self.cli("run", *arguments, **options).stdout.strip()

    def start_if_able(self, feature, *arguments, verb="run", **options):
        """Skip the test if the engine refuses `feature` by name, as it must if it cannot do it."""
        done = self.cli(verb, *arguments, status=None, **options)
        if done.returncode:
            assert done.returncode == 2, done.stderr
            assert feature in done.stderr
            assert self.engine != "local", done.stderr
            assert self.json("jobs") == [] or feature.startswith("after")
            pytest.skip(f"{self.engine} declares: {done.stderr.strip()}")
        return done.stdout.strip()

    def needs(self, action):
        if action not in self.client.overview().engine.actions:
            pytest.skip(f"{self.engine} declares that it cannot {action}")

    def gate(self, name="go"):
        return gate(self.folder / name)

    def states(self, job):
        return [task.state for task in self.client.tasks(job, TaskQuery())]

    def become(self, job, *states):
        """Wait until the job's tasks are in these states."""
        try:
            until(lambda: self.states(job) == list(states))
        except AssertionError:
            pytest.fail(f"not {states}: {[(task.state.value, task.why) for task in self.client.tasks(job)]}")

    def says(self, job, text, task=None):
        """Wait until the reason of the job or task has this text in it, and return the reason."""

        def matching():
            why = self.client.why(job, task)
            return why if text in why.text else None

        try:
            return until(matching)
        except AssertionError:
            pytest.fail(f"no {text!r} in: {self.client.why(job, task).text}")

    def follow(self, message):
        """Run the one command that the message suggests, just as it is written, and return its stdout."""
        (line,) = re.findall("`batch-tui ([^`]+)`", message)
        return self.box.cli(*shlex.split(line)).stdout

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def write(self, name, text):
        """Write an executable file in the working folder."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o755)
        return path

    def replace_tool(self, name, script):
        """Run a script for a tool until the returned function is called. In it, `real` is the tool."""
        tool = self.cluster.bin / name
        kept = self.cluster.folder / name
        shutil.copy(tool, kept)
        replacement = self.cluster.folder / "replacement"
        replacement.write_text(f'#!/bin/bash\nreal() {{ {kept} "$@"; }}\n{script}\n')
        replacement.chmod(0o755)
        replacement.rename(tool)  # at once, as the daemon may call it at any moment
        return lambda: kept.rename(tool)

    def tool(self, *command, **options):
        return self.cluster.run(*command, cwd=self.folder, **options).strip()

    def listed(self, job):
        """Wait for a job that was submitted behind our back."""
        return until(lambda: next((row for row in self.client.jobs() if row.id == job), None), f"job {job}")
