"""This module reads the options that give a job its tasks, such as `--param`, for `run` and the dialog alike.

`formats.sources` reads each kind of source. The rules for using several together are here.
"""

import glob
import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from batch_backend.formats import sources
from batch_backend.formats.sources import Source
from batch_backend.model.errors import BadInput
from batch_backend.model.text import clip, one_line
from batch_backend.options.table import JOB_OPTIONS, TypedSource

_STDIN = ("-", "/dev/stdin")


def _file_of(typed: TypedSource) -> str | None:
    """Return the path of the file that a source reads, if it reads one."""
    if typed.option == "param":
        listed = typed.text.partition("=")[2]
        return listed[1:] if listed.startswith("@") else None
    return typed.text if JOB_OPTIONS[typed.option].metavar == "FILE" else None


def reads_stdin(typed: TypedSource) -> bool:
    return _file_of(typed) in _STDIN


def check_together(typed: Sequence[TypedSource], *, has_count: bool, null: bool) -> None:
    """Refuse sources that do not go with each other, with `--tasks` or with `--null`."""
    flags = [JOB_OPTIONS[source.option].flag for source in typed]
    if typed and has_count:
        raise BadInput(
            f"{flags[0]} sets the number of tasks, so it does not go with --tasks. "
            "To run each task several times, add --param repeat=1..5."
        )
    if flags.count("--each") > 1:
        raise BadInput("--each can be given once. To combine lists, name each: --param NAME=@FILE.")
    if flags.count("--commands") > 1:
        raise BadInput("--commands can be given once. Join the files, and give - to read standard input.")
    readers = [flag for flag, source in zip(flags, typed, strict=True) if reads_stdin(source)]
    if len(readers) > 1:
        raise BadInput(f"{readers[0]} and {readers[1]} both read standard input; give one of them a file.")
    if null and not any(_file_of(source) and source.option != "table" for source in typed):
        raise BadInput(
            "--null is for the list of --each, --commands or --param NAME=@FILE, and there is none."
        )


class SourceReader(NamedTuple):
    """A `SourceReader` reads sources whose relative paths start from `folder`."""

    folder: str
    runs_in: str
    """The folder in which the tasks run. It may hold placeholders."""
    null: bool = False

    def read_all(self, given: Sequence[TypedSource | Source], *, has_count: bool) -> list[Source]:
        """Check that the sources go together, and read those that are still text."""
        typed = [source for source in given if isinstance(source, TypedSource)]
        check_together(typed, has_count=has_count, null=self.null)
        if given and has_count:
            raise BadInput("params sets the number of tasks, so it does not go with tasks")
        return [self.read(source) if isinstance(source, TypedSource) else source for source in given]

    def read(self, typed: TypedSource) -> Source:
        match typed.option:
            case "param":
                return self._param(typed.text)
            case "glob":
                return self._glob(typed.text)
            case "table":
                return sources.table(typed.text, self.folder)
            case "each":
                return sources.each(typed.text, self.folder, null=self.null)
            case "commands":
                return sources.commands(typed.text, self.folder, null=self.null)
            case _:
                return sources.after_each(typed.text)

    def _param(self, text: str) -> Source:
        source = sources.parse_param(text, self.folder, null=self.null)
        listed = text.partition("=")[2]
        if "*" in listed and "**" not in listed and _matches_a_path(listed, self.folder):
            shown = shlex.quote(clip(one_line(text), 200))
            note = f"--param takes {shown} as one value. For a task for each file, write --glob {shown}."
            return source._replace(notes=[*source.notes, note])
        return source

    def _glob(self, text: str) -> Source:
        """Read a glob. If the tasks run in another folder, its paths are absolute so that they still work."""
        name, _, pattern = text.partition("=")
        if self.runs_in == self.folder or os.path.isabs(os.path.expanduser(pattern)):
            return sources.parse_glob(text, self.folder)
        try:
            source = sources.parse_glob(text, self.folder, absolute=True)
        except BadInput as error:
            if not _matches_a_path(pattern, self.runs_in):
                raise
            meant = f"{name}={os.path.join(os.path.relpath(self.runs_in, self.folder), pattern)}"
            hint = f"A pattern starts from here, and not from --folder: write --glob {shlex.quote(meant)}."
            raise BadInput(one_line(f"{error}. {hint}")) from None
        note = f"The tasks run in another folder, so the paths of {name} are absolute."
        return source._replace(notes=[*source.notes, note])


def _matches_a_path(pattern: str, folder: str) -> bool:
    if "\0" in pattern:
        return False
    return next(glob.iglob(pattern, root_dir=folder, recursive=True), None) is not None
