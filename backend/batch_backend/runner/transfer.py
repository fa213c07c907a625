"""This module keeps a task's scratch folder, by HTCondor's rules for what goes in and what comes back."""

import json
import os
from contextlib import suppress

from batch_backend.model.cause_codes import CauseCode
from batch_backend.runner.protocol import SubmitFileRun, Transfer


class Held(Exception):
    """The task must be held until a person puts something right. `status` is the program's, if it ran."""

    def __init__(self, code: CauseCode | None, reason: str, status: int | None = None) -> None:
        self.code = code
        self.reason = reason
        self.status = status


def _copy(source: str, target: str) -> None:
    import shutil  # slow to import, and most tasks copy nothing

    if os.path.isdir(source):
        shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copy)
    else:
        shutil.copyfile(source, target)
        with suppress(OSError):  # the target may be someone else's, or a device
            if os.path.isfile(target):
                shutil.copymode(source, target)


def _remove(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except OSError:
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def _destination(name: str, into: str, transfer: Transfer) -> str:
    """Return where a listed file goes. `a/b` lands as `b`, and `a/b/` stands for what is in it."""
    if transfer["preserve_paths"] and not os.path.isabs(name) and ".." not in name.split("/"):
        target = os.path.join(into, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        return target
    return into if os.path.basename(name) == ".." else os.path.join(into, os.path.basename(name))


class Scratch:
    """A scratch folder is where a task with file transfer runs. It is kept across a checkpoint."""

    def __init__(self, run: SubmitFileRun) -> None:
        self.path = run["scratch"]
        self._folder = run["folder"]
        self._transfer = run["transfer"]
        self._checkpoint_file = f"{self.path}.checkpoint"
        self._cluster = run["cluster"]
        self._sent: dict[str, list[int]] = {}
        self._kept = False

    def _file_stamps(self) -> dict[str, list[int]]:
        """Return, for each file at the top of the folder, figures that change when it is written."""
        stats = {entry.name: entry.stat() for entry in os.scandir(self.path) if entry.is_file()}
        return {name: [stat.st_mtime_ns, stat.st_size, stat.st_ino] for name, stat in stats.items()}

    def prepare(self) -> bool:
        """Fill the folder with the inputs. If a checkpoint left it as it is, keep that and return True."""
        with suppress(OSError, ValueError), open(self._checkpoint_file) as file:
            cluster, sent = json.load(file)
            if cluster == self._cluster and os.path.isdir(self.path):
                self._sent = sent
                return True
        self.clear()
        os.makedirs(self.path, exist_ok=True)
        if transfer := self._transfer:
            for name in transfer["inputs"]:
                self._send(os.path.join(self._folder, name), _destination(name, self.path, transfer))
            if program := transfer["executable"]:
                target = os.path.join(self.path, os.path.basename(program))
                self._send(program, target)
                os.chmod(target, 0o755)
            self._sent = self._file_stamps()
        return False

    @staticmethod
    def _send(source: str, target: str) -> None:
        try:
            _copy(source, target)
        except OSError as error:
            raise Held(
                "input-transfer", f"input file {source} could not be sent: {error.strerror or error}"
            ) from None

    def fetch(self, status: int) -> None:
        """Copy the outputs back. Raise `Held` if one is missing or cannot be copied."""
        transfer = self._transfer
        if not transfer or (status and transfer["only_on_success"]):
            return
        names = transfer["outputs"]
        if names is None:
            names = [name for name, stamp in self._file_stamps().items() if self._sent.get(name) != stamp]
        faults = []
        for name in names:
            source = os.path.join(self.path, name)
            short = os.path.basename(name)
            remap = transfer["remaps"].get(name) or transfer["remaps"].get(short)
            try:
                if not os.path.exists(source):
                    faults.append(f"output file {name} was not made")
                elif remap:
                    target = os.path.join(self._folder, remap)
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    _copy(source, os.path.join(target, short) if remap.endswith("/") else target)
                else:
                    _copy(source, _destination(name, self._folder, transfer))
            except OSError as error:
                faults.append(f"output file {name} could not be brought back: {error.strerror or error}")
        if faults and status >= 0:  # a signal says more than the files that it left unwritten
            raise Held("output-transfer", faults[0], status)

    def keep(self) -> None:
        """Leave the folder for the next attempt, which goes on from the checkpoint."""
        self._kept = True
        with open(self._checkpoint_file, "w") as file:
            json.dump([self._cluster, self._sent], file)

    def clear(self) -> None:
        if not self._kept:
            with suppress(FileNotFoundError):
                os.unlink(self._checkpoint_file)
            _remove(self.path)
