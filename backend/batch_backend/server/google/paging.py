"""This module handles page sizes and page tokens.

A token holds the key of the last row, so rows that come and go shift nothing.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from batch_backend.formats.google.wire import Json
from batch_backend.model.errors import BadInput

_DEFAULT_SIZE = 100
_MAX_SIZE = 1000


class Paging:
    """`Paging` reads which page a list request wants, and builds the reply."""

    def __init__(self, path: str, query: Mapping[str, str], key_type: type) -> None:
        size = query.get("pagesize", "0")
        if not (size.isascii() and size.isdigit() and len(size) < 12):
            raise BadInput("pageSize must be a whole number, 0 or more")
        self.size = min(int(size) or _DEFAULT_SIZE, _MAX_SIZE)
        self._listing_checksum = zlib.crc32(
            json.dumps([path, query.get("filter"), query.get("orderby")]).encode()
        )
        self.last_key: Any = None
        """The key of the last row of the previous page, or None for the first page."""
        if token := query.get("pagetoken"):
            try:
                checksum, self.last_key = json.loads(base64.urlsafe_b64decode(token[:2000]))
            except (ValueError, TypeError, RecursionError):
                checksum = None
            if (
                checksum != self._listing_checksum
                or not isinstance(self.last_key, key_type)
                or not str(self.last_key).isprintable()
                or len(ascii(self.last_key)) > (18 if key_type is int else 999)
            ):
                raise BadInput(
                    "pageToken is not from this listing; keep the parent, filter and order the same"
                )

    def reply(self, field: str, rows: list[Json], last_key: object) -> Json:
        """Return a page with the rows under `field`.

        `last_key` is the last row's, or None if no more follow.
        """
        reply: Json = {field: rows} if rows else {}
        if last_key is not None:
            token = json.dumps([self._listing_checksum, last_key])
            reply["nextPageToken"] = base64.urlsafe_b64encode(token.encode()).decode()
        return reply
