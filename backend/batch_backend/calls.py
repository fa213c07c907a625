"""This module keeps the Python calls of one job in files, and is the program that makes one of them.

`futures.Executor` writes the calls and reads their results. Each task starts this module in a new
interpreter, so it imports little.
"""

import io
import marshal
import os
import pickle
import struct
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import IO, Any, NamedTuple

import cloudpickle

from batch_backend.model.inputs import CALLS, TASK_INDEX

_OFFSET = struct.Struct(">Q")


class Arguments(NamedTuple):
    """`Arguments` are those of one call."""

    positional: Sequence[Any]
    keywords: Mapping[str, Any]


class CallResult(NamedTuple):
    """A `CallResult` is what one call returned or raised."""

    exit_code: int
    """The task exits with this. If it ended in another way, something else befell it afterwards."""
    pickled: bytes | None
    """This is the value or the exception. It is None for an exception that cannot be pickled."""
    traceback: str | None = None
    """This is set if the call raised."""


def call_each(function: Callable[..., Any], chunk: Iterable[Sequence[Any]]) -> list[Any]:
    """Return the values of several calls that share one task."""
    return [function(*arguments) for arguments in chunk]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """This pickler keeps code's file name, which cloudpickle drops, so that a traceback has its lines."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class CallFolder:
    """A `CallFolder` holds a function, the arguments for each task, and the results so far.

    Whoever can write a pickle can run code, so the folder and its files are the user's alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def _create(self, name: str) -> IO[bytes]:
        return open(self.path / name, "xb", opener=_open_private)

    def write_calls(self, function: Callable[..., Any], calls: Iterable[Arguments]) -> None:
        """Make the folder, with this process's import path, the function and each call's arguments."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700)
        (self.path / "results").mkdir(0o700)
        with self._create("function") as file:
            pickle.dump([os.path.abspath(entry) for entry in sys.path], file)
            _Pickler(file).dump(function)
        with self._create("arguments") as arguments, self._create("offsets") as offsets:
            for call in calls:
                offsets.write(_OFFSET.pack(arguments.tell()))
                _Pickler(arguments).dump(tuple(call))

    def make_call(self, task: int) -> Any:
        """Call the function with the task's arguments, and return what it does."""
        with open(self.path / "function", "rb") as file:
            sys.path[:] = dict.fromkeys([*pickle.load(file), *sys.path])
            function = pickle.load(file)
        with open(self.path / "offsets", "rb") as offsets, open(self.path / "arguments", "rb") as arguments:
            offsets.seek(task * _OFFSET.size)
            arguments.seek(_OFFSET.unpack(offsets.read(_OFFSET.size))[0])
            positional, keywords = pickle.load(arguments)
        return function(*positional, **keywords)

    def _result_path(self, task: int) -> Path:
        return self.path / "results" / str(task)

    def write_result(self, task: int, result: CallResult) -> None:
        """Store the result. It appears whole or not at all."""
        with tempfile.NamedTemporaryFile(dir=self.path / "results", suffix=".new", delete=False) as file:
            pickle.dump(tuple(result), file)
        os.replace(file.name, self._result_path(task))

    def discard_result(self, task: int) -> None:
        self._result_path(task).unlink(missing_ok=True)

    def read_result(self, task: int) -> CallResult | None:
        """Return the result of the task's last attempt, or None if that left none."""
        with suppress(FileNotFoundError), open(self._result_path(task), "rb") as file:
            return CallResult(*pickle.load(file))
        return None


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


class _WithoutInit(NamedTuple):
    """This unpickles as its exception, without calling the exception's `__init__`."""

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        from batch_backend.calls import _rebuild  # by that name, where this module is `__main__`

        return _rebuild, (type(self.error), self.error.args, vars(self.error))


def _pickle_exception(error: BaseException) -> bytes | None:
    """Return a pickle that loads as the same exception, or None if there is none.

    A plain pickle calls the class with `args`, which is wrong for many that have an `__init__` of their own.
    """
    for form in (error, _WithoutInit(error)):
        with suppress(Exception):
            pickled = _pickled(form)
            loaded = pickle.loads(pickled)
            if form is not error or repr(loaded) == repr(error):
                return pickled
    return None


def _exit_code(error: BaseException) -> int:
    """Return the code with which this exception would end a program."""
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return (error.code or 0) % 256
    return 1


def _result_of_call(folder: CallFolder, task: int) -> CallResult:
    try:
        return CallResult(exit_code=0, pickled=_pickled(folder.make_call(task)))
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        return CallResult(exit_code=_exit_code(error), pickled=_pickle_exception(error), traceback=text)


def main() -> int:
    """Make this task's call, store its result, and return the exit code."""
    folder = CallFolder(Path(os.environ[CALLS]))
    task = int(os.environ[TASK_INDEX])
    if not folder.path.is_dir():
        sys.exit(f"error: {folder.path} is missing. The calls are deleted with the job that they came with.")
    folder.discard_result(task)
    result = _result_of_call(folder, task)
    if result.traceback and result.exit_code:
        sys.stderr.write(result.traceback)
    folder.write_result(task, result)
    return result.exit_code


if __name__ == "__main__":
    sys.exit(main())
