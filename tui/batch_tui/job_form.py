"""This module turns the fields of the submit dialog into a `Submission`, or into the same command line."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from batch_backend.formats.jobfile import read_job_file
from batch_backend.formats.sources import Source
from batch_backend.model.errors import BadInput
from batch_backend.model.spec import JobSpec, Submission
from batch_backend.model.views import JobDetail
from batch_backend.options import drafts, submissions
from batch_backend.options.sources import SourceReader, reads_stdin
from batch_backend.options.table import JOB_OPTIONS, JobOption, TypedSource
from batch_tui import formatting

_SBATCH_SUFFIXES = (".sbatch", ".slurm")
_JOB_FILE_SUFFIXES = (".yaml", ".yml", ".json", ".sub", ".submit", ".dag", *_SBATCH_SUFFIXES)

COMMAND = JobOption("command", "", parse=str, completes="path", for_files=True, label="Command", per_row=1)
"""The dialog's first field takes a shell line or the name of a job file. It has no flag."""

FIELDS = {option.name: option for option in (COMMAND, *JOB_OPTIONS.values()) if option.label and option.parse}
SWITCHES = {option.name: option for option in JOB_OPTIONS.values() if option.label and not option.parse}

ReadSource = Callable[[SourceReader, TypedSource], Source]
"""This is `SourceReader.read`, or a version of it that remembers what it has read."""


class BadField(BadInput):
    """A `BadField` is a mistake in the field called `name`, which the dialog then marks."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(f"{FIELDS[name].label}: {text}")
        self.name = name


def _command_line(spec: JobSpec) -> str:
    """Return the job's command if it has only one and that fits in a field, or else nothing."""
    runnable = spec.runnables[0]
    if len(spec.runnables) == 1 and (runnable.command or runnable.shell) and runnable.summary.isprintable():
        return runnable.summary
    return ""


def texts_for_copy(spec: JobSpec, *, has_items: bool = False) -> dict[str, str]:
    """Return what the fields hold when the dialog opens on a copy of a job."""
    texts = {"command": _command_line(spec), "folder": formatting.task_folder(spec)}
    for name, option in FIELDS.items():
        if option.field and (value := getattr(spec, option.field)):
            texts[name] = option.write(value)
    if spec.params or has_items:
        del texts["tasks"]  # the parameters set it, whether they are kept or replaced
    return {name: text for name, text in texts.items() if text.isprintable()}


def _words(option: JobOption, text: str) -> list[str]:
    """Split the text of a field into one word for each time that its flag would be given."""
    try:
        return option.split(text) if option.repeatable else [text]
    except ValueError as error:
        raise BadField(option.name, f"{error}.") from None


class JobForm:
    """A `JobForm` is what the submit dialog holds at one moment. `original` is the job being copied."""

    def __init__(
        self, texts: Mapping[str, str], switches: Mapping[str, bool], original: JobDetail | None = None
    ) -> None:
        self._original = original
        self.command = texts["command"].strip()
        has_sources = any(text.strip() for name, text in texts.items() if FIELDS[name].is_source)
        has_params = has_sources or bool(original and (original.spec.params or original.has_items))
        folder = texts["folder"].strip() or (formatting.task_folder(original.spec) if original else "")
        self._runs_in = drafts.working_folder(folder)
        self._task_folder = drafts.task_folder(folder) if has_params else None
        self.folder = self._runs_in
        """The job's folder, from which the relative paths in the other fields start."""
        if self._task_folder:
            self.folder = original.spec.folder if original else drafts.working_folder()
        self._file_name, *self._arguments = self._script_and_arguments() or [self.command]
        self.file = self._job_file()
        """The job file that the command field names, if it names one."""
        self._texts = {name: text.strip() for name, text in texts.items() if text.strip() and self.uses(name)}
        self._switched_on = [name for name, is_on in switches.items() if is_on and self.uses(name)]

    @property
    def is_blank(self) -> bool:
        """Return whether nothing says yet what to run."""
        return not (self.command or self._original or "commands" in self._texts)

    def _path(self, text: str) -> Path:
        return Path(self.folder, os.path.expanduser(text))

    def _script_and_arguments(self) -> list[str]:
        """Return the words of the command field if it begins with an sbatch script, and otherwise none."""
        with suppress(ValueError):
            words = shlex.split(self.command)
            if words and words[0].lower().endswith(_SBATCH_SUFFIXES):
                return words
        return []

    def _job_file(self) -> Path | None:
        if self._original or not self._file_name.lower().endswith(_JOB_FILE_SUFFIXES):
            return None
        path = self._path(self._file_name)
        return path if " " not in self._file_name or os.path.isfile(path) else None

    @property
    def _copies_native_file(self) -> bool:
        return bool(self._original and self._original.spec.native and not self.command)

    def uses(self, name: str) -> bool:
        """Return whether a field or a switch counts. A job file sets most of them for itself."""
        return (
            not (self.file or self._copies_native_file)
            or name in ("command", "folder")
            or JOB_OPTIONS[name].for_files
        )

    def _values(self) -> drafts.OptionValues:
        parsed: dict[str, Any] = dict.fromkeys(self._switched_on, True)
        for name, text in self._texts.items():
            option = FIELDS[name]
            assert option.parse
            try:
                parsed[name] = tuple(option.parse(word) for word in _words(option, text))
            except ValueError as error:
                raise BadField(name, f"{error}.") from None
        return drafts.given_values(parsed)

    def submission(self, engine_kind: str = "local", read: ReadSource = SourceReader.read) -> Submission:
        """Return the submission that the form describes. This reads files, and so may block."""
        values = self._values()
        if self.file:
            submission = read_job_file(self.file, self.folder, on=engine_kind, arguments=self._arguments)
            return submissions.with_environment(submissions.with_options(submission, values))
        fields = self._fields_of_copy(self._original) if self._original else self._command_fields()
        fields |= {"folder": self.folder, "task_folder": self._task_folder}
        copy_of = self._original.id if self._original else None
        submission = submissions.new_submission(fields, values, sources=self._sources(read), copy_of=copy_of)
        return submission if self._original else submissions.with_environment(submission)

    def _command_fields(self) -> dict[str, Any]:
        if "commands" in self._texts:
            if self.command and not (self._original and self._keeps_command_of(self._original.spec)):
                raise BadField("command", "leave it empty, as the file of commands gives each task its own.")
            return drafts.listed_commands_fields(self._texts["commands"])
        if not self.command:
            raise BadField("command", "type one, or the name of a job file.")
        return drafts.command_fields(shell=self.command)

    def _typed_sources(self) -> list[TypedSource]:
        """Return the sources in the order of the dialog's fields."""
        texts = {name: text for name, text in self._texts.items() if FIELDS[name].is_source}
        return [
            TypedSource(name, word) for name, text in texts.items() for word in _words(FIELDS[name], text)
        ]

    def _sources(self, read: ReadSource) -> list[Source]:
        reader = SourceReader(self.folder, self._runs_in)
        sources = []
        for typed in self._typed_sources():
            if "tasks" in self._texts:
                label = FIELDS[typed.option].label
                raise BadField("tasks", f"leave it empty, as '{label}' sets the number of tasks.")
            if reads_stdin(typed):
                raise BadField(typed.option, "name a file, as the dashboard has no standard input.")
            try:
                sources.append(read(reader, typed))
            except BadInput as error:
                raise BadField(typed.option, str(error)) from None
        return sources

    def _keeps_command_of(self, spec: JobSpec) -> bool:
        return self.command in ("", _command_line(spec))

    def _fields_of_copy(self, original: JobDetail) -> dict[str, Any]:
        """Return the fields of the original that the dialog does not show, and a name to fall back on."""
        spec = original.spec
        shown = {option.field for name, option in (FIELDS | SWITCHES).items() if self.uses(name)} - {"name"}
        fields = {
            field: value for field, value in submissions.copy_fields(spec).items() if field not in shown
        }
        if original.has_items and not self._typed_sources():
            fields["task_count"] = spec.task_count
        if "commands" in self._texts or not self._keeps_command_of(spec):
            fields |= self._command_fields()
        return fields

    def how_it_runs(self, *, inherits: bool) -> str:
        """Return the hint under the command. `inherits` is that of `EngineInfo`."""
        if self.file:
            return "a job file: it sets its own tasks, needs and retries"
        if self._original and self._copies_native_file:
            return f"{self._original.spec.runnables[0].summary}, which sets its own tasks and needs"
        if "commands" in self._texts:
            return "each line of the file of commands is a shell line"
        if self._original and self._keeps_command_of(self._original.spec):
            return f"as in job {self._original.id}, with its environment"
        if not self.command:
            return "a shell line, or a job file"
        if not inherits:
            return "bash -c on another machine, without this folder or this shell's environment"
        if self._original:
            return f"bash -c, job {self._original.id}'s environment"
        hint = "bash -c, this shell's environment"
        program = self.command.split()[0]
        if "/" not in program and "\0" not in program and (path := shutil.which(program)):
            hint += f" · {formatting.short_path(path)}"
        return hint

    def shell_equivalent(self, engine: str) -> str:
        """Return the command line that does the same as the form."""
        flags = [] if engine == "local" else ["--on", engine]
        if self._original and not self._typed_sources():
            return shlex.join(["batch-tui", "resubmit", *flags, self._original.id, "--edit"])
        for name, text in self._texts.items():
            if name == "command" or (name == "folder" and not self._task_folder):
                continue
            option = FIELDS[name]
            for word in _words(option, text):
                flags += [option.flag, os.path.expanduser(word) if option.completes == "path" else word]
        flags += [SWITCHES[name].flag for name in self._switched_on]
        if self.file:
            arguments = ["--", *self._arguments] if self._arguments else []
            line = shlex.join(
                ["batch-tui", "submit", *flags, os.path.expanduser(self._file_name), *arguments]
            )
        elif "commands" in self._texts:
            line = shlex.join(["batch-tui", "run", *flags])
        else:
            line = shlex.join(["batch-tui", "run", *flags, "--shell", self.command])
        if self.folder != drafts.working_folder():
            return f"cd {shlex.quote(self.folder)} && {line}"
        return line
