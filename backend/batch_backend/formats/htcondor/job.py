"""From a submit file to a `Submission`, with what cannot be done here and what means nothing here."""

import difflib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from pydantic import ValidationError

from batch_backend.formats.document import quoted, read_file, refusal
from batch_backend.formats.htcondor import commands, policy, words
from batch_backend.formats.htcondor.macros import NeedsPool
from batch_backend.formats.htcondor.procs import STANDARD_RESOURCES, Cluster, Proc
from batch_backend.formats.htcondor.source import NotYet, Sources, as_text, lines_of
from batch_backend.formats.htcondor.submit import ParsedSubmitFile, parse_submit
from batch_backend.formats.htcondor.words import Fault
from batch_backend.model.base import first_problem
from batch_backend.model.htcondor import Description, Node
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import Container, JobSpec, Runnable, Submission, name_from
from batch_backend.model.text import clip

TASKS_CHECKED = 200
"""A fault in a later task holds that task when its turn comes."""
_MOST_SAID = 20
_NO_TRANSFER = (
    "it runs in its own folder and transfers nothing, as on a shared file system; "
    "should_transfer_files = YES uses a scratch folder"
)
_QUOTAS = {"cpus": CPUS, "memory": MEMORY, "gpus": GPUS}
_ONE_FOR_ALL = (
    *("hold", "priority", "max_retries", "retry_until", "success_exit_code", "checkpoint_exit_code"),
    *("allowed_execute_duration", "allowed_job_duration", "concurrency_limits"),
)
_STREAMS = ("input", "output", "error", "log")


def read_submit_file(data: bytes, source: str, folder: str, environment: Mapping[str, str]) -> Submission:
    lines = lines_of(as_text(data, source), source)
    parsed = parse_submit(lines, source, folder, Sources(environment))
    return _Review(parsed, source, folder, environment, is_node=False).submission()


def read_node(
    node: Node, facts: Mapping[str, str], environment: Mapping[str, str], *, run_commands: bool = True
) -> Submission:
    """One try of a DAG's node. `facts` are the macros that DAGMan defines, such as RETRY."""
    if node.inline is None and not os.path.isfile(path := os.path.join(node.folder, node.file)):
        raise NotYet(str(refusal(path, "there is no such file")))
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
    submission = _Review(parsed, node.file, node.folder, environment, is_node=True).submission()
    if node.kind == "service":  # it runs throughout, and must not take the only CPU from the rest
        submission.spec.needs.setdefault(CPUS, 0)
    return submission


class _Review:
    def __init__(
        self,
        parsed: ParsedSubmitFile,
        source: str,
        folder: str,
        environment: Mapping[str, str],
        *,
        is_node: bool,
    ) -> None:
        self._parsed, self._source, self._folder, self._is_node = parsed, source, folder, is_node
        self._cluster = Cluster(parsed.queues, 1, folder, environment)
        self._notes = dict.fromkeys(parsed.notes)
        self._problems: dict[str, str] = {}
        self._needs: dict[str, float] = {}
        self._firsts: dict[str, str] = {}
        self._resources = STANDARD_RESOURCES | {
            name.removeprefix("request_")
            for queue in parsed.queues
            for name in queue.macros
            if re.fullmatch(r"request_[a-z]\w{0,60}", name, re.ASCII)
        }

    def _at(self, command: str | None, message: object) -> str:
        names = (command or "", *commands.ALIASES.get(command or "", ()))
        line = next(filter(None, map(self._parsed.places.get, names)), None)
        text = f"{command}: {message}" if command else str(message)
        return line.says(text) if line else str(refusal(self._source, text))

    def _problem(self, command: str | None, message: object) -> None:
        self._problems.setdefault(command or "", self._at(command, message))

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
                fields |= self._settings(first, description)
            else:
                self._problem(None, "no job is queued, so nothing would run")
        except NeedsPool as fault:
            self._problem(fault.command, fault)
        except Fault as fault:
            line = parsed.places.get(fault.command or "")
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
                notes=list(self._notes)[: 2 * _MOST_SAID],
                problems=list(self._problems.values())[:_MOST_SAID],
            )
        except ValidationError as error:
            raise refusal(self._source, first_problem(error)) from None

    def _check_tasks(self) -> None:
        """The first tasks, the last, and the first of each statement. Needs are the most that any has."""
        count, macros = self._parsed.tasks, [it.macros for it in self._parsed.queues]
        indexes = {*range(min(count, TASKS_CHECKED)), *self._cluster.starts[:-1][:TASKS_CHECKED], count - 1}
        varies = any(
            "$" in value for it in macros for name, value in it.items() if name.startswith("request")
        )
        asked = set(range(min(count, 100 * TASKS_CHECKED)) if varies or len(macros) > 1 else ())
        spent = 0
        for index in sorted(indexes | asked):
            proc = self._cluster.proc(index, self._item(index))
            if index in indexes:
                self._check(proc)
            for resource in sorted(self._resources)[:_MOST_SAID]:
                if (amount := proc.request(resource)) is None:
                    if proc.text(command := f"request_{resource}"):
                        self._notes[self._at(command, "only a pool could work this out; ignored")] = None
                    continue
                if self._needs.setdefault(resource, amount) != amount:
                    self._needs[resource] = max(amount, self._needs[resource])
                    self._notes[self._at(f"request_{resource}", "tasks differ; each gets the most")] = None
            if (spent := spent + proc.macros.work) > 2**22:
                break

    def _check(self, proc: Proc) -> None:
        if proc.universe not in ("vanilla", "container", "docker", "local", "scheduler"):
            gone = ", nor on a current pool" if proc.universe == "standard" else ""
            self._problem("universe", f"the {proc.universe} universe cannot run here{gone}; use vanilla")
        if proc.image and not proc.image.startswith("docker://"):
            self._problem("container_image", f"only docker:// images run here, not {quoted(proc.image)}")
        if proc.universe in ("docker", "container") and not proc.image:
            self._problem("universe", f"the {proc.universe} universe needs a {proc.universe}_image")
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
                self._problem(command, f"{scheme}:// URLs cannot be transferred here; name a local file")
        if not proc.executable and not proc.image:
            self._problem(None, "there is no executable; add `executable = PROGRAM` or `shell = COMMAND`")
        if not proc.in_scratch and (proc.inputs or proc.outputs or proc.remaps):
            self._notes[self._at(None, _NO_TRANSFER)] = None
        for command in _ONE_FOR_ALL:
            if self._firsts.setdefault(command, value := proc.text(command)) != value:
                self._notes[self._at(command, "tasks differ; all get the value of the first")] = None
        if not self._is_node and not proc.flag("skip_filechecks"):  # a node's files may be made on the way
            self._check_files(proc)

    def _check_files(self, proc: Proc) -> None:
        if not os.path.isdir(proc.folder):
            self._problem("initialdir", f"there is no folder {proc.folder}")
        if proc.is_ours and not os.path.isfile(proc.executable):
            hint = "a name is looked for in the folder that you submit from, never on PATH"
            self._problem("executable", f"there is no file {proc.executable}; {hint}")
        for command in ("output", "error", "log"):
            if (path := proc.path(command)) and not os.path.isdir(above := os.path.dirname(path)):
                result = "no event log is written" if command == "log" else "the task is held"
                self._notes.setdefault(self._at(command, f"until there is a folder {above}, {result}"))
                return

    def _settings(self, first: Proc, description: Description) -> dict[str, object]:
        shown = Cluster(self._parsed.queues, 1, self._folder, None).proc(0, self._item(0))
        try:
            command = [*filter(None, [shown.image, shown.executable]), *shown.arguments]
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
        fields = policy.policy(first) | {
            "runnables": [Runnable(htcondor=description, container=container)],
            "needs": needs | first.read("concurrency_limits", _limits),
            "disk_gb": disk * 1024 / 1e9,
            "kept": self._survey(first),
        }
        if name := words.unquoted(first.text("batch_name")):
            fields["name"] = name_from(name)
        return fields

    def _survey(self, first: Proc) -> dict[str, str]:
        """Speak of each command that is not followed, and return those that are kept for a pool."""
        parsed, kept = self._parsed, {}
        values = {name: value for queue in parsed.queues for name, value in queue.macros.items()}
        limits = policy.launch_limits(first)
        unknown = []
        for name, value in values.items():
            if name in commands.IMPOSSIBLE and value:
                self._problem(name, commands.IMPOSSIBLE[name])
            elif name in limits:
                self._notes[self._at(name, f"this becomes a launch limit of {limits[name]}")] = None
            elif name in commands.FOLLOWED or name not in parsed.places:
                continue
            elif name in commands.FOR_A_POOL or name.startswith("my."):
                kept[parsed.places[name].text.partition("=")[0].strip()] = value
            elif name not in parsed.mentioned:
                unknown.append(name)
        self._notes |= dict.fromkeys(self._unknown(unknown[:_MOST_SAID]))
        if kept:
            names = clip(", ".join(kept), 1000)
            self._notes[self._at(None, f"kept, but only a pool acts on them: {names}")] = None
        return kept

    def _unknown(self, names: list[str]) -> Iterator[str]:
        for name in names:
            is_resource = name.removeprefix("request_") in self._resources and name.startswith("request_")
            near = difflib.get_close_matches(name[:80], commands.SUGGESTED, 1, 0.85 if is_resource else 0.65)
            fate = "no command has this name, and nothing uses it"
            if is_resource and name.removeprefix("request_") not in self._needs:
                continue
            if is_resource:
                fate = f"this asks for a quota named {name.removeprefix('request_').upper()}"
            yield self._at(name, fate + (f". Did you mean '{near[0]}'?" if near else ""))


def _limits(text: str) -> dict[str, float]:
    """`concurrency_limits = XSW, DATABASE:2` are named quotas."""
    found = {}
    for entry in re.findall(r"[^\s,]+", words.unquoted(text)):
        if not (parts := re.fullmatch(r"([A-Za-z][\w.-]{0,63})(?::(\d{1,9}(?:\.\d+)?))?", entry, re.ASCII)):
            raise Fault(f"{quoted(entry)} is no limit; write NAME or NAME:AMOUNT")
        found[parts[1]] = float(parts[2] or 1)
    return found
