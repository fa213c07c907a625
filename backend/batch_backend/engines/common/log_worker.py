"""This module has functions called in a log worker, the process that `logs.worker` describes."""

import asyncio
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

from batch_backend.logs import worker
from batch_backend.model.errors import BadInput, Unreachable

_MAX_WORKERS = 4
_KEPT_WORKERS = 2

_Arguments = ParamSpec("_Arguments")
_Reply = TypeVar("_Reply")


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


class LogWorkers:
    """`LogWorkers` starts a worker for each call that finds none idle, and keeps some for later calls."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._turns = asyncio.Semaphore(_MAX_WORKERS)

    async def call(
        self, function: Callable[_Arguments, _Reply], *arguments: _Arguments.args, **_: _Arguments.kwargs
    ) -> _Reply:
        """Return what the function returns. Raise `BadInput` if a pattern keeps it from getting on."""
        request = pickle.dumps((function, arguments))
        async with self._turns:
            process = await self._take()
            try:
                reply = await self._ask(process, request)
            except BaseException:
                await _end(process)
                raise
            if len(self._idle) < _KEPT_WORKERS:
                self._idle.append(process)
            else:
                await _end(process)
        if isinstance(reply, OSError):
            raise Unreachable(f"a log cannot be read: {reply}")
        return cast(_Reply, reply)

    async def _take(self) -> Process:
        while self._idle:
            if (process := self._idle.pop()).returncode is None:
                return process
        try:
            return await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", worker.__name__, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
        except OSError as error:
            raise Unreachable(f"the process that searches logs cannot be started: {error}") from None

    @staticmethod
    async def _ask(process: Process, request: bytes) -> object:
        assert process.stdin
        assert process.stdout
        process.stdin.write(worker.LENGTH.pack(len(request)) + request)
        try:
            (length,) = worker.LENGTH.unpack(await process.stdout.readexactly(worker.LENGTH.size))
            return pickle.loads(await process.stdout.readexactly(length))
        except asyncio.IncompleteReadError:
            status = await process.wait()
        if status == -worker.OUT_OF_TIME:
            raise BadInput(
                f"the pattern was given up after {worker.CPU_SECONDS} s on one part of a log. "
                "Leave out a leading .* and any repeat within a repeat, such as (a+)+"
            )
        raise Unreachable(f"the process that searches logs ended with status {status}; try again")

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())
