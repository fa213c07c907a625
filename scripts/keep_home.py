"""Store a home as this version writes it, for every later version to open: see CONTRIBUTING.md."""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from batch_backend import __version__  # noqa: E402
from batch_backend.home import Home  # noqa: E402
from tests.google.cloud import Cloud  # noqa: E402
from tests.sandbox import Sandbox, gate, until  # noqa: E402
from tests.test_stored_homes import HOMES, contents  # noqa: E402

_SETTINGS = "[retention]\nmax_age = 0\n"
_FLAKY = "echo out $BATCH_TASK_RETRY_ATTEMPT; echo ERROR é $BATCH_TASK_INDEX >&2; exit $BATCH_TASK_INDEX"
_NOT_STORED = shutil.ignore_patterns("*.lock", "*.sock", "ballast", "daemon.log")


def fill(box: Sandbox) -> None:
    shutil.copytree(ROOT / "examples", box.folder, dirs_exist_ok=True)
    (box.folder / "items").write_text("a b\n'c'\n")
    box.cli("quota", "set", "SEATS", 0.5)
    box.cli("run", "--name", "flaky", "--tasks", 3, "--retries", 1, "--wait", "--shell", _FLAKY, status=1)
    box.cli("run", "--name", "skipped", "--after", "flaky", "--wait", "--", "true", status=1)
    box.cli("submit", "gang.yaml", "--wait")
    top = box.folder
    box.folder = top / "diamond"
    box.cli("submit", "diamond.dag", "--wait", status=1)
    box.folder = top
    held = ["--name", "held", "--hold", "--folder", "/", "--each", "items", "--env", "WORD=kept"]
    box.cli("run", *held, "--need", "SEATS=0.5", "--shell", "echo $WORD {}")
    box.cli("run", "--name", "after", "--after", "held", "--folder", "/", "--", "true")
    box.cli("run", "--name", "large", "--tasks", 10**6, "--hold", "--", "true")
    box.cli("cancel", "large.5-999990")


def fill_with_parameters(box: Sandbox) -> None:
    """Add jobs that have parameters, outputs, measurements and edits. Those that wait use no folder."""
    sweep = ["--name", "sweep", "--param", "model=cnn,mlp", "--param", "seed=1..2", "--memory", "100M"]
    box.cli("run", *sweep, "--wait", "--shell", "sleep 1.5; echo loss=0.{seed}; [ {model} = mlp ]", status=1)
    box.cli("run", "--name", "made", "--creates", "items", "--wait", "--", "false")
    sheet = ["--name", "sheet", "--table", "work/samples.csv", "--hold", "--folder", "/"]
    box.cli("run", *sheet, "--", "echo", "{tissue}")
    box.cli("run", "--name", "stage", "--after-each", "sheet", "--folder", "/", "--", "echo", "{sample}")
    box.cli("edit", "stage", "--parallel", 1, "--timeout", "1h")
    box.cli("pause", "stage")
    box.cli("run", "--name", "later", "--at", "2200-01-01T00:00Z", "--folder", "/", "--", "true")


def keep(box: Sandbox) -> None:
    with Cloud(box) as cloud:
        box.settings(_SETTINGS + (box.home / "config.toml").read_text())
        cloud.add("remote", "SUCCEEDED", counts={"SUCCEEDED": 1})
        cloud.cli("jobs")
        fill(box)
        fill_with_parameters(box)
        expected = contents(box.client)
        # This one ends while there is no daemon, so its end is only in the runner's journal.
        box.prints(box.run(f"echo before; {gate()}; echo after; exit 7", "journalled"), "before")
        box.cli("daemon", "stop")
    box.open()
    until(lambda: not Home(box.home).runner_lock.is_held())
    copy = shutil.copytree(box.home, box.folder / "stored", ignore=_NOT_STORED)
    (copy / "expected.json").write_text(json.dumps(expected))
    with tarfile.open(HOMES / f"{__version__}.tar.xz", "x:xz") as archive:
        archive.add(copy, ".")


def main() -> None:
    HOMES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="batch-tui-") as root:
        box = Sandbox(Path(root))
        box.environment = {"PATH": os.defpath, "BATCH_TUI_HOME": str(box.home)}
        try:
            keep(box)
        finally:
            box.close()


if __name__ == "__main__":
    main()
