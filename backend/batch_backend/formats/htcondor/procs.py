"""This module works out what one task of a submit file runs, and with which files.

HTCondor calls a task a proc.
"""

import math
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

from batch_backend.formats.document import quoted
from batch_backend.formats.htcondor import expressions, words
from batch_backend.formats.htcondor.commands import ALIASES
from batch_backend.formats.htcondor.macros import Macros, parse_sized
from batch_backend.formats.htcondor.queues import split_row
from batch_backend.formats.htcondor.submit import built_in
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.base import suggest
from batch_backend.model.htcondor import Queue
from batch_backend.model.limits import MAX_AMOUNT

T = TypeVar("T")
STANDARD_RESOURCES = frozenset(("cpus", "memory", "gpus", "disk"))
RUNNABLE_UNIVERSES = ("vanilla", "container", "docker", "local", "scheduler")


class Cluster:
    """A `Cluster` is all the tasks of a submit file, as HTCondor calls them. It touches no file."""

    def __init__(
        self, queues: list[Queue], number: int, folder: str, environment: Mapping[str, str] | None
    ) -> None:
        self._queues = queues
        self._number = number
        self._folder = folder
        self._environment = environment
        self.starts = [0, *accumulate(queue.tasks for queue in queues)]
        """The index of the first task of each queue statement, and then the number of tasks."""
        self._definitions: dict[str, list[int]] = {}
        """For each macro, the indexes of the queue statements before which it is set."""
        for statement, queue in enumerate(queues):
            for name in queue.macros:
                self._definitions.setdefault(name, []).append(statement)

    def defines(self, name: str) -> bool:
        return name in self._definitions

    def proc(self, index: int, item: str | None) -> "Proc":
        """Return the task with this index. `item` is its row of the list, if its statement has one."""
        statement = bisect_right(self.starts, index, hi=len(self._queues)) - 1
        queue = self._queues[statement]
        row, step = divmod(index - self.starts[statement], queue.repeat)
        row = queue.first_row + row * queue.row_step
        overriding = {
            **dict.fromkeys(("cluster", "clusterid"), str(self._number)),
            **dict.fromkeys(("process", "procid"), str(index)),
            **(split_row(item or "", queue.variables) if queue.variables else {}),
        }
        defaults = {
            "step": str(step),
            "row": str(row),
            "itemindex": str(row),
            "jobid": f"{self._number}.{index}",
        }

        def raw(name: str) -> str | None:
            if name in overriding:
                return overriding[name]
            statements = self._definitions.get(name, [])
            if earlier := bisect_right(statements, statement):
                return self._queues[statements[earlier - 1]].macros[name]
            return defaults.get(name, built_in(name))

        return Proc(Macros(raw, self._environment, self._folder, defaults["jobid"]), self._folder)


class Proc:
    """A `Proc` is one task of a submit file.

    Whatever reads a wrong value from it raises `Fault`, with the command's name.
    """

    def __init__(self, macros: Macros, submit_folder: str) -> None:
        self.macros = macros
        self._submit_folder = submit_folder

    def read(self, command: str, parse: Callable[[str], T]) -> T:
        """Expand a command's value, under whichever name it is set, and return what `parse` makes of it."""
        names = (command, *ALIASES.get(command, ()))
        name = next((name for name in names if self.macros.raw(name)), command)
        try:
            return parse(self.macros.get(name).strip())
        except Fault as fault:
            fault.command = fault.command or name
            raise

    def text(self, command: str) -> str:
        return self.read(command, str)

    def flag(self, command: str, default: bool = False) -> bool:
        def parse(text: str) -> bool:
            value: expressions.Value = words.truth(text) if text else default
            if value is None:
                value = expressions.evaluate(text)
            if not isinstance(value, bool):
                raise Fault(f"{quoted(text)} is neither true nor false")
            return value

        return self.read(command, parse)

    def whole_number(self, command: str, low: int = -(2**31), high: int = 2**31) -> int | None:
        """Return the value of a command as a number within these bounds, or None if it is not set."""

        def parse(text: str) -> int:
            if not low <= (value := int(expressions.number(text, self.macros.attribute))) <= high:
                raise Fault(f"{value} is not between {low} and {high}")
            return value

        return self.read(command, lambda text: parse(text) if text else None)

    def choice(self, command: str, *choices: str) -> str:
        """Return which of the choices the command names. The first is the default."""

        def parse(text: str) -> str:
            if (word := words.unquoted(text).lower() or choices[0]) not in choices:
                hint = suggest(word[:30], choices) or f" It is one of {', '.join(choices)}."
                raise Fault(f"there is no {quoted(text)}.{hint}")
            return word

        return self.read(command, parse)

    def request(self, resource: str) -> float | None:
        """Return the amount that the task asks for: memory in MiB, and disk in KiB.

        It is None if the resource is not asked for, or if only a pool could work it out.
        """
        unit = {"memory": 2**20, "disk": 2**10}.get(resource)

        def parse(text: str) -> float | None:
            try:
                sized = parse_sized(text, unit) if unit else None
                amount = expressions.evaluate(text, self.macros.attribute) if sized is None else sized
            except Fault:
                amount = None if re.fullmatch(r"\w*+\s*+\(.*\)", text) else text  # a call that we cannot make
            if amount is None or (isinstance(amount, str) and resource not in STANDARD_RESOURCES):
                return None
            if isinstance(amount, str) or not 0 <= amount <= MAX_AMOUNT:
                like = "a size; write it like 512, 512M or 2GB" if unit else "an amount; write a number"
                raise Fault(f"{quoted(text)} is not {like}")
            return math.ceil(amount) if unit else amount

        return self.read(f"request_{resource}", lambda text: parse(text) if text else None)

    @cached_property
    def universe(self) -> str:
        others = ("parallel", "grid", "java", "vm", "standard", "mpi", "globus")
        return self.choice("universe", *RUNNABLE_UNIVERSES, *others)

    @cached_property
    def image(self) -> str:
        """Return the container image, or "".

        One that does not start with docker:// is a file, or is in another kind of registry.
        """
        if docker := words.unquoted(self.text("docker_image")):
            return f"docker://{docker.removeprefix('docker://')}"
        return words.unquoted(self.text("container_image"))

    @cached_property
    def folder(self) -> str:
        """Return the `initialdir`, to which the task's files are relative."""
        return os.path.normpath(os.path.join(self._submit_folder, self.text("initialdir")))

    def path(self, command: str) -> str | None:
        """Return the path of the file that a command names, or None if it names none or /dev/null."""
        name = self.text(command)
        return os.path.join(self.folder, name) if name and name != os.devnull else None

    @cached_property
    def transfer_mode(self) -> str:
        """Return `should_transfer_files` as "yes", "no" or "if_needed"."""
        on_evict = self.text("when_to_transfer_output").lower() == "on_exit_or_evict"
        default_first = ("yes", "if_needed") if on_evict else ("if_needed", "yes")
        mode = self.choice("should_transfer_files", *default_first, "no", "true", "false")
        return {"true": "yes", "false": "no"}.get(mode, mode)

    @cached_property
    def in_scratch(self) -> bool:
        """Return whether the task runs in a scratch folder, with its files transferred.

        One machine is a shared file system, so IF_NEEDED transfers nothing.
        """
        return bool(self.image) or (
            self.transfer_mode == "yes" and self.universe not in ("local", "scheduler")
        )

    @cached_property
    def executable_is_submitted(self) -> bool:
        """Return whether the executable is a file of the submitter's, not one to be found where the task
        runs.
        """
        name = "" if self.text("shell") else self.text("executable")
        in_image = bool(self.image) and os.path.isabs(name)
        return bool(name) and self.flag("transfer_executable", not in_image)

    @property
    def sends_executable(self) -> bool:
        """Return whether the executable is copied to the scratch folder."""
        return self.in_scratch and self.executable_is_submitted

    @cached_property
    def executable(self) -> str:
        """Return the program to run. It is empty for an image that is left to run its own command."""
        if self.text("shell"):
            return "/bin/sh"
        name = self.text("executable")
        if not name or not self.executable_is_submitted:
            return name
        return os.path.join(self._submit_folder, name.removeprefix("./"))

    @cached_property
    def arguments(self) -> list[str]:
        return ["-c", line] if (line := self.text("shell")) else self.read("arguments", words.arguments)

    def environment(self, submitter_variables: Mapping[str, str]) -> dict[str, str]:
        """Return the task's variables: those that `getenv` takes from the submitter, then `environment`."""
        return words.inherited(self.text("getenv"), submitter_variables) | self.read(
            "environment", words.environment
        )

    @cached_property
    def inputs(self) -> list[str]:
        """Return the files to transfer to the task."""
        return self.read("transfer_input_files", words.file_list)

    @cached_property
    def outputs(self) -> list[str] | None:
        """Return the files to bring back.

        None means every new or changed file at the top of the scratch folder.
        """
        return self.read("transfer_output_files", lambda text: words.file_list(text) if text else None)

    @cached_property
    def remaps(self) -> dict[str, str]:
        return self.read("transfer_output_remaps", words.remaps)
