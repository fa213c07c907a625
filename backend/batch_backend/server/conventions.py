"""This module has what the routes share: a client's headers, and the form of an error reply."""

from typing import Annotated, Any

from fastapi import Header, HTTPException

from batch_backend import __version__
from batch_backend.model.base import Model
from batch_backend.model.times import reader_zone, zone_from


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isascii() and part.isdigit()]


async def refuse_newer_client(
    batch_tui_version: Annotated[str, Header(max_length=64)] = __version__,
) -> None:
    """Refuse a client that is newer than this daemon. It then replaces the daemon, which harms no task."""
    if _version_numbers(batch_tui_version) > _version_numbers(__version__):
        raise HTTPException(426, f"this daemon is version {__version__}")


async def use_readers_zone(
    batch_tui_zone: Annotated[str | None, Header(pattern=r"^-?[0-7]?[0-9]{1,4}( \S{1,300})?$")] = None,
) -> None:
    """Have the clock times in this request's sentences written in the client's time zone."""
    reader_zone.set(zone_from(batch_tui_zone) if batch_tui_zone else None)


class Refusal(Model):
    """A `Refusal` is the body of every error reply."""

    detail: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "400 bad input, 404 not found, 409 did not apply, 426 outdated"},
    "5XX": {"model": Refusal, "description": "503 the engine cannot be reached, 500 a bug"},
}
