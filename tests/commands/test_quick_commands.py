"""The commonest commands start without the models, and read the same replies as those that have them."""

import pytest
from pydantic import BaseModel

from batch_backend.model.results import GrepQuery
from batch_backend.model.states import State
from batch_backend.model.views import Change, Overview, Why
from batch_backend.plain_client import PlainClient
from tests.sandbox import gate

SLOW_TO_IMPORT = {"httpx", "pydantic", "pydantic_core", "textual", "rich.console"}


def imported_by(box, *arguments, **variables):
    """Run a command in a new Python, and return what it printed and the modules that it imported."""
    box.prepare()
    environment = box.environment | {"PYTHONPROFILEIMPORTTIME": "1"} | variables
    done = box.cli(*arguments, env=environment, prepare=False)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jobs", "first"),
        ("jobs --json --since 1h --state succeeded", '"name":"first"'),
        ("why first.0 --json", '"reason"'),
        ("wait first --json", '"SUCCEEDED"'),
        ("logs first --grep hello", "hello"),
        ("run --wait --tasks 2 --after first --env A=b --memory 1M -- true", "2"),
        ("--help", "resubmit"),
    ],
)
def test_a_quick_command_imports_nothing_slow(box, line, expected):
    box.ends(box.run("echo hello", name="first"))
    printed, modules = imported_by(box, *line.split())
    assert expected in printed
    assert "batch_backend.plain_client" in modules
    assert not modules & SLOW_TO_IMPORT


@pytest.mark.parametrize(("line", "expected"), [("batch-tui ", "resubmit"), ("batch-tui cancel fi", "first")])
def test_completion_imports_nothing_slow(box, line, expected):
    box.run("true", name="first")
    asked = {"_BATCH_TUI_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    printed, modules = imported_by(box, **asked)
    assert f"plain,{expected}" in printed.splitlines()
    assert "batch_backend.plain_client" in modules
    assert not modules & SLOW_TO_IMPORT


def assert_reads_like(plain, model):
    """Check that every field of a model has the same value as an attribute of the plain reply."""
    if isinstance(model, BaseModel):
        for field, value in model:
            assert_reads_like(getattr(plain, field), value)
    elif isinstance(model, list | tuple):
        for plain_item, item in zip(plain, model, strict=True):
            assert_reads_like(plain_item, item)
    else:
        assert plain == model
        assert isinstance(plain, State) == isinstance(model, State)


def test_a_plain_reply_reads_like_its_model(box):
    failed = box.run("echo hello; exit 3", items=["a", "b"], task_count=2)
    box.ends(failed, "FAILED")
    box.reaches(box.run(gate(), needs={"CPUS": 4}, timeout=600), "RUNNING")
    waiting = box.run("true")
    full = box.client
    with PlainClient(box.home) as plain:
        pairs = [
            (plain.resolve(f"{failed}.1"), full.resolve(f"{failed}.1")),
            (plain.job(failed), full.job(failed)),
            (plain.why(failed), full.why(failed)),
            (plain.plain_task_page(failed).rows, list(full.tasks(failed))),
            (list(plain.plain_grep(pattern="hello")), list(full.grep(GrepQuery(pattern="hello")))),
        ]
        changing = [plain.why(waiting), plain.overview(), next(plain.changes())]
    for reply, model in zip(changing, (Why, Overview, Change), strict=True):
        pairs.append((reply, model.model_validate(reply)))
    for reply, model in pairs:
        assert_reads_like(reply, model)


def test_a_fault_in_an_unchecked_draft_is_worded_as_one_that_is_checked_first(box):
    unchecked, checked = (
        box.cli("run", *more, "--name", "12", "--", "true", status=2).stderr for more in ([], ["--dry-run"])
    )
    assert unchecked == checked
    assert "name: '12' would be taken for an id" in unchecked
    assert box.json("jobs") == []
