"""What the submit dialog's fields mean: a `Submission`, and the command that would make the same one."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from batch_backend.formats.document import read_file
from batch_backend.formats.items import notes_on, read_items
from batch_backend.formats.jobfile import read_job_file
from batch_backend.model.errors import BadInput
from batch_backend.model.quotas import BUILT_IN, CPUS, GPUS, MEMORY
from batch_backend.model.spec import Dependency, JobSpec, Runnable, Submission
from batch_backend.model.units import format_number, parse_amount, parse_duration
from batch_backend.model.views import JobDetail
from batch_tui import drafts

_JOB_FILES = (".yaml", ".yml", ".json", ".sub", ".submit", ".dag", ".sbatch", ".slurm")


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        digits = text.replace(",", "").replace("_", "")
        if not digits.removeprefix("-").isdecimal() or len(digits) > 18 or int(digits) < least:
            raise ValueError(f"'{text}' is not a whole number" + f" from {least} up" * (least >= 0))
        return int(digits)

    return parse


def _needs(text: str) -> dict[str, float]:
    return dict(map(drafts.parse_need, text.replace(",", " ").split()))


class Field(NamedTuple):
    label: str
    flag: str
    if_empty: str
    parse: Callable[[str], Any] = str
    for_files: bool = False
    """Whether `submit FILE` takes it too."""


FIELDS = {
    "command": Field("Command", "", "", for_files=True),
    "folder": Field("Folder", "--folder", "here", for_files=True),
    "name": Field("Name", "--name", "automatic", for_files=True),
    "after": Field("After", "--after", "no job", lambda text: text.replace(",", " ").split(), for_files=True),
    "priority": Field("Priority", "--priority", "0", _whole(-(2**31)), for_files=True),
    "tasks": Field("Tasks", "--tasks", "1", _whole(1)),
    "each": Field("One for each", "--each", "line of FILE"),
    "parallel": Field("At a time", "--parallel", "all that fit", _whole(1)),
    CPUS: Field("CPUs", "--cpus", "1", lambda text: parse_amount(CPUS, text)),
    MEMORY: Field("Memory", "--memory", "any", lambda text: parse_amount(MEMORY, text)),
    GPUS: Field("GPUs", "--gpus", "0", lambda text: parse_amount(GPUS, text)),
    "needs": Field("Quotas", "--need", "NAME=N for each task", _needs),
    "retries": Field("Retries", "--retries", "0", _whole(0)),
    "unless_exit": Field("Unless exit", "--unless-exit", "no code", drafts.parse_exit_codes),
    "timeout": Field("Time limit", "--timeout", "none", parse_duration),
}
SWITCHES = {"gang": "start together", "fail_fast": "fail fast", "hold": "hold", "fit": "shrink to fit"}


class BadField(BadInput):
    def __init__(self, name: str, text: str) -> None:
        super().__init__(f"{FIELDS[name].label}: {text}")
        self.name = name


def _only_line(spec: JobSpec) -> str:
    """The job's command, if it is a single one that fits in a field."""
    step = spec.runnables[0]
    simple = len(spec.runnables) == 1 and (step.command or step.shell)
    return step.summary if simple and step.summary.isprintable() else ""


def values_of(spec: JobSpec) -> dict[str, str]:
    """The fields of a copy."""
    values = {
        "command": _only_line(spec),
        "folder": spec.folder if spec.folder.isprintable() else "",
        "name": spec.name,
        "priority": spec.priority,
        "tasks": spec.task_count,
        "parallel": spec.parallelism,
        "needs": " ".join(
            f"{name}={format_number(it)}" for name, it in spec.needs.items() if name not in BUILT_IN
        ),
        "retries": spec.retries,
        "unless_exit": ",".join(map(str, spec.unless_exit)),
        "timeout": spec.timeout and f"{format_number(spec.timeout)}s",
        **{
            name: format_number(spec.needs[name]) + "M" * (name == MEMORY)
            for name in BUILT_IN
            if name in spec.needs
        },
    }
    return {name: str(value) for name, value in values.items() if value}


class JobForm:
    def __init__(
        self, texts: Mapping[str, str], switches: Mapping[str, bool], original: JobDetail | None = None
    ) -> None:
        self._texts = {name: text.strip() for name, text in texts.items() if text.strip()}
        self._switches, self._original = switches, original
        self.command = self._texts.get("command", "")
        self.folder = drafts.working_folder(self._texts.get("folder"))

    def _path(self, text: str) -> Path:
        return Path(self.folder, os.path.expanduser(text))

    @property
    def file(self) -> Path | None:
        """The job file that the command field names, if it names one."""
        named = not self._original and self.command.lower().endswith(_JOB_FILES)
        path = self._path(self.command)
        return path if named and (" " not in self.command or os.path.isfile(path)) else None

    def _stated(self) -> dict[str, str]:
        return {name: text for name, text in self._texts.items() if FIELDS[name].for_files or not self.file}

    def _parsed(self) -> dict[str, Any]:
        values = {}
        for name, text in self._stated().items():
            try:
                values[name] = FIELDS[name].parse(text)
            except ValueError as error:
                raise BadField(name, f"{error}.") from None
        return values

    def submission(self, on: str = "local") -> Submission:
        """This reads files, and so may block. `on` is the kind of engine."""
        values = self._parsed()
        submission = read_job_file(self.file, self.folder, on=on) if self.file else self._typed(values)
        spec = submission.spec
        submission.spec = drafts.revised(
            spec,
            name=values.get("name", spec.name),
            priority=values.get("priority", spec.priority if self.file else 0),
            after=spec.after + [Dependency(job=job) for job in values.get("after", ())],
        )
        submission.hold, submission.fit = submission.hold or self._switches["hold"], self._switches["fit"]
        return submission if self._original else drafts.captured(submission)

    def _typed(self, values: dict[str, Any]) -> Submission:
        original = self._original.spec if self._original else None
        if not self.command and not original:
            raise BadField("command", "type one, or the name of a job file.")
        if "each" in values and "tasks" in values:
            raise BadField("tasks", "leave it empty, as there is a task for each line of the file.")
        each = self._path(values["each"]) if "each" in values else None
        items = read_items(read_file(each), str(each)) if each else None
        fields: dict[str, Any] = dict(original) if original else {}
        fields |= {
            "after": [],
            "task_count": len(items) if items else values.get("tasks", 1),
            "parallelism": values.get("parallel"),
            "needs": {name: values[name] for name in BUILT_IN if name in values} | values.get("needs", {}),
            "retries": values.get("retries", 0),
            "unless_exit": values.get("unless_exit", []),
            "timeout": values.get("timeout"),
            "gang": self._switches["gang"],
            "fail_fast": self._switches["fail_fast"],
        }
        if not original or "folder" in values:
            fields["folder"] = self.folder
        if not original or self.command not in ("", _only_line(original)):
            step = drafts.checked(lambda: Runnable(shell=self.command))
            fields |= {"runnables": [step], "name": drafts.default_name(step)}
        copy_of = self._original.id if self._original else None
        notes = notes_on(items)
        return drafts.checked(
            lambda: Submission(spec=JobSpec(**fields), items=items, notes=notes, copy_of=copy_of)
        )

    def how_it_runs(self, *, inherits: bool) -> str:
        if self.file:
            return "a job file: it sets its own tasks, needs and retries"
        if self._original and self.command in ("", _only_line(self._original.spec)):
            return f"as in job {self._original.id}, with its environment"
        if not self.command:
            return "a shell line, or a job file"
        if not inherits:
            return "bash -c on another machine, without this folder or this shell's environment"
        program = self.command.split()[0]
        found = None if self._original or "/" in program or "\0" in program else shutil.which(program)
        whose = f"job {self._original.id}'s" if self._original else "this shell's"
        return f"bash -c, {whose} environment" + (f" · {drafts.shortened(found)}" if found else "")

    def equivalent(self, engine: str) -> str:
        """The command line that does the same."""
        on = ["--on", engine] * (engine != "local")
        if self._original:
            return shlex.join(["batch-tui", "resubmit", *on, self._original.id, "--edit"])
        words, elsewhere = list(on), self.folder != drafts.working_folder()
        for name, text in self._stated().items():
            if name not in ("command", "folder"):
                repeated = text.replace(",", " ").split() if name in ("after", "needs") else [text]
                repeated = [text.replace(",", "")] if name in ("tasks", "parallel", "retries") else repeated
                words += [
                    word for value in repeated for word in (FIELDS[name].flag, os.path.expanduser(value))
                ]
        usable = ("hold", "fit") if self.file else SWITCHES
        words += [f"--{name.replace('_', '-')}" for name in usable if self._switches[name]]
        if self.file:
            words = ["submit", *words, os.path.expanduser(self.command)]
        else:
            words = ["run", *words, "--shell", self.command]
        return f"cd {shlex.quote(self.folder)} && " * elsewhere + shlex.join(["batch-tui", *words])
