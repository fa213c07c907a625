"""These tests keep the source's regular expressions right on every supported Python."""

import re

_POSSESSIVE_GROUP_END = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")


def opening_of(line, end):
    """Return the first three characters of the group that closes at `end`, if one does."""
    depth = 0
    for bracket in reversed(list(re.finditer(r"(?<!\\)[()]", line[: end + 1]))):
        depth += 1 if bracket[0] == ")" else -1
        if not depth:
            return line[bracket.start() :][:3]
    return None


def test_a_group_that_is_repeated_possessively_is_atomic(pytestconfig):
    """Python 3.11.2, which Debian 12 ships, keeps what a failed repetition of `(?:...)*+` has read.

    It matches `(?>...)*+`, which means the same, rightly.
    """
    openings = {
        (path.name, number, end.start()): opening_of(line, end.start())
        for path in pytestconfig.rootpath.glob("*/batch_*/**/*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        for end in _POSSESSIVE_GROUP_END.finditer(line)
    }
    assert openings
    assert {place: opening for place, opening in openings.items() if opening == "(?:"} == {}
