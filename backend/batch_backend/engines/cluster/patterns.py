"""This module translates the Python regular expression of `fail_on` for bash, which has POSIX's.

The result is matched against the bytes of UTF-8, in the C locale, so a worker's own locale does not matter.
What a class such as `\\d` holds is found by asking Python. What POSIX cannot say is refused.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

_FLAGS = re.compile(r"(\(\?[aimsux]+\))*")
_TOKEN = re.compile(
    r"""
      (?P<open> \(\?: | \(\?P<\w+> | \((?!\?) )
    | (?P<close> \) )
    | (?P<repeat> [*+?] | \{ [0-9]*,[0-9]* \} | \{ [0-9]+ \} ) (?P<manner> [?+]? )
    | (?P<operator> [|^$] | \\[AZzb] )
    | (?P<unknown> \(\?<?. | \\[1-9B] )
    | (?P<character> \[\^?+\]?+(?:\\.|[^]\\])*\] | \\(?:x..|u.{4}|U.{8}|N\{.*?\}|0[0-7]{0,2}|.) | . )
    """,
    re.VERBOSE | re.DOTALL,
)
_OPERATORS = {"|": b"|", "^": b"^", "$": b"$", r"\A": b"^", r"\Z": b"$", r"\z": b"$", r"\b": rb"\b"}
_ASCII = 0x80
_BEYOND_ASCII = range(_ASCII, 0x100)
_MAX_REPEAT = 255
_MAX_SIZE = 50_000
"""Bash compiles the pattern for each line, with its repeats written out. This limits those bytes."""


class Untranslatable(Exception):
    """A pattern has something that would not mean the same to bash. The message says what, and what to do."""


class BashPatterns(NamedTuple):
    """`BashPatterns` are two forms of one pattern."""

    for_ascii: bytes
    """This is right only for a line of ASCII, and is often much shorter."""
    for_utf8: bytes


@lru_cache(maxsize=32)
def translate(pattern: str) -> BashPatterns:
    """Return the forms for bash, or raise `Untranslatable`. The first call can take a second."""
    flags = re.compile(pattern).flags
    if flags & re.VERBOSE:
        raise Untranslatable("(?x) has no equal; write the pattern without its spaces")
    prefix = _FLAGS.match(pattern)
    assert prefix
    tokens = list(_TOKEN.finditer(pattern, prefix.end()))
    for token in tokens:
        _check(token, flags)
    characters = {token["character"] for token in tokens if token["character"]}
    every_character = "".join(map(chr, range(sys.maxunicode + 1)))
    members = {text: _members(text, flags, every_character) for text in characters}
    ascii_members = {text: found[:_ASCII] for text, found in members.items()}
    return BashPatterns(_assemble(tokens, ascii_members), _assemble(tokens, members))


def _check(token: re.Match[str], flags: int) -> None:
    if token["unknown"] or token["manner"] == "+":
        raise Untranslatable(f"{token[0]} has no equal; write the pattern without it")
    if token[0] == r"\b" and not flags & re.ASCII:
        raise Untranslatable(
            r"\b knows only the letters of ASCII; if that will do, begin the pattern with (?a)"
        )
    if token["repeat"] and _most_repeats(token["repeat"]) > _MAX_REPEAT:
        raise Untranslatable(f"{token[0]} repeats too often; the limit is {_MAX_REPEAT}")


def _most_repeats(repeat: str) -> int:
    return max(map(int, re.findall("[0-9]+", repeat)), default=1)


def _members(character: str, flags: int, every_character: str) -> bytes:
    """Return a byte for each code point, which is 1 if this part of a pattern matches it."""
    members = bytearray(len(every_character))
    for run in re.finditer(f"(?>{character})++", every_character, flags):
        members[run.start() : run.end()] = b"\1" * len(run[0])
    return bytes(members)


def _assemble(tokens: list[re.Match[str]], members: dict[str, bytes]) -> bytes:
    pieces = []
    sizes = [[0]]  # of the parts of each open group, with their repeats written out
    for previous, token in zip([None, *tokens], tokens, strict=False):
        if token["character"]:
            pieces.append(_one_of(members[token[0]]))
            sizes[-1].append(len(pieces[-1]))
        elif token["open"]:
            pieces.append(b"(")
            sizes.append([0])
        elif token["close"]:
            pieces.append(b")")
            size = sum(sizes.pop())
            sizes[-1].append(size)
        elif token["operator"]:
            pieces.append(_OPERATORS[token[0]])
        elif token["repeat"] == "*" and previous and _has_all_beyond_ascii(members.get(previous[0], b"")):
            # So `.*` also passes over bytes that are not UTF-8.
            pieces[-1] = _bracket([*_ascii_codes(members[previous[0]]), *_BEYOND_ASCII]) + b"*"
        else:
            pieces.append(token["repeat"].replace("{,", "{0,").encode())
            sizes[-1][-1] *= _most_repeats(token["repeat"])
    if sum(sizes[0]) > _MAX_SIZE:
        raise Untranslatable("it would be too large; repeat less, or begin it with (?a) if ASCII will do")
    return b"(" + b"".join(pieces) + b")"


def _ascii_codes(members: bytes) -> list[int]:
    return [code for code in range(1, _ASCII) if members[code]]


def _has_all_beyond_ascii(members: bytes) -> bool:
    return len(members) > _ASCII and 0 not in members[_ASCII:]


def _one_of(members: bytes) -> bytes:
    """Return a pattern for any one of these code points."""
    codes = _ascii_codes(members)
    choices = [_bracket(codes)] if codes else []
    if _has_all_beyond_ascii(members):
        choices.append(b"[\xc0-\xff][\x80-\xbf]*")
    elif 1 in members[_ASCII:]:
        for first_bytes, following in (
            (range(0xC2, 0xE0), 1),
            (range(0xE0, 0xF0), 2),
            (range(0xF0, 0xF5), 3),
        ):
            starts = {byte: (byte & 0x3F >> following) * 64**following for byte in first_bytes}
            choices += _sequences(bytes(_ASCII) + members[_ASCII:], starts, following)
    if not choices:
        return b"[\n]"  # no line holds one
    return choices[0] if codes and len(choices) == 1 else b"(" + b"|".join(choices) + b")"


def _sequences(members: bytes, starts: dict[int, int], following: int) -> list[bytes]:
    """Return patterns for one byte of UTF-8 and the `following` bytes of its character.

    `starts` has, for each value of that byte, the first of the code points that it leads to.
    """
    by_rest = defaultdict(list)
    for byte, start in starts.items():
        block = members[start : start + 64**following]
        if 1 not in block:
            continue
        if 0 not in block:
            rest = b"[\x80-\xbf]" * following
        else:
            inner = {_ASCII + number: start + number * 64 ** (following - 1) for number in range(64)}
            rest = b"(" + b"|".join(_sequences(members, inner, following - 1)) + b")"
        by_rest[rest].append(byte)
    return [_bracket(first_bytes) + rest for rest, first_bytes in by_rest.items()]


def _bracket(codes: Collection[int]) -> bytes:
    """Return a pattern for any one of these bytes."""
    if len(codes) == 1:
        byte = bytes(codes)
        return b"\\" + byte if byte in b".[\\()*+?{|^$" else byte
    is_negated = 1 in codes  # bash gives this byte a meaning of its own, so it is never written
    listed = {*range(1, 0x100)} - {*codes} | {ord("\n")} if is_negated else {*codes}
    runs: list[list[int]] = []
    for code in sorted(listed - {*b"]^-"}):
        if runs and runs[-1][-1] == code - 1:
            runs[-1].append(code)
        else:
            runs.append([code])
    inside = b"".join(bytes([run[0], ord("-"), run[-1]] if len(run) > 2 else run) for run in runs)
    # In brackets, each of these three stands for itself only in a certain place.
    first = b"]" if ord("]") in listed else b""
    last = bytes(code for code in (b"^-" if first or inside else b"-^") if code in listed)
    return (b"[^" if is_negated else b"[") + first + inside + last + b"]"


def quoted(pattern: bytes) -> str:
    """Return the bytes as a word of bash that holds only printable ASCII."""
    plain = set(range(ord(" "), ord("~") + 1)) - set(b"\\'")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in pattern) + "'"
