"""This module works out what each task of a job runs, where, and which files it creates.

Every engine takes these rules from here, so a placeholder means the same on all of them.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batch_backend.model import shell
from batch_backend.model.params import Axis
from batch_backend.model.placeholders import Placeholder, Scanner, Template, fill, placeholders_in
from batch_backend.model.spec import JobSpec, Runnable


class Step(NamedTuple):
    """A `Step` is a runnable whose placeholders have been found. One of its fields is set, or none."""

    arguments: list[Template] | None = None
    """The argument list of a command, or the arguments of a container."""
    code: str | None = None
    """The shell line or the script, which reads its values from variables and is the same for all tasks."""


def is_shell_script(script: str) -> bool:
    """Return whether a shell runs the script. Placeholders in any other script are left as they are."""
    if not script.startswith("#!"):
        return True
    interpreter = re.split(r"[\s/]+", script[2:].partition("\n")[0])
    return not shell.SHELLS.isdisjoint(interpreter)


class TaskCommands:
    """`TaskCommands` holds a job's runnables, folder and output paths, ready to be filled in for any task."""

    def __init__(self, spec: JobSpec, axes: Sequence[Axis]) -> None:
        self._spec = spec
        names = [name for axis in axes if not axis.is_item for name in axis.names]
        self._scanner = Scanner(names, has_item=any(axis.is_item for axis in axes))
        # In a script or a container's arguments, `{}` has always been plain text.
        self._scanner_without_item = Scanner(names, has_item=False)
        self.written: list[Placeholder] = []
        """These are the placeholders that the job's text holds."""
        self._needed = [Placeholder(name, is_item=axis.is_item) for axis in axes for name in axis.names]
        self.steps = [self._step(runnable) for runnable in spec.runnables]
        self.creates = [self._scanner.scan(pattern) for pattern in spec.creates]
        self.task_folder = self._scanner.scan(spec.task_folder) if spec.task_folder else None
        paths = placeholders_in([*self.creates, self.task_folder or ()])
        self.written += paths
        self.placeholders = list(dict.fromkeys([*self._needed, *paths]))
        """A task gets the variable of each of these: every parameter, and the parts that are used."""

    def _step(self, runnable: Runnable) -> Step:
        if runnable.command:
            return Step(arguments=self._arguments(runnable.command, self._scanner, before=[]))
        if (container := runnable.container) and not runnable.htcondor:
            before = [container.entrypoint] if container.entrypoint else []
            return Step(arguments=self._arguments(container.arguments, self._scanner_without_item, before))
        template = self._shell_template(runnable)
        if template is None:
            return Step(code=runnable.script)
        self.written += placeholders_in([template])
        if not placeholders_in([template]):
            return Step(code=fill(template, {}))
        rewritten = shell.rewrite(template)
        self._needed += rewritten.placeholders
        return Step(code=rewritten.code)

    def _shell_template(self, runnable: Runnable) -> Template | None:
        if runnable.shell is not None:
            return self._scanner.scan(runnable.shell, is_shell=True)
        if runnable.script is not None and is_shell_script(runnable.script):
            return self._scanner_without_item.scan(runnable.script, is_shell=True)
        return None

    def _arguments(self, words: list[str], scanner: Scanner, before: list[str]) -> list[Template]:
        templates = []
        for position, word in enumerate(words):
            template = scanner.scan(word)
            found = placeholders_in([template])
            self.written += found
            # A script that is just one placeholder can only mean that the value is the code.
            if found and len(template) > 1 and shell.expects_script([*before, *words[:position]]):
                template = shell.inner_script(scanner.scan(word, is_shell=True))
            templates.append(template)
        self._needed += placeholders_in(templates)
        return templates

    def variables(self, params: Mapping[str, str]) -> dict[str, str]:
        """Return the variables through which the task with these parameters receives them."""
        return {placeholder.variable: placeholder.value(params) for placeholder in self.placeholders}

    def folder(self, params: Mapping[str, str]) -> str:
        """Return the absolute path of the folder in which the task runs."""
        if self.task_folder is None:
            return self._spec.folder
        return os.path.join(self._spec.folder, fill(self.task_folder, params))

    def outputs(self, params: Mapping[str, str]) -> list[str]:
        """Return the absolute paths of the files that the task creates."""
        return [os.path.join(self.folder(params), fill(template, params)) for template in self.creates]

    def preview(self, params: Mapping[str, str]) -> str:
        """Return what the task runs, with its values written in. It is for people to read, not to be run."""
        return "; ".join(self._preview(runnable, params) for runnable in self._spec.runnables)

    def _preview(self, runnable: Runnable, params: Mapping[str, str]) -> str:
        if template := self._shell_template(runnable):
            return shell.preview(template, params).strip()
        if runnable.command:
            return self._preview_words(runnable.command, self._scanner, params)
        if (container := runnable.container) and not runnable.htcondor:
            entrypoint = [container.entrypoint] if container.entrypoint else []
            words = [container.image, *entrypoint, *container.arguments]
            return self._preview_words(words, self._scanner_without_item, params)
        return runnable.summary

    @staticmethod
    def _preview_words(words: list[str], scanner: Scanner, params: Mapping[str, str]) -> str:
        filled = []
        for position, word in enumerate(words):
            template = scanner.scan(word)
            if len(template) > 1 and shell.expects_script(words[:position]):
                filled.append(shell.preview(scanner.scan(word, is_shell=True), params))
            else:
                filled.append(fill(template, params))
        return shlex.join(filled)
