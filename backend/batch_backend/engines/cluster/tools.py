"""This module runs a cluster's own programs: with a timeout, and with failures that show the command."""

import asyncio
import os
import re
import shlex
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import IO, NamedTuple

from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.model.errors import Unreachable
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_duration

_NO_CONTACT = re.compile(
    r"unable to contact|timed out|connection refused|zero bytes|failed to connect|find address"
    r"|failed to fetch|communication|temporarily unavailable|munge",
    re.IGNORECASE,
)
"""A complaint that matches this means that the cluster was not reached, and so refused nothing."""


class CommandRefused(Unreachable):
    """A `CommandRefused` means that the cluster answered, and said no. `complaint` is what it printed."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint


class ToolOutput(NamedTuple):
    """A `ToolOutput` is what a program printed before it succeeded."""

    stdout: bytes
    stderr: str
    """This is made into one line."""


def _abridged(command: Sequence[str]) -> str:
    return one_line(clip(shlex.join(clip(word, 40) for word in command), 120))


def _squeezed(printed: bytes) -> str:
    return " ".join(printed.decode(errors="replace").split())


class Tools:
    """`Tools` are the programs of one cluster, and the environment that they run in.

    Variables whose names match `cleared` are removed, as they would silently filter or reshape the
    answers. Those in `fixed` are always set.
    """

    def __init__(self, options: ClusterOptions, cleared: str, fixed: Mapping[str, str]) -> None:
        self._options = options
        self._cleared = re.compile(cleared)
        self.environment = {**self.cleaned(os.environ), **options.environment, **fixed}

    def cleaned(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in variables.items() if not self._cleared.fullmatch(name)}

    def path(self, program: str) -> str:
        if found := shutil.which(program, path=self._options.tools):
            return found
        raise Unreachable(
            f"{program} is not in {self._options.tools or 'the PATH that the daemon started with'}"
        )

    async def output(
        self,
        *command: str,
        folder: str | None = None,
        environment: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        stdout: IO[bytes] | None = None,
        timeout: float | None = None,
        umask: int = -1,
    ) -> ToolOutput:
        """Run a program. A failure is `CommandRefused` if the cluster said no, or else `Unreachable`."""
        timeout = timeout or self._options.timeout
        try:
            process = await asyncio.create_subprocess_exec(
                self.path(command[0]),
                *command[1:],
                cwd=folder,
                env=self.environment if environment is None else environment,
                stdin=DEVNULL if stdin is None else PIPE,
                stdout=stdout or PIPE,
                stderr=PIPE,
                start_new_session=True,
                umask=umask,
            )
        except OSError as error:
            raise Unreachable(one_line(f"`{_abridged(command)}` could not be run: {error}")) from None
        try:
            printed, errors = await asyncio.wait_for(process.communicate(stdin), timeout)
        except TimeoutError:
            raise Unreachable(
                f"`{_abridged(command)}` did not answer within {format_duration(timeout)}"
            ) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        output = ToolOutput(printed or b"", _squeezed(errors))
        if not process.returncode:
            return output
        complaint = one_line(clip(output.stderr or _squeezed(output.stdout), 600))
        message = f"`{_abridged(command)}` failed: {complaint or f'exit {process.returncode}'}"
        if _NO_CONTACT.search(complaint):
            raise Unreachable(message)
        raise CommandRefused(message, complaint)

    async def run(self, *command: str) -> str:
        """Run a program, and return its stdout as text."""
        output = await self.output(*command)
        return os.fsdecode(output.stdout)

    async def run_all(self, commands: Sequence[Sequence[str]]) -> None:
        """Run every command, even if one is refused. Then raise the first refusal."""
        refusals = []
        for command in commands:
            try:
                await self.output(*command)
            except CommandRefused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]


def unreadable(command: Sequence[str], text: str) -> Unreachable:
    """Return the error for a command that printed `text`, which we cannot parse."""
    excerpt = one_line(clip(text.strip(), 120))
    return Unreachable(f"`{_abridged(command)}` printed what cannot be read: {excerpt}")
