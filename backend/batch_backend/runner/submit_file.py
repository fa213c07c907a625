"""The runner's side of a task that `starter` sees through."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from batch_backend.runner.protocol import SubmitFileRun

# Without `site`, so that it starts in a few milliseconds and no variable of the job's can disturb it.
_BOOT = "import sys; sys.path.append(sys.argv[1]); from batch_backend.runner.starter import main; main()"
_PACKAGES = str(Path(__file__).parents[2])


def obstacle(launch: SubmitFileRun) -> str | None:
    """What can be seen to be missing beforehand, so that it costs the task no launch."""
    if not os.path.isdir(launch["folder"]):
        return f"there is no initialdir {launch['folder']}"
    transfer = launch["transfer"]
    sent = [transfer["executable"], *transfer["inputs"]] if transfer else []
    for name in filter(None, [launch["stdin"], *sent]):
        if not os.path.exists(path := os.path.join(launch["folder"], name)):
            return f"input file {path} is missing"
    for path in filter(None, (launch["stdout"], launch["stderr"])):
        if not os.path.isdir(above := os.path.dirname(path)):
            return f"cannot open {path}: there is no folder {above}"
    return None


def command(launch: SubmitFileRun, arguments: list[str], environment: dict[str, str]) -> list[str]:
    """The order goes by a private file, as a command line is public."""
    path = f"{launch['scratch']}.order"
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    hold_reason(launch)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump([launch, arguments, environment], file)
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, _PACKAGES, path]


def hold_reason(launch: SubmitFileRun) -> tuple[int | None, str] | None:
    """Take the starter's word that the task is to be held: its exit code if it ran, and why."""
    with suppress(OSError, ValueError):
        path = Path(f"{launch['scratch']}.held")
        text = path.read_text()
        path.unlink()
        code, reason = json.loads(text)
        return code, reason
    return None
