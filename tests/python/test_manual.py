"""These tests run the Python examples of the manual, and compare what they print."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "how-to" / "python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_every_example_shows_its_output():
    assert len(EXAMPLES) == PAGE.read_text().count("```python")


@pytest.mark.parametrize(("code", "expected"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_the_page_shows(box, tmp_path, code, expected):
    script = tmp_path / "example.py"
    script.write_text(code)
    printed = subprocess.check_output([sys.executable, script], env=box.environment, cwd=tmp_path, text=True)
    assert printed == expected
