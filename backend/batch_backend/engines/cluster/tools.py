"""Running the site's own programs: with a time limit, and with failures that show the command."""

import asyncio
import os
import re
import shlex
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import IO

from batch_backend.engines.cluster.options import ClusterOptions
from batch_backend.model.errors import Unreachable
from batch_backend.model.text import clip, one_line
from batch_backend.model.units import format_duration

_NO_CONTACT = re.compile(
    r"unable to contact|timed out|connection refused|zero bytes|failed to connect|find address"
    r"|failed to fetch|communication|temporarily unavailable|munge",
    re.IGNORECASE,
)


class CommandRefused(Unreachable):
    """The cluster answered, and said no."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(message)
        self.said = said


def shown(command: Sequence[str]) -> str:
    return one_line(clip(shlex.join(clip(word, 40) for word in command), 120))


class Tools:
    def __init__(self, options: ClusterOptions, cleared: str, fixed: Mapping[str, str]) -> None:
        """Variables that match `cleared` would filter or reshape answers, unseen."""
        self._options, self._fixed = options, {**options.environment, **fixed}
        self._cleared = re.compile(cleared)
        self.environment = self.cleaned(os.environ) | self._fixed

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
    ) -> tuple[bytes, str]:
        """What it wrote to stdout and to stderr. It raises `CommandRefused`, or else `Unreachable`."""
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
            raise Unreachable(one_line(f"`{shown(command)}` could not be run: {error}")) from None
        try:
            written, complaint = await asyncio.wait_for(process.communicate(stdin), timeout)
        except TimeoutError:
            raise Unreachable(
                f"`{shown(command)}` did not answer within {format_duration(timeout)}"
            ) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        said = " ".join(complaint.decode(errors="replace").split())
        if process.returncode:
            said = one_line(clip(said or " ".join((written or b"").decode(errors="replace").split()), 600))
            message = f"`{shown(command)}` failed: {said or f'exit {process.returncode}'}"
            raise Unreachable(message) if _NO_CONTACT.search(said) else CommandRefused(message, said)
        return written or b"", said

    async def run(self, *command: str) -> str:
        return os.fsdecode((await self.output(*command))[0])

    async def in_batches(self, commands: Sequence[Sequence[str]]) -> None:
        """One that is refused does not stop the others."""
        refusals = []
        for command in commands:
            try:
                await self.output(*command)
            except CommandRefused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]


def unreadable(command: Sequence[str], text: str) -> Unreachable:
    return Unreachable(f"`{shown(command)}` printed what cannot be read: {one_line(clip(text.strip(), 120))}")
