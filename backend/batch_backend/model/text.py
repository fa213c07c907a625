"""This module keeps text that people wrote from acting on a terminal."""

import re

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Show control characters, line ends included, as escapes such as `\\n` and `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def inert(text: str) -> str:
    """Escape control characters as `one_line` does, but keep line ends and turn tabs into spaces."""
    return "\n".join(one_line(line.expandtabs(4)) for line in text.split("\n"))


def clip(text: str, length: int) -> str:
    """Shorten the text to at most `length` characters, ending in an ellipsis if anything was cut."""
    return text if len(text) <= length else text[: length - 1] + "…"
