"""This module looks for likely slips in how a job uses its parameters, and words a note for each.

A note never stops the job. Each is about text that is valid, but probably does not do what was meant.
"""

import os
import re
import shlex
from collections.abc import Iterator

from batch_backend.model import shell
from batch_backend.model.base import suggest
from batch_backend.model.inputs import CALLS, TASK_INDEX
from batch_backend.model.params import Axis, TaskParams
from batch_backend.model.placeholders import PATH_PARTS, Placeholder, Scanner, placeholders_in
from batch_backend.model.spec import JobSpec
from batch_backend.model.task_commands import TaskCommands
from batch_backend.model.text import clip, one_line

_MAX_TASKS_COMPARED = 2000
_MAX_ROWS_COMPARED = 100_000
_BRACED_NAME = re.compile(r"(?<![$\\{])\{([^\W\d][\w-]*)((?:\.\w+)*)\}")
_PARALLEL_PARTS = {
    "{.}": "{f.parent}/{f.stem}",
    "{/}": "{f.name}",
    "{//}": "{f.parent}",
    "{/.}": "{f.stem}",
}
"""These are GNU parallel's replacement strings, and ours for a parameter called `f`."""
_PARALLEL_POSITION = re.compile(r"(?<![$\w\])}])\{[1-9](?:\.|/|//|/\.)?\}")
_CODE_OPTIONS = {"python": "-c", "perl": "-e", "ruby": "-e", "node": "-e", "Rscript": "-e", "julia": "-e"}
"""The argument after this option of this program is code."""
_SHELL_OPERATORS = frozenset({"|", ">", ">>", "<", "&&", "||", "2>", "2>&1"})


def notes_on_slips(spec: JobSpec, params: TaskParams) -> list[str]:
    """Return the notes for a job that is about to be submitted."""
    if spec.dag or spec.native or spec.submit_file:
        return []
    commands = TaskCommands(spec, params.axes)
    text = "\n".join(
        [*(runnable.summary for runnable in spec.runnables), *spec.creates, spec.task_folder or ""]
    )
    notes = list(_parallel_syntax(text, params))
    if params and CALLS not in spec.variables:  # a Python call gets its arguments from a file
        notes += _unknown_placeholders(text, params)
        notes += _unused_parameters(text, params, commands)
        notes += _values_as_code(spec, params)
    notes += _shared_outputs(spec, params, commands)
    return [one_line(note) for note in dict.fromkeys(notes)]


def is_shell_line(command: list[str]) -> bool:
    """Return whether an argument list looks like a whole shell line, given as one word."""
    return len(command) == 1 and bool(re.search(r"[\s|<>;&]", command[0]))


def notes_on_shell_syntax(spec: JobSpec) -> list[str]:
    """Return a note for each command that was meant for a shell. This may look in the job's folder."""
    return [one_line(note) for note in dict.fromkeys(_needs_a_shell(spec))]


def _needs_a_shell(spec: JobSpec) -> Iterator[str]:
    for command in (runnable.command for runnable in spec.runnables if runnable.command):
        if is_shell_line(command) and not os.path.exists(os.path.join(spec.folder, command[0])):
            line = shlex.quote(clip(command[0], 200))
            yield f"The whole command is taken as the name of a program. Did you mean --shell {line}?"
        elif operators := _SHELL_OPERATORS.intersection(command[1:]):
            yield f"Without a shell, '{min(operators)}' is passed on as an argument. Did you mean --shell?"


def _parallel_syntax(text: str, params: TaskParams) -> Iterator[str]:
    if re.search(r"\s::::?\+?\s", text) and not re.search(r"\bparallel\b", text):
        yield "':::' is GNU parallel's. Here, write --param f=a,b,c before the command, and {f} in it."
    if not params:
        return
    named = [name for axis in params.axes if not axis.is_item for name in axis.names]
    for theirs, ours in _PARALLEL_PARTS.items():
        if theirs in text:
            if named:
                spelling = ours.replace("{f.", "{" + named[0] + ".")
            else:
                spelling = f"{ours}, with --param f=@FILE in place of --each"
            yield f"{theirs} is GNU parallel's, and stays as it is. Write {spelling}."
    if position := _PARALLEL_POSITION.search(text):
        ours = ", ".join(_placeholder(axis, name).written for axis in params.axes for name in axis.names[:3])
        yield f"{position[0]} is GNU parallel's, and stays as it is. Placeholders here have names: {ours}."
    if "{#}" in text:
        yield f"{{#}} is GNU parallel's, and stays as it is. With --shell, ${TASK_INDEX} counts tasks from 0."
    if (
        named
        and len(named) == len(params.names)
        and "{}" in text
        and not re.search(r"\b(find|xargs)\b", text)
    ):
        yield f"{{}} stays as it is, because it is only for --each. Did you mean {{{named[0]}}}?"


def _placeholder(axis: Axis, name: str) -> Placeholder:
    return Placeholder(name, is_item=axis.is_item)


def _unknown_placeholders(text: str, params: TaskParams) -> Iterator[str]:
    named = [name for axis in params.axes if not axis.is_item for name in axis.names]
    for match in _BRACED_NAME.finditer(text):
        name, parts = match[1], match[2].split(".")[1:]
        if name in named and not set(parts) <= set(PATH_PARTS):
            yield f"{match[0]} stays as it is. The parts of a value are {', '.join(PATH_PARTS)}."
        elif name not in named and name in params.names:
            yield f"{match[0]} stays as it is. Write {{}}, or use --param {name}=@FILE in place of --each."
        elif name not in named and match[0][1:-1] not in named and (hint := suggest(name, named)):
            yield f"{match[0]} is not a parameter, and stays as it is.{hint}"


def _unused_parameters(text: str, params: TaskParams, commands: TaskCommands) -> Iterator[str]:
    """Note each source of which nothing is used. A table may well have columns that are only for people."""
    written = {placeholder.name for placeholder in commands.written}
    for axis in params.axes:
        placeholders = [_placeholder(axis, name) for name in axis.names]
        if not placeholders or axis.inherited or TASK_INDEX in text:
            continue
        if not any(used.name in written or used.variable in text for used in placeholders):
            unused = ", ".join(placeholder.written for placeholder in placeholders[:5])
            yield (
                f"The command does not use {unused}. "
                f"Unless the program reads ${placeholders[0].variable}, tasks will repeat each other."
            )


def _values_as_code(spec: JobSpec, params: TaskParams) -> Iterator[str]:
    """Note each value that the job itself hands to an interpreter as code."""
    named = [name for axis in params.axes if not axis.is_item for name in axis.names]
    scanner = Scanner(named, has_item=len(named) < len(params.names))
    for runnable in spec.runnables:
        words = runnable.command or _split(runnable.shell or "")
        for position, word in enumerate(words):
            found = placeholders_in([scanner.scan(word)])
            if found and (interpreter := _interpreter_of(words[:position])):
                variable = Placeholder(found[0].name, is_item=found[0].is_item).variable
                yield (
                    f"{found[0].written} is put into code that {interpreter} runs, so a value could change "
                    f"that code. Pass it as an argument, or read the variable {variable}."
                )


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return []


def _interpreter_of(before: list[str]) -> str | None:
    """Return the program that takes the word after these as code. Code for a local shell is made safe."""
    if len(before) >= 2:
        program = re.sub(r"[\d.]+$", "", os.path.basename(before[-2]))
        if _CODE_OPTIONS.get(program) == before[-1]:
            return program
    if before and os.path.basename(before[-1]) in ("awk", "gawk"):
        return "awk"
    if before[:1] == ["ssh"] and len(before) > 1 and not shell.expects_script(before):
        return "the remote shell"
    return None


def _shared_outputs(spec: JobSpec, params: TaskParams, commands: TaskCommands) -> Iterator[str]:
    if not spec.creates or spec.task_count < 2:
        return
    if not params:
        yield f"All {spec.task_count:,} tasks create {spec.creates[0]}; once one has, the rest do not run."
        return
    creators: dict[str, int] = {}
    for task in _tasks_to_compare(params):
        for path in commands.outputs(params.of(task)):
            if (other := creators.setdefault(os.path.normpath(path), task)) != task:
                shown = path.removeprefix(f"{spec.folder}/")
                yield (
                    f"Tasks {other} and {task} both create {shown}, so once one has, the other will not run. "
                    "Put a placeholder that tells them apart into --creates."
                )
                return


def _tasks_to_compare(params: TaskParams) -> Iterator[int]:
    """Yield the first tasks, and then those that differ from task 0 in just one axis.

    Comparing every task would make a large grid slow to submit, and a clash nearly always shows in these.
    """
    yield from range(min(params.task_count, _MAX_TASKS_COMPARED))
    for position, axis in enumerate(params.axes):
        rows = min(axis.count, 2 if axis.numbers else _MAX_ROWS_COMPARED)
        stride = params.stride(position)
        yield from (row * stride for row in range(rows) if row * stride >= _MAX_TASKS_COMPARED)
