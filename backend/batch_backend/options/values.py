"""This module reads the values of options. Each parser raises a `ValueError` that says how to write one."""

import re
from collections.abc import Callable

from batch_backend.model.quotas import quota_name
from batch_backend.model.units import parse_amount, parse_duration

_WHOLE_NUMBER = re.compile(r"[+-]?(\d{1,18}|\d{1,3}([,_]\d{3}){1,5})")


def parse_assignment(text: str) -> dict[str, str]:
    """Read `NAME=VALUE` as a dict with that one entry."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError("write it as NAME=VALUE")
    return {name: value}


def parse_integer(text: str) -> int:
    if not _WHOLE_NUMBER.fullmatch(text.strip()):
        raise ValueError(f"'{text}' is not a whole number")
    return int(text.replace(",", ""))


def integer_parser(lowest: int, highest: int | None = None) -> Callable[[str], int]:
    """Return a parser of the whole numbers in a range."""

    def parse(text: str) -> int:
        number = parse_integer(text)
        if number < lowest or (highest is not None and number > highest):
            end = "up" if highest is None else f"to {highest}"
            raise ValueError(f"'{text}' is not a whole number from {lowest} {end}")
        return number

    return parse


def parse_time_limit(text: str) -> float:
    if seconds := parse_duration(text):
        return seconds
    raise ValueError("a time limit must be more than 0; leave it out to have none")


def parse_pattern(text: str) -> str:
    """Return the text if it is a regular expression."""
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"'{text}' is not a regular expression: {error}") from None
    return text


def parse_exit_codes(text: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]{1,9}([\s,]+[0-9]{1,9})*\s*", text):
        raise ValueError(f"'{text}' is not an exit code; write it like 2 or 2,64")
    return [int(code) for code in re.findall("[0-9]+", text)]


def parse_need(text: str) -> dict[str, float]:
    name, equals, amount = text.partition("=")
    if not equals:
        raise ValueError(f"'{text}' has no amount; write it like LICENCES=2")
    name = quota_name(name.strip())
    return {name: parse_amount(name, amount)}


def parse_factor(text: str) -> float:
    """Read a number above 1, such as `2` or `1.5x`."""
    number = text.strip().lower().removesuffix("x")
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", number) or not 1 < float(number) <= 1000:
        raise ValueError(f"'{text}' is not a factor above 1 and up to 1000; write it like 2 or 1.5")
    return float(number)
