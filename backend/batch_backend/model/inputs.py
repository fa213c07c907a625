"""This module says how a task learns its inputs: the `BATCH_*` variables and the `{}` placeholder.

Every engine takes these rules from here. The runner does too, so only the standard library is imported.
"""

import re

_ITEM = "${BATCH_TASK_ITEM}"
_ITEM_WITHIN = {"": f'"{_ITEM}"', '"': _ITEM, "'": f"'\"{_ITEM}\"'"}


def with_item(shell_line: str) -> str:
    """Make each `{}` stand for the task's item, as one word, whatever quotes are around it.

    The item is named by its variable and never pasted in, so the shell cannot take it for code.
    """
    quotes = [""]  # one entry for each level of $( ) or backticks
    pieces: list[str] = []
    in_comment = in_backticks = False
    for token in re.findall(r"\{\}|\$\(|\\[\\\"$(){`]|.", shell_line, flags=re.DOTALL):
        quote, previous = quotes[-1], pieces[-1] if pieces else " "
        if in_comment or (token == "#" and not quote and previous in " \t\n;"):
            in_comment = token != "\n"
        elif token == "'" and previous == "\\" and not quote:
            pass
        elif token == "`" and quote != "'":
            in_backticks = not in_backticks
            quotes = [*quotes, ""] if in_backticks else quotes[:-1] or [""]
        elif token in ("'", '"') and quote in ("", token):
            quotes[-1] = "" if quote else token
        elif (token == "$(" and quote != "'") or (token == "(" and not quote):
            quotes.append("")
        elif token == ")" and not quote and len(quotes) > 1:
            quotes.pop()
        pieces.append(_ITEM_WITHIN[quote] if token == "{}" else token)
    return "".join(pieces)
