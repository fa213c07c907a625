"""These tests check corners of the submit language.

Each row of the table is a file, with ;; for a new line, and the arguments of each job that `condor_submit`
makes of it, or null where it refuses.
"""

import json
from pathlib import Path

import pytest

from batch_backend.model.errors import BadInput
from tests.htcondor import dry_runs

_TABLE = (Path(__file__).parents[1] / "data" / "submit_syntax.tsv").read_text()
ROWS = {text: json.loads(jobs) for text, jobs in (line.split("\t") for line in _TABLE.splitlines())}
FILES = {
    "rows": "a, one two\nb three\n",
    "gaps": "a\n\n# c\nb\n",
    "inc": "x = included\n",
    "tabs": "a\tb\tc\n",
    "csv": 'a,,c\n1 , 2 ,3\n"x y",z,w\n',
    **dict.fromkeys(("p.dat", "q.dat", "r.dat/in"), ""),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "given")
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def submit_file(row):
    text = "executable = /bin/echo\n" + row.replace(" ;; ", "\n")
    return text if "queue" in row.lower() else f"{text}\nqueue"


@pytest.mark.parametrize("row", ROWS)
def test_our_reader(row, folder):
    if ROWS[row] is None:
        with pytest.raises(BadInput, match=r"^x\.sub"):
            dry_runs.arguments_by_our_reader(submit_file(row), folder)
    else:
        assert dry_runs.arguments_by_our_reader(submit_file(row), folder) == ROWS[row]


def test_the_table_is_what_condor_submit_says(pool, folder):
    assert {
        row: dry_runs.arguments_by_condor_submit(pool, submit_file(row) + "\n", folder) for row in ROWS
    } == ROWS
