"""The commands of some pages are typed into a terminal in order, and must print what the page shows."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TRANSCRIPTS = [
    ROOT / f"{name}.md"
    for name in (
        "README",
        "docs/tutorial",
        "docs/how-to/sweep",
        "docs/how-to/stages",
        "docs/how-to/sample-sheet",
    )
]


def steps(page):
    """Return each command of the page, with the output that is shown for it."""
    sessions = re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(sessions), re.MULTILINE)


def comparable(text):
    """Return the words that stay on a screen, without the times and sizes, which differ from run to run."""
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)
    text = re.sub(r".*\r", "", text)  # a progress bar that was drawn over
    text = re.sub(r"\d\d:\d\d:\d\d|\b[\d.]+(m?s|M)\b", "MEASURED", text)
    return text.split()


@pytest.mark.parametrize("page", TRANSCRIPTS, ids=lambda page: page.stem)
def test_a_page_shows_real_output(box, page):
    shutil.copytree(ROOT / "examples" / "work", box.folder, dirs_exist_ok=True)
    assert len(steps(page)) > 3
    for command, shown in steps(page):
        assert comparable(box.terminal_shell(command)) == comparable(shown), command
