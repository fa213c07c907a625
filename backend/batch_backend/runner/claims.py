"""This module keeps a half-written output from ever passing for a finished one.

Before an attempt starts, a *claim* on each of its paths of `--creates` is synced to disk, with what was at
that path. Once the attempt has no process left, the claim is settled: if it did not succeed, what it wrote is
set aside. A claim goes by its path and not by its job, so it outlasts a crash and the job's deletion, and
holds against every other job. Everything here may block, and so runs in threads.
"""

import fcntl
import json
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batch_backend.model.inputs import INCOMPLETE_SUFFIX
from batch_backend.runner import output_paths
from batch_backend.runner.output_paths import Stamps


class Claim(NamedTuple):
    """A `Claim` is the stored record of one path. Its fields are stored by position."""

    path: str
    found: Stamps
    time: float
    is_unfinished: bool
    """What was found is the remains of an unsuccessful attempt, which could not all be set aside."""
    is_open: bool
    """An attempt may have written there since. A claim is kept after that only if it `is_unfinished`."""


class InUse(Exception):
    """Another attempt has a claim on the path."""

    def __init__(self, path: str) -> None:
        self.path = path


class Settlement(NamedTuple):
    """A `Settlement` is what became of an attempt's outputs."""

    missing: list[str]
    """These paths fail an attempt that would otherwise have succeeded."""
    notes: list[str]


def _cluster_marker(path: str) -> str:
    """Return the file that a cluster's job script keeps beside an output until that is finished."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.writing")


def _read(file: Path) -> Claim | None:
    with suppress(FileNotFoundError, ValueError):
        return Claim(*json.loads(file.read_text())[: len(Claim._fields)])
    return None


def _write(file: Path, claim: Claim) -> None:
    fresh = file.with_suffix(".new")
    fresh.write_text(json.dumps(claim))
    output_paths.sync(str(fresh))
    fresh.replace(file)


def _abandon(file: Path, claim: Claim) -> str | None:
    """Settle a claim whose attempt did not succeed. Return a note if it wrote anything."""
    path = claim.path
    note = None
    left = output_paths.stamps(path)
    has_changed = left != claim.found
    if has_changed and left:
        try:
            output_paths.set_aside(path, claim.found, left)
            note = f"what it wrote at {path} is now at {path}{INCOMPLETE_SUFFIX}"
        except OSError as error:
            note = f"{path} is unfinished, and could not be renamed: {error.strerror}"
        left = output_paths.stamps(path)
    if left and (has_changed or claim.is_unfinished):
        _write(file, claim._replace(found=left, is_unfinished=True, is_open=False))
    else:
        file.unlink(missing_ok=True)
    return note


def _boot_time() -> float:
    return time.time() - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def settle_leftover(file: Path) -> None:
    """Settle a claim of a runner that has died. The processes of its attempts must be gone."""
    with suppress(FileNotFoundError), file.open() as opened:
        fcntl.flock(opened, fcntl.LOCK_EX)  # the daemon may have given up waiting for this very claim
        claim = _read(file)
        if not claim or not claim.is_open or not os.fstat(opened.fileno()).st_nlink:
            return
        booted = _boot_time()
        if claim.time < booted:
            if not os.path.isdir(os.path.dirname(claim.path)):
                return  # its file system may be mounted later
            # The attempt cannot have written what has changed since the machine started.
            now = output_paths.stamps(claim.path)
            newer = {key: stamp for key, stamp in now.items() if stamp and stamp[0] > booted * 1e9}
            for key in list(newer):
                while key := os.path.dirname(key):
                    newer[key] = []
                newer.setdefault("", [])
            claim = claim._replace(found=claim.found | newer)
        _abandon(file, claim)
        output_paths.sync(str(file.parent))


class Claims:
    """`Claims` makes and settles the claims of one runner's attempts. Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_use: set[str] = set()
        self._lock = threading.Lock()

    def is_in_use(self, path: str) -> bool:
        return path in self._in_use

    def _file(self, path: str) -> Path:
        import hashlib  # it is large, and the runner's size is the floor of every task's measured memory

        return self._folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()}.claim"

    def claim(self, paths: Sequence[str], *, force: bool) -> list[str] | None:
        """Claim the paths, and return them as `settle` takes them. Raise `InUse` if one is not free.

        Without `force`, if all of them are finished, claim none and return None.
        """
        paths = list(dict.fromkeys(map(output_paths.real_path, paths)))
        with self._lock:
            if taken := self._in_use.intersection(paths):
                raise InUse(min(taken))
            self._in_use.update(paths)
        try:
            unfinished = {path for path in paths if self._is_unfinished(path)}
            if not force and not unfinished and all(map(os.path.exists, paths)):
                self._free(paths)
                return None
            self._folder.mkdir(0o700, exist_ok=True)
            for path in paths:
                found = output_paths.stamps(path)
                _write(self._file(path), Claim(path, found, time.time(), path in unfinished, is_open=True))
            output_paths.sync(str(self._folder))
        except BaseException:
            for path in paths:
                with suppress(OSError):
                    settle_leftover(self._file(path))
            self._free(paths)
            raise
        return paths

    def _is_unfinished(self, path: str) -> bool:
        file = self._file(path)
        if file.exists():
            settle_leftover(file)
            # If a person has changed the remains since, they are that person's work.
            if (claim := _read(file)) and claim.found and claim.found == output_paths.stamps(path):
                return claim.is_unfinished
        return os.path.exists(_cluster_marker(path))

    def settle(self, paths: Sequence[str], *, succeeded: bool) -> Settlement:
        """Keep the outputs of an attempt that succeeded and made them all, and otherwise set them aside."""
        try:
            missing = [path for path in paths if not os.path.exists(path)] if succeeded else []
            notes = []
            for path in paths:
                file = self._file(path)
                if not (claim := _read(file)):
                    continue
                if succeeded and not missing:
                    self._keep(file, claim)
                elif note := _abandon(file, claim):
                    notes.append(note)
            output_paths.sync(str(self._folder))
            return Settlement(missing, notes)
        finally:
            self._free(paths)

    @staticmethod
    def _keep(file: Path, claim: Claim) -> None:
        """Drop the claim once the output is on disk, or a power cut could leave half of it unclaimed."""
        for key, stamp in output_paths.stamps(claim.path).items():
            if not stamp or claim.found.get(key) != stamp:
                output_paths.sync(os.path.join(claim.path, key) if key else claim.path)
        with suppress(OSError):
            os.unlink(_cluster_marker(claim.path))
        file.unlink()

    def _free(self, paths: Sequence[str]) -> None:
        with self._lock:
            self._in_use.difference_update(paths)
