"""A task's scratch folder, and HTCondor's rules for what goes into it and what comes back."""

import json
import os
from contextlib import suppress

from batch_backend.runner.protocol import SubmitFileRun, Transfer


class Held(Exception):
    """A person has to put something right. `status` is the program's, if it ran."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        self.reason, self.status = reason, status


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


def _place(name: str, into: str, transfer: Transfer) -> str:
    """Where a listed file goes. `a/b` lands as `b`, and `a/b/` stands for what is in it."""
    if transfer["preserve_paths"] and not os.path.isabs(name) and ".." not in name.split("/"):
        os.makedirs(os.path.dirname(target := os.path.join(into, name)), exist_ok=True)
        return target
    return into if os.path.basename(name) == ".." else os.path.join(into, os.path.basename(name))


class Scratch:
    def __init__(self, launch: SubmitFileRun) -> None:
        self.path, self._folder, self._transfer = launch["scratch"], launch["folder"], launch["transfer"]
        self._mark = f"{self.path}.checkpoint"
        self._cluster = launch["cluster"]
        self._sent: dict[str, list[int]] = {}
        self._kept = False

    def _files(self) -> dict[str, list[int]]:
        found = ((it.name, it.stat()) for it in os.scandir(self.path) if it.is_file())
        return {name: [stat.st_mtime_ns, stat.st_size, stat.st_ino] for name, stat in found}

    def prepare(self) -> bool:
        """Return whether the task goes on from a checkpoint, with the folder as it left it."""
        with suppress(OSError, ValueError), open(self._mark) as mark:
            cluster, sent = json.load(mark)
            if cluster == self._cluster and os.path.isdir(self.path):
                self._sent = sent
                return True
        self.clear()
        os.makedirs(self.path, exist_ok=True)
        if transfer := self._transfer:
            for name in transfer["inputs"]:
                self._send(os.path.join(self._folder, name), _place(name, self.path, transfer))
            if program := transfer["executable"]:
                self._send(program, target := os.path.join(self.path, os.path.basename(program)))
                os.chmod(target, 0o755)
            self._sent = self._files()
        return False

    @staticmethod
    def _send(source: str, target: str) -> None:
        try:
            _copy(source, target)
        except OSError as error:
            raise Held(f"input file {source} could not be sent: {error.strerror or error}") from None

    def fetch(self, status: int) -> None:
        if not (transfer := self._transfer) or (status and transfer["only_on_success"]):
            return
        names = transfer["outputs"]
        if names is None:
            names = [name for name, stamp in self._files().items() if self._sent.get(name) != stamp]
        faults = []
        for name in names:
            source, short = os.path.join(self.path, name), os.path.basename(name)
            remap = transfer["remaps"].get(name) or transfer["remaps"].get(short)
            try:
                if not os.path.exists(source):
                    faults.append(f"output file {name} was not made")
                elif remap:
                    target = os.path.join(self._folder, remap)
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    _copy(source, os.path.join(target, short) if remap.endswith("/") else target)
                else:
                    _copy(source, _place(name, self._folder, transfer))
            except OSError as error:
                faults.append(f"output file {name} could not be brought back: {error.strerror or error}")
        if faults and status >= 0:  # a signal says more than the files that it left unwritten
            raise Held(faults[0], status)

    def keep(self) -> None:
        self._kept = True
        with open(self._mark, "w") as mark:
            json.dump([self._cluster, self._sent], mark)

    def clear(self) -> None:
        if not self._kept:
            with suppress(FileNotFoundError):
                os.unlink(self._mark)
            _remove(self.path)
