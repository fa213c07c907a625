"""This module finds, at the speed of `bytes` methods, the few lines that are worth a closer look.

A line's *outline* is its bytes in lower case without digits. A *cue* is a piece of an outline; a line feed
in one stands for the start or the end of the line. No rule raises an alarm without one of its cues, so
a line that has no cue needs no classifying.
"""

import re
from collections.abc import Iterable
from itertools import compress, count
from string import ascii_lowercase, ascii_uppercase, digits

_CONTROLS = bytes([*range(9), *range(11, 32), 127])
_FOLD = bytes.maketrans(
    ascii_uppercase.encode() + _CONTROLS, ascii_lowercase.encode() + b"\0" * len(_CONTROLS)
)
_DIGITS = digits.encode()
_LETTERS_ONLY = bytes(byte if chr(byte) in ascii_lowercase else 32 for byte in range(256))
_COLOUR = re.compile(rb"\x1b\[[0-9;]*+m")

_REWRITTEN = [
    chr(code).encode() for code in (0, *range(0x80, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
]
"""Cleaning changes a line that has one of these, so its outline proves nothing."""


def outline(text: bytes) -> bytes:
    """Return the text in lower case, without digits, and with NUL for each control character."""
    return text.translate(_FOLD, _DIGITS)


def uncoloured(chunk: bytes) -> bytes:
    """Return the lines without colour codes and CRLF, the two controls that can be on every line of a log."""
    if b"\x1b" in chunk:
        chunk = _COLOUR.sub(b"", chunk)
    return chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk


class Prefilter:
    """A `Prefilter` picks out the lines that have any of its cues."""

    def __init__(self, cues: Iterable[bytes]) -> None:
        every = {*cues, *_REWRITTEN}
        # A cue that contains another finds nothing more.
        needed = [cue for cue in every if not any(other in cue for other in every - {cue})]
        self._words = {cue: cue.translate(_LETTERS_ONLY).split() for cue in needed}

    def line_numbers(self, chunk: bytes) -> list[int]:
        """Return the numbers, from 0, of the lines that have a cue.

        A pass per cue would be slow, as there are hundreds. But a log repeats itself: it has few distinct
        outlines, and those have few distinct words, which rule out most cues without a pass.
        """
        outlines = outline(chunk).split(b"\n")
        distinct = b"\n".join([b"", *set(outlines), b""])
        vocabulary = b" ".join(set(distinct.translate(_LETTERS_ONLY).split()))
        absent = {byte for byte in range(256) if byte not in distinct}
        hits = set()
        for cue, words in self._words.items():
            if absent.isdisjoint(cue) and all(word in vocabulary for word in words):
                at = distinct.find(cue)
                while at >= 0:
                    end = distinct.index(b"\n", at + 1)
                    hits.add(distinct[distinct.rindex(b"\n", 0, at + 1) + 1 : end])
                    at = distinct.find(cue, end)
        if not hits:
            return []
        return list(compress(count(), map(hits.__contains__, outlines)))  # no Python code runs per line
