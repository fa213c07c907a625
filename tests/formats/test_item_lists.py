"""These tests check how the list of `run --each` is read."""

import os

import pytest

from batch_backend.formats import items
from batch_backend.formats.items import read_items
from batch_backend.model.errors import BadInput


@pytest.mark.parametrize(
    "data", [b"a\nb\n", b"a\nb", b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb\r", b"\na\n \t\n\nb\n\n"]
)
def test_line_ends_and_blank_lines_make_no_difference(data: bytes) -> None:
    assert read_items(data, "list.txt") == ["a", "b"]


def test_everything_else_in_a_line_is_kept() -> None:
    lines = [b" a\tb ", b"# c", b"d\x0ce\xe2\x80\xa8f", b"caf\xe9", b"caf\xe9"]
    assert [os.fsencode(item) for item in read_items(b"\n".join(lines), "list.txt")] == lines


def test_a_space_that_cannot_be_seen_is_pointed_out(box) -> None:
    (box.folder / "list").write_text("a b\nc \n")
    output = box.cli("run", "--each", "list", "--dry-run", "--", "echo", "{}").stdout
    assert "note: The line of task 1 begins or ends with a space, which is kept: 'c '." in output
    assert items.notes_on_spaces(["a b", "c"]) == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "list.txt: there are no lines"),
        (b"\r\n \n", "list.txt: there are no lines"),
        (b"a\nb\0c\0", "list.txt, line 2: holds a NUL byte"),
        ("a\n".encode("utf-16"), "save UTF-16 text as UTF-8"),
    ],
)
def test_lists_that_cannot_be_used(data: bytes, message: str) -> None:
    with pytest.raises(BadInput, match=message):
        read_items(data, "list.txt")


def test_limits(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(items, "MAX_TASKS", 2)
    monkeypatch.setattr(items, "MAX_ITEMS_BYTES", 2**20)
    assert read_items(b"a\n\nb\n", "list.txt") == ["a", "b"]
    with pytest.raises(BadInput, match="limit of 2 tasks"):
        read_items(b"a\nb\nc", "list.txt")
    with pytest.raises(BadInput, match="limit of 1 MiB"):
        read_items(b"a" * (2**20 + 1), "list.txt")
