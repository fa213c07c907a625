"""This module is the runner's side of a submit file's task, which the `starter` process then runs."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batch_backend.model.cause_codes import CauseCode
from batch_backend.runner.protocol import SubmitFileRun

# Without `site`, so that it starts in a few milliseconds and no variable of the job's can disturb it.
_BOOT = "import sys; sys.path.append(sys.argv[1]); from batch_backend.runner.starter import main; main()"
_PACKAGES = str(Path(__file__).parents[2])


class HoldRequest(NamedTuple):
    """This asks for a task to be held. `exit_code` is the program's, if it ran."""

    exit_code: int | None
    reason: str
    code: CauseCode | None = None


def missing_file(run: SubmitFileRun) -> HoldRequest | None:
    """Return which file or folder is missing, if any. Checking beforehand costs the task no launch."""
    if not os.path.isdir(run["folder"]):
        return HoldRequest(None, f"there is no initialdir {run['folder']}", "no-initialdir")
    inputs = [run["stdin"]]
    if transfer := run["transfer"]:
        inputs += [transfer["executable"], *transfer["inputs"]]
    for name in inputs:
        if name and not os.path.exists(path := os.path.join(run["folder"], name)):
            return HoldRequest(None, f"input file {path} is missing", "input-transfer")
    for output in (run["stdout"], run["stderr"]):
        if output and not os.path.isdir(parent := os.path.dirname(output)):
            return HoldRequest(None, f"cannot open {output}: there is no folder {parent}", "cannot-open")
    return None


def starter_command(run: SubmitFileRun, arguments: list[str], environment: dict[str, str]) -> list[str]:
    """Return the command that runs the starter. Its order goes by a private file, as arguments are public."""
    path = f"{run['scratch']}.order"
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    take_hold(run)  # discard one that an earlier attempt left
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump([run, arguments, environment], file)
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, _PACKAGES, path, "--with-code"]


def take_hold(run: SubmitFileRun) -> HoldRequest | None:
    """Return the starter's request to hold the task, if it left one, and remove that file."""
    with suppress(OSError, ValueError):
        path = Path(f"{run['scratch']}.held")
        text = path.read_text()
        path.unlink()
        return HoldRequest(*json.loads(text)[: len(HoldRequest._fields)])
    return None
