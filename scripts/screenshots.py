"""This script makes `screenshots/` again from the running demo.

Run it as `.venv/bin/python scripts/screenshots.py`.
It needs Chromium and the fonts Fira Code, DejaVu Sans and Symbola (Debian: chromium, fonts-firacode,
fonts-dejavu-core, fonts-symbola).
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from batch_tui import samples  # noqa: E402
from tests.dashboard.driving import SMALL, WIDE, Person, dashboard, fill  # noqa: E402
from tests.preloaded import start_fork_server  # noqa: E402
from tests.sandbox import Sandbox  # noqa: E402
from tests.test_transcripts import steps  # noqa: E402

_CHROMIUM = """
    chromium --headless --no-sandbox --disable-gpu --hide-scrollbars --default-background-color=00000000
    --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync
"""
_FRAME_MILLISECONDS = 3500
_PAGE = """<meta charset="utf-8"><style>
body {{ margin: 0 }} svg {{ display: block; width: {width}px }}
text {{ font-family: "Fira Code", "DejaVu Sans", Symbola !important; font-variant-ligatures: none }}
</style>{svg}"""


def render(svg: str, picture: Path) -> None:
    """Draw an SVG as a PNG with Chromium, after taking out the fonts that it would download."""
    svg = re.sub(r"@font-face\s*{[^}]*}", "", svg)
    width, height = (round(float(size)) for size in re.findall(r'viewBox="0 0 (\S+) (\S+)"', svg)[0])
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "page.html")
        page.write_text(_PAGE.format(width=width, svg=svg))
        options = [f"--user-data-dir={scratch}", f"--window-size={width},{height}", f"--screenshot={picture}"]
        subprocess.run([*_CHROMIUM.split(), *options, page.as_uri()], check=True, capture_output=True)


def animate(frames: list[str], picture: Path) -> None:
    """Draw SVGs of one size as a GIF that shows each for a few seconds, over and over."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.png") for number in range(len(frames))]
        for svg, file in zip(frames, files, strict=True):
            render(svg, file)
        first, *others = (Image.open(file) for file in files)
        first.save(picture, save_all=True, append_images=others, duration=_FRAME_MILLISECONDS, loop=0)


async def tour(box: Sandbox) -> dict[str, str]:
    """Walk through the dashboard, and return an SVG of each stop by name."""
    shots = {}

    async def shoot(name: str, person: Person, *expected: str) -> None:
        await person.sees(*expected)
        person.app.clear_notifications()
        await person.pilot.pause()
        shots[name] = person.app.export_screenshot(title="batch-tui")

    async def visit(name: str, person: Person, key: str, *expected: str) -> None:
        await person.press(key)
        await shoot(name, person, *expected)
        await person.press("escape")

    async with dashboard(box, SMALL) as person:
        await shoot("first-run", person, "No jobs yet")
    samples.stage_demo(box.client, box.folder / "examples")
    async with dashboard(box, (144, 38)) as person:
        await person.press("escape")
        await person.sees(r"align .* [3-9]\d/80", "sweep +✗")
        await person.press("j", "enter")
        await shoot("main", person, "Traceback", "1 error", "over memory")
        await person.pilot.resize_terminal(*WIDE)
        await visit("graph", person, "d", "holds up the rest")
        await person.press("1")
        await visit("cancel", person, "c", "Frees")
        await person.click("ssd ")
        await shoot("quotas", person, "SSD_TOTAL_GB +limit")
        await person.press("escape")
        await visit("help", person, "?", "Submit an edited copy")
        await person.press("s")
        await person.press(*"./score.py --shard {shard}")
        await fill(person, after="train", param="shard=1..8", parallel="4")
        await shoot("submit", person, "Would wait", "--parallel 4")
        await person.press("escape", "j", "j", "R")
        await person.sees("accuracy")
        await person.press(*["right"] * 5, "O")
        await shoot("results", person, "by loss", "28 values")
        await person.press("escape", "j", "U")
        await shoot("usage", person, "! slow", "apply:")
        await person.press("escape", "j", "j", "enter")
        await visit("dag", person, "d", "holds up the rest", "b.sh")
        await person.press("escape")
        await person.is_on("diamond")
        await person.press("j", "j", "2", "i")
        await shoot("details", person, "Uses now")
        await person.press("escape", "1", "G", "[", ":", *"theme", "enter")
        await shoot("light", person, r"\[11✗\]", "backup supplier")
    async with dashboard(box, SMALL) as person:
        await person.press("/", *"train", "enter", "escape")
        await shoot("small", person, "following", "finetune")
        await person.press("/", *"render", "enter", "U", "+")
        await shoot("timeline", person, r"Timeline of \d\d of")
        await person.press("escape", "escape", "/", *"cache", "enter", ":", *"theme", "enter", "U")
        await shoot("usage-light", person, "used more")
    return shots


async def tutorial(box: Sandbox) -> dict[str, str]:
    """Type the tutorial's commands, and return the pictures of its last section."""
    for command, _ in steps(ROOT / "docs" / "tutorial.md"):
        box.terminal_shell(command)
    async with dashboard(box, (120, 26)) as person:
        await person.sees("Waits for quota LICENCES", "not started")
        shots = {"tutorial": person.app.export_screenshot(title="batch-tui")}
        await person.press("j", "c")
        await person.sees("Frees")
        shots["tutorial-cancel"] = person.app.export_screenshot(title="batch-tui")
    return shots


async def sweep(box: Sandbox) -> dict[str, str]:
    """Take the README's sweep through the dashboard, and return an SVG of each step by its title."""
    shutil.copytree(ROOT / "examples" / "work", box.folder, dirs_exist_ok=True)
    shots: dict[str, str] = {}
    async with dashboard(box, (120, 26)) as person:

        async def shoot(step: str, *expected: str) -> None:
            await person.sees(*expected)
            person.app.clear_notifications()
            await person.pilot.pause()
            shots[step] = person.app.export_screenshot(title=f"{len(shots) + 1}. {step}")

        await person.press("s", *"./train.py {model} 0.1 {seed}")
        await fill(person, name="sweep", param="model=mlp,cnn seed=1..3")
        await shoot("Submit a sweep", "6 tasks")
        await person.press("enter")
        await person.is_on("sweep +✗")
        await person.press("enter")
        await shoot("Read why half of it failed", "Traceback", "model=cnn")
        await person.press("M")
        await person.sees("Variables")
        await person.press("tab", "tab", "tab", *"BATCH_SIZE=32")
        await shoot("Retry only that half", "BATCH_SIZE=32", "Reruns 3 tasks")
        await person.press("enter")
        await person.is_on("sweep +✓")
        await person.press("R")
        await person.sees("accuracy")
        await person.press(*["right"] * 5, "O", "O", "g", "left")
        await shoot("Pick the best result", "by accuracy, descending", "loss of 1.4", "10 values")
    return shots


def in_a_new_sandbox(walk: Callable[[Sandbox], Coroutine[None, None, dict[str, str]]]) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="batch-tui-") as root:
        box = Sandbox(Path(root))
        home = os.environ["HOME"]
        os.environ["HOME"] = root  # so that the pictures show ~/work
        os.chdir(box.folder)
        try:
            return asyncio.run(walk(box))
        finally:
            os.environ["HOME"] = home
            os.chdir(ROOT)
            box.close()


def main() -> None:
    start_fork_server(ROOT)
    shots = in_a_new_sandbox(tour) | in_a_new_sandbox(tutorial)
    (ROOT / "screenshots").mkdir(exist_ok=True)
    for name, svg in shots.items():
        render(svg, ROOT / "screenshots" / f"{name}.png")
    animate(list(in_a_new_sandbox(sweep).values()), ROOT / "screenshots" / "sweep.gif")


if __name__ == "__main__":
    main()
