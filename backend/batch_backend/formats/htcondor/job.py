"""This module turns a submit file into a `Submission`, and says what cannot run or has no effect here."""

import difflib
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePath

from pydantic import ValidationError

from batch_backend.formats.document import quoted, read_file, refusal
from batch_backend.formats.htcondor import commands, policy, words
from batch_backend.formats.htcondor.macros import NeedsPool
from batch_backend.formats.htcondor.procs import RUNNABLE_UNIVERSES, STANDARD_RESOURCES, Cluster, Proc
from batch_backend.formats.htcondor.source import MissingFile, Sources, as_text, lines_of
from batch_backend.formats.htcondor.submit import ParsedSubmitFile, parse_submit
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.base import first_problem
from batch_backend.model.htcondor import Description, Node
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import Container, JobSpec, Runnable, Submission, name_from
from batch_backend.model.text import clip

TASKS_CHECKED = 200
"""How many tasks are checked at submit. A fault in a later task holds that task when its turn comes."""
_MAX_MESSAGES = 20
_MAX_MACRO_WORK = 2**22
"""Checking stops once the tasks' macros have come to this many characters."""
_NO_TRANSFER = (
    "it runs in its own folder and transfers nothing, as on a shared file system; "
    "should_transfer_files = YES uses a scratch folder"
)
_QUOTAS = {"cpus": CPUS, "memory": MEMORY, "gpus": GPUS}
_SAME_FOR_ALL_TASKS = (
    "hold",
    "priority",
    "max_retries",
    "retry_until",
    "success_exit_code",
    "checkpoint_exit_code",
    "allowed_execute_duration",
    "allowed_job_duration",
    "concurrency_limits",
)
_STREAMS = ("input", "output", "error", "log")


def read_submit_file(data: bytes, source: str, folder: str, environment: Mapping[str, str]) -> Submission:
    """Return the submission for a submit file, to be run in `folder`. Raise `BadInput` if it is wrong."""
    lines = lines_of(as_text(data, source), source)
    parsed = parse_submit(lines, source, folder, Sources(environment))
    return _Converter(parsed, source, folder, environment, is_node=False).submission()


def read_node(
    node: Node, facts: Mapping[str, str], environment: Mapping[str, str], *, run_commands: bool = True
) -> Submission:
    """Return the submission for one try of a DAG's node.

    `facts` are the macros that DAGMan defines, such as RETRY. Without `run_commands`, a file that asks for a
    command's output raises `NotRun`.
    """
    if node.inline is None and not os.path.isfile(path := os.path.join(node.folder, node.file)):
        raise MissingFile(str(refusal(path, "there is no such file")))
    text = node.inline
    if text is None:
        text = as_text(read_file(Path(node.folder, node.file)), node.file)
    parsed = parse_submit(
        lines_of(text, node.file, node.inline_line),
        node.file,
        node.folder,
        Sources(environment, run_commands=run_commands),
        before={"job": node.name, "dag_node_name": node.name, **facts, **node.variables},
        after=node.appended,
        implicit_queue=node.inline is not None,
    )
    submission = _Converter(parsed, node.file, node.folder, environment, is_node=True).submission()
    if node.kind == "service":  # it runs throughout, and must not take the only CPU from the rest
        submission.spec.needs.setdefault(CPUS, 0)
    return submission


class _Converter:
    """A `_Converter` checks the tasks of a parsed submit file and builds its submission.

    It collects notes and problems on the way.
    """

    def __init__(
        self,
        parsed: ParsedSubmitFile,
        source: str,
        folder: str,
        environment: Mapping[str, str],
        *,
        is_node: bool,
    ) -> None:
        self._parsed = parsed
        self._source = source
        self._folder = folder
        self._is_node = is_node
        self._cluster = Cluster(parsed.queues, 1, folder, environment)
        self._notes = dict.fromkeys(parsed.notes)
        self._problems: dict[str, str] = {}
        self._needs: dict[str, float] = {}
        self._first_values: dict[str, str] = {}
        self._resources = STANDARD_RESOURCES | {
            name.removeprefix("request_")
            for queue in parsed.queues
            for name in queue.macros
            if re.fullmatch(r"request_[a-z]\w{0,60}", name, re.ASCII)
        }

    def _located(self, command: str | None, message: object) -> str:
        """Return the message with the file, and the command and its line, in front."""
        if not command:
            return str(refusal(self._source, str(message)))
        for name in (command, *commands.ALIASES.get(command, ())):
            if line := self._parsed.defined_at.get(name):
                return line.message_at(f"{command}: {message}")
        return str(refusal(self._source, f"{command}: {message}"))

    def _add_note(self, command: str | None, message: str) -> None:
        self._notes[self._located(command, message)] = None

    def _add_problem(self, command: str | None, message: object) -> None:
        self._problems.setdefault(command or "", self._located(command, message))

    def _item(self, index: int) -> str | None:
        return self._parsed.items[index] if self._parsed.items else None

    def submission(self) -> Submission:
        parsed = self._parsed
        description = Description(file=self._source, summary=self._source, queues=parsed.queues)
        description.logged = any(map(self._cluster.defines, ("log", *commands.ALIASES["log"])))
        fields = {
            "name": name_from(PurePath(self._source).stem),
            "folder": self._folder,
            "task_count": parsed.tasks or 1,
            "runnables": [Runnable(htcondor=description)],
        }
        hold = False
        try:
            if parsed.tasks:
                first = self._cluster.proc(0, self._item(0))
                hold = first.flag("hold")
                self._check_tasks()
                fields |= self._spec_fields(first, description)
            else:
                self._add_problem(None, "no job is queued, so nothing would run")
        except NeedsPool as fault:
            self._add_problem(fault.command, fault)
        except Fault as fault:
            line = parsed.defined_at.get(fault.command or "")
            text = fault.explained(line.text if line else "")
            text = f"{fault.command}: {text}" if fault.command else text
            raise line.refusal(text) if line else refusal(self._source, text) from None
        except ValidationError as error:
            raise refusal(self._source, first_problem(error)) from None
        try:
            return Submission(
                spec=JobSpec.model_validate(fields),
                items=parsed.items,
                hold=hold,
                notes=list(self._notes)[: 2 * _MAX_MESSAGES],
                problems=list(self._problems.values())[:_MAX_MESSAGES],
            )
        except ValidationError as error:
            raise refusal(self._source, first_problem(error)) from None

    def _check_tasks(self) -> None:
        """Check the first tasks, the last, and the first of each statement, and work out the needs."""
        count = self._parsed.tasks
        queues = self._parsed.queues
        checked = {*range(min(count, TASKS_CHECKED)), *self._cluster.starts[:-1][:TASKS_CHECKED], count - 1}
        measured = set(checked)
        requests = [
            value for queue in queues for name, value in queue.macros.items() if name.startswith("request")
        ]
        if len(queues) > 1 or any("$" in value for value in requests):  # the needs may differ by task
            measured.update(range(min(count, 100 * TASKS_CHECKED)))
        work = 0
        for index in sorted(measured):
            proc = self._cluster.proc(index, self._item(index))
            if index in checked:
                self._check_task(proc)
            self._raise_needs_to(proc)
            work += proc.macros.work
            if work > _MAX_MACRO_WORK:
                break

    def _raise_needs_to(self, proc: Proc) -> None:
        """Take a task's requests into the job's needs, which are the most that any task asks for."""
        for resource in sorted(self._resources)[:_MAX_MESSAGES]:
            command = f"request_{resource}"
            amount = proc.request(resource)
            if amount is None:
                if proc.text(command):
                    self._add_note(command, "only a pool could work this out; ignored")
            elif self._needs.setdefault(resource, amount) != amount:
                self._needs[resource] = max(amount, self._needs[resource])
                self._add_note(command, "tasks differ; each gets the most")

    def _check_task(self, proc: Proc) -> None:
        if proc.universe not in RUNNABLE_UNIVERSES:
            gone = ", nor on a current pool" if proc.universe == "standard" else ""
            self._add_problem("universe", f"the {proc.universe} universe cannot run here{gone}; use vanilla")
        if proc.image and not proc.image.startswith("docker://"):
            self._add_problem("container_image", f"only docker:// images run here, not {quoted(proc.image)}")
        if proc.universe in ("docker", "container") and not proc.image:
            self._add_problem("universe", f"the {proc.universe} universe needs a {proc.universe}_image")
        # These are read only so that a wrong value raises now.
        proc.choice("when_to_transfer_output", "on_exit", "on_exit_or_evict", "on_success", "never")
        proc.environment({})
        proc.read("arguments", words.arguments)
        proc.flag("preserve_relative_paths")
        files = {name: [proc.text(name)] for name in (*_STREAMS, "executable")} | {
            "transfer_input_files": proc.inputs,
            "transfer_output_remaps": list(proc.remaps.values()),
        }
        for command, names in files.items():
            if url := next(filter(words.is_url, names), None):
                scheme = url.partition(":")[0]
                self._add_problem(command, f"{scheme}:// URLs cannot be transferred here; name a local file")
        if not proc.executable and not proc.image:
            self._add_problem(None, "there is no executable; add `executable = PROGRAM` or `shell = COMMAND`")
        if not proc.in_scratch and (proc.inputs or proc.outputs or proc.remaps):
            self._add_note(None, _NO_TRANSFER)
        for command in _SAME_FOR_ALL_TASKS:
            value = proc.text(command)
            if self._first_values.setdefault(command, value) != value:
                self._add_note(command, "tasks differ; all get the value of the first")
        if not self._is_node and not proc.flag("skip_filechecks"):  # a node's files may be made on the way
            self._check_files(proc)

    def _check_files(self, proc: Proc) -> None:
        if not os.path.isdir(proc.folder):
            self._add_problem("initialdir", f"there is no folder {proc.folder}")
        if proc.executable_is_submitted and not os.path.isfile(proc.executable):
            hint = "a name is looked for in the folder that you submit from, never on PATH"
            self._add_problem("executable", f"there is no file {proc.executable}; {hint}")
        for command in ("output", "error", "log"):
            path = proc.path(command)
            if path and not os.path.isdir(parent := os.path.dirname(path)):
                result = "no event log is written" if command == "log" else "the task is held"
                self._add_note(command, f"until there is a folder {parent}, {result}")
                return

    def _spec_fields(self, first: Proc, description: Description) -> dict[str, object]:
        """Return the fields of the spec that the first task decides, and set the description's summary."""
        shown = Cluster(self._parsed.queues, 1, self._folder, None).proc(0, self._item(0))
        try:
            program = [word for word in (shown.image, shown.executable) if word]
            command = program + shown.arguments
            description.summary = clip(shlex.join(command), 2000)
        except Fault:
            description.summary = self._source  # it cannot be shown without the environment's values
        container = None
        if first.image.startswith("docker://"):
            container = Container(
                image=first.image.removeprefix("docker://"),
                block_network=first.text("docker_network_type").lower() == "none",
                in_folder=True,
            )
        disk = self._needs.pop("disk", 0)
        needs = {_QUOTAS.get(name, name): amount for name, amount in self._needs.items() if amount}
        fields = policy.policy_fields(first) | {
            "runnables": [Runnable(htcondor=description, container=container)],
            "needs": needs | first.read("concurrency_limits", _concurrency_limits),
            "disk_gb": disk * 1024 / 1e9,
            "kept": self._report_unused_commands(first),
        }
        if name := words.unquoted(first.text("batch_name")):
            fields["name"] = name_from(name)
        return fields

    def _report_unused_commands(self, first: Proc) -> dict[str, str]:
        """Add a note or a problem for each command that is not followed.

        Return those that are kept for a pool.
        """
        parsed = self._parsed
        kept = {}
        values = {name: value for queue in parsed.queues for name, value in queue.macros.items()}
        limits = policy.launch_limits(first)
        unknown = []
        for name, value in values.items():
            if name in commands.IMPOSSIBLE and value:
                self._add_problem(name, commands.IMPOSSIBLE[name])
            elif name in limits:
                self._add_note(name, f"this becomes a launch limit of {limits[name]}")
            elif name in commands.FOLLOWED or name not in parsed.defined_at:
                continue
            elif name in commands.FOR_A_POOL or name.startswith("my."):
                kept[parsed.defined_at[name].text.partition("=")[0].strip()] = value
            elif name not in parsed.mentioned:
                unknown.append(name)
        for name in unknown[:_MAX_MESSAGES]:
            self._note_unknown(name)
        if kept:
            names = clip(", ".join(kept), 1000)
            self._add_note(None, f"kept, but only a pool acts on them: {names}")
        return kept

    def _note_unknown(self, name: str) -> None:
        resource = name.removeprefix("request_")
        is_request = name.startswith("request_") and resource in self._resources
        if is_request and resource not in self._needs:
            return
        note = "no command has this name, and nothing uses it"
        if is_request:
            note = f"this asks for a quota named {resource.upper()}"
        cutoff = 0.85 if is_request else 0.65
        if near := difflib.get_close_matches(name[:80], commands.SUGGESTED, n=1, cutoff=cutoff):
            note += f". Did you mean '{near[0]}'?"
        self._add_note(name, note)


def _concurrency_limits(text: str) -> dict[str, float]:
    """Read `concurrency_limits = XSW, DATABASE:2` as amounts of named quotas."""
    found = {}
    for entry in re.findall(r"[^\s,]+", words.unquoted(text)):
        if not (parts := re.fullmatch(r"([A-Za-z][\w.-]{0,63})(?::(\d{1,9}(?:\.\d+)?))?", entry, re.ASCII)):
            raise Fault(f"{quoted(entry)} is no limit; write NAME or NAME:AMOUNT")
        found[parts[1]] = float(parts[2] or 1)
    return found
