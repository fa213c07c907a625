"""This module says how a task learns its inputs: the `BATCH_*` variables and the `{}` placeholder.

Every engine takes these rules from here. The runner does too, so only the standard library is imported.
"""

import re
import shlex
from collections.abc import Sequence

JOB_NAME = "BATCH_JOB_ID"
"""Google Batch calls a job's name its id."""
JOB_UID = "BATCH_JOB_UID"
TASK_COUNT = "BATCH_TASK_COUNT"
TASK_INDEX = "BATCH_TASK_INDEX"
TASK_UID = "BATCH_TASK_UID"
RETRY_ATTEMPT = "BATCH_TASK_RETRY_ATTEMPT"
RETRIES_LEFT = "BATCH_TASK_RETRIES_LEFT"
ITEM = "BATCH_TASK_ITEM"
PARAM_PREFIX = "BATCH_PARAM_"
"""A parameter's variable is this, and then its name in upper case."""
PART_PREFIX = "BATCH_PART_"
"""The variables that hold parts of values, such as `{file.stem}`, begin with this."""
HOSTS_FILE = "BATCH_HOSTS_FILE"
CALLS = "BATCH_CALLS"
"""A task that makes a Python call finds the folder of its job's pickles in this."""

PLACEHOLDER = "{}"
"""In the command of an `--each` job, this stands for the task's item."""

INCOMPLETE_SUFFIX = ".incomplete"
"""What an unsuccessful attempt wrote at a path of `--creates` is renamed by adding this."""

TaskInput = str | dict[str, str]
"""What sets one task apart from its siblings: an item of `--each`, or variables of its own."""

_ITEM_REFERENCE = "${" + ITEM + "}"
_ITEM_BY_OPEN_QUOTE = {
    "": f'"{_ITEM_REFERENCE}"',
    '"': _ITEM_REFERENCE,
    "'": f"'\"{_ITEM_REFERENCE}\"'",
}
_SHELL_TOKEN = re.compile(r"\{\}|\$\(|\\[\\\"$(){`]|.", re.DOTALL)


def job_variables(name: str, uid: str, task_count: int) -> dict[str, str]:
    """Return the variables that every task of a job has in common."""
    return {JOB_NAME: name, JOB_UID: uid, TASK_COUNT: str(task_count)}


def attempt_variables(job_uid: str, task: int, attempt: int, retries_left: int) -> dict[str, str]:
    """Return the variables that tell an attempt which one it is."""
    return {
        TASK_INDEX: str(task),
        TASK_UID: f"{job_uid}-group0-{task}",
        RETRY_ATTEMPT: str(attempt),
        RETRIES_LEFT: str(retries_left),
    }


def input_variables(task_input: TaskInput | None) -> dict[str, str]:
    """Return the variables through which a task receives its input."""
    if isinstance(task_input, str):
        return {ITEM: task_input}
    return dict(task_input or {})


def fill_arguments(command: Sequence[str], item: str) -> list[str]:
    """Return the argument list with the item in place of each placeholder."""
    return [word.replace(PLACEHOLDER, item) for word in command]


def shell_words(command: Sequence[str], *, has_items: bool) -> list[str]:
    """Return each argument quoted for a shell, with the item's variable in place of each placeholder."""
    if not has_items:
        return [shlex.quote(word) for word in command]
    words = []
    for word in command:
        pieces = [shlex.quote(piece) for piece in word.split(PLACEHOLDER)]
        words.append(f'"${ITEM}"'.join(pieces))
    return words


def with_item(shell_line: str) -> str:
    """Return the shell line with each placeholder standing for the item, as one word, inside any quotes.

    The item is named by its variable and never pasted in, so the shell cannot take it for code.
    """
    open_quotes = [""]  # one entry for each level of $( ) or backticks
    pieces: list[str] = []
    in_comment = False
    in_backticks = False
    for token in _SHELL_TOKEN.findall(shell_line):
        quote = open_quotes[-1]
        previous = pieces[-1] if pieces else " "
        if in_comment or (token == "#" and not quote and previous in " \t\n;"):
            in_comment = token != "\n"
        elif token == "'" and previous == "\\" and not quote:
            pass  # an escaped apostrophe opens nothing
        elif token == "`" and quote != "'":
            in_backticks = not in_backticks
            if in_backticks:
                open_quotes.append("")
            else:
                open_quotes = open_quotes[:-1] or [""]
        elif token in ("'", '"') and quote in ("", token):
            open_quotes[-1] = "" if quote else token
        elif (token == "$(" and quote != "'") or (token == "(" and not quote):
            open_quotes.append("")
        elif token == ")" and not quote and len(open_quotes) > 1:
            open_quotes.pop()
        pieces.append(_ITEM_BY_OPEN_QUOTE[quote] if token == PLACEHOLDER else token)
    return "".join(pieces)
