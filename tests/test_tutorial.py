"""The tutorial's commands are typed into a terminal in order, and must print what the page shows."""

import re
from pathlib import Path

TUTORIAL = Path(__file__).parent.parent / "docs" / "tutorial.md"


def steps():
    """Return each command of the tutorial, with the output that is shown for it."""
    sessions = re.findall(r"```console\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(sessions), re.MULTILINE)


def comparable(text):
    """Return the words that stay on a screen, without the times, which differ from run to run."""
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)
    text = re.sub(r".*\r", "", text)  # a progress bar that was drawn over
    text = re.sub(r"\d\d:\d\d:\d\d|\b[\d.]+m?s\b", "TIME", text)
    return text.split()


def test_the_tutorial_shows_real_output(box):
    assert len(steps()) > 10
    for command, shown in steps():
        assert comparable(box.terminal_shell(command)) == comparable(shown), command
