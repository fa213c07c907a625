"""This module reads the list of `run --each FILE`, which has an item on each line."""

import io
import os
from itertools import islice

from batch_backend.formats.document import refusal
from batch_backend.model.limits import MAX_ITEMS_BYTES, MAX_TASKS


def check_list_file(data: bytes, source: str, remedy_for_nul: str | None) -> None:
    """Refuse a list of tasks that is too large or, if there is a remedy to give, that holds a NUL."""
    if len(data) > MAX_ITEMS_BYTES:
        raise refusal(
            source, f"the file is larger than the limit of {MAX_ITEMS_BYTES // 2**20} MiB; split it"
        )
    if remedy_for_nul and (nul := data.find(b"\0")) >= 0:
        raise refusal(
            source,
            f"holds a NUL byte, so it is not plain text; {remedy_for_nul}",
            data.count(b"\n", 0, nul) + 1,
        )


def read_items(data: bytes, source: str, *, null: bool = False) -> list[str]:
    """Return each line that is not blank or, with `null`, each text between NULs.

    Bytes that are not UTF-8 survive, as an item may name a file.
    """
    if null:
        check_list_file(data, source, None)
        items = [item for item in os.fsdecode(data).split("\0") if item]
    else:
        check_list_file(data, source, "save UTF-16 text as UTF-8, and give --null for find -print0")
        with io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="surrogateescape") as lines:
            items = list(islice((line.removesuffix("\n") for line in lines if line.strip()), MAX_TASKS + 1))
    if not items:
        raise refusal(source, "there are no lines, so there would be no tasks; put an item on each line")
    if len(items) > MAX_TASKS:
        raise refusal(source, f"there are more lines than the limit of {MAX_TASKS:,} tasks; split the list")
    return items


def notes_on_spaces(items: list[str] | None) -> list[str]:
    """Return a note on the first item that begins or ends with a space, if there is one.

    Such a space may be part of a file's name, but is more often a slip that cannot be seen.
    """
    for index, item in enumerate(items or ()):
        if item != item.strip():
            return [f"The line of task {index} begins or ends with a space, which is kept: {item[:80]!r}."]
    return []
