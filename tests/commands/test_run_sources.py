"""These tests check how `run` turns its sources into a submission. They need no daemon."""

import io
import shlex
import sys
from unittest import mock

import click
import pytest

from batch_backend.model.errors import BadInput
from batch_tui.cli import submit


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for name, text in {
        "a.txt": "one\ntwo\n",
        "b.txt": "",
        "data/c.gz": "",
        "sheet.csv": "sample,lane\nliver,1\n",
        "nightly.sh": "# a comment\necho 1\necho 2\n",
    }.items():
        (tmp_path / name).write_text(text)


def submission(line, stdin=b""):
    """Return what `batch-tui run LINE` would send."""
    with (
        mock.patch.object(submit, "_send", lambda _client, made, *_: made),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        return submit.run.main(shlex.split(line), standalone_mode=False)


def test_sources_combine_in_the_order_in_which_they_were_typed():
    params = submission(
        "--param a=1,2 --each a.txt --table=sheet.csv --glob f=*.txt --param z=1..3 ls"
    ).task_params
    assert params.names == ["a", "item", "sample", "lane", "f", "z"]
    assert params.of(4) == {"a": "1", "item": "one", "sample": "liver", "lane": "1", "f": "b.txt", "z": "2"}


def test_an_option_of_the_command_is_no_source():
    assert submission("--param a=1 -- ls --param b=2").task_params.names == ["a"]


def test_each_alone_is_sent_as_items():
    assert submission("--null --each - -- ls {}", b"a\nb\0c\0").items == ["a\nb", "c"]


@pytest.mark.parametrize(("path", "name"), [("nightly.sh", "nightly"), ("-", "commands")])
def test_a_list_of_commands_is_named_after_its_file(path, name):
    spec = submission(f"--commands {path}", b"ls\nls\n").spec
    assert (spec.name, spec.task_count) == (name, 2)


@pytest.mark.parametrize(
    ("option", "job_folder", "task_folder", "is_absolute"),
    [
        ("", "", None, False),
        ("--folder data", "data", None, True),
        ("--folder r/{f.stem}", "", "r/{f.stem}", True),
    ],
)
def test_the_paths_of_a_glob_work_from_the_tasks_folder(
    tmp_path, option, job_folder, task_folder, is_absolute
):
    made = submission(f"{option} --glob f=a.* -- ls {{f}}")
    assert (made.spec.folder, made.spec.task_folder) == (str(tmp_path / job_folder), task_folder)
    assert made.param_values == {"f": [str(tmp_path / "a.txt") if is_absolute else "a.txt"]}


def test_a_pattern_given_to_param_gets_a_note():
    assert "--glob 'f=*.txt'" in submission("--param f=*.txt -- ls {f}").notes[0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--param a=1 --tasks 3 -- ls", "does not go with --tasks"),
        ("--table - --param a=@- -- ls", "--table and --param both read standard input"),
        ("--each a.txt --each a.txt -- ls", "--param NAME=@FILE"),
        ("--commands nightly.sh -- ls", "leave out COMMAND"),
        ("--null --param a=1 -- ls", "--null is for"),
        ("--glob a.txt b.txt -- ls", "expanded a pattern"),
        ("--glob f= a.txt b.txt --shell ls", "expanded a pattern"),
        ("--glob a.txt -- ls", "with the quotes"),
        ("--param x=1 x=2 x=3 -- ls", "expanded braces"),
        ("--folder data --glob f=*.gz -- ls", "--glob 'f=data/*.gz'"),
        ("--fail-on ( -- ls", "not a regular expression"),
    ],
)
def test_it_is_refused(line, words):
    with pytest.raises((BadInput, click.UsageError)) as refusal:
        submission(line)
    assert words in str(refusal.value)
