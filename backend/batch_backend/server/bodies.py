"""This module parses the JSON of a large submission a piece at a time, so as not to hold up other clients.

Python's parser cannot pause. So each long list is cut between two of its elements, and the pieces are parsed
as lists of their own. A cut in the wrong place, such as inside a string, never leaves a valid list.
"""

import json
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from batch_backend.engines.common.turns import let_others_in
from batch_backend.model.htcondor import load_nodes

PIECE = 2**18
"""At most so many characters of a list are parsed in one turn."""
_DEEPEST_LIST = 2
"""A parameter's values lie so many objects deep."""
_SPACE = r"[ \t\n\r]*+"
_LAST_CUT = {
    '"': re.compile(rf'(.*"){_SPACE},{_SPACE}(?=")', re.DOTALL),
    "{": re.compile(rf"(.*\}}){_SPACE},{_SPACE}(?=\{{)", re.DOTALL),
}
"""By how its elements begin, this matches a list up to the last place that seems to lie between two."""
_MARK = re.compile(rf"{_SPACE}(.?){_SPACE}", re.DOTALL)
_decode = json.JSONDecoder().raw_decode


class _Parser:
    """A `_Parser` reads one JSON object, and raises `ValueError` at anything that it does not expect."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._paused_at = 0

    async def document(self) -> dict[str, Any]:
        members = await self._object(depth=1)
        self._take("")
        return members

    def _take(self, *expected: str) -> str:
        """Return the next mark, which must be one of these, and pass it and the space around it."""
        mark = _MARK.match(self._text, self._at)
        if not mark or mark[1] not in expected:
            raise ValueError("this is not JSON")
        self._at = mark.end()
        return mark[1]

    def _whole_value(self) -> Any:
        value, self._at = _decode(self._text, self._at)
        return value

    async def _pause_if_due(self) -> None:
        if self._at - self._paused_at > PIECE // 2:
            self._paused_at = self._at
            await let_others_in()

    async def _object(self, depth: int) -> dict[str, Any]:
        self._take("{")
        members: dict[str, Any] = {}
        while members or not self._text.startswith("}", self._at):
            if not isinstance(key := self._whole_value(), str):
                raise ValueError("a key is not a string")
            self._take(":")
            if self._text.startswith("[", self._at):
                members[key] = await self._list(of_nodes=(depth, key) == (1, "nodes"))
            elif self._text.startswith("{", self._at) and depth < _DEEPEST_LIST:
                members[key] = await self._object(depth + 1)
            else:
                members[key] = self._whole_value()
            await self._pause_if_due()
            if self._take(",", "}") == "}":
                return members
        self._take("}")
        return members

    async def _list(self, *, of_nodes: bool) -> list[Any]:
        """Return a list. Nodes become `Node`s at once, which take less memory and need no second check."""
        self._take("[")
        elements: list[Any] = []
        is_over = self._text.startswith("]", self._at) and bool(self._take("]"))
        while not is_over:
            piece, is_over = self._piece()
            if of_nodes:
                with suppress(ValueError):  # FastAPI then reports the node that is wrong
                    piece = load_nodes(piece)
            elements += piece
            await self._pause_if_due()
        return elements

    def _piece(self) -> tuple[list[Any], bool]:
        """Return the next elements of a list, and whether they are its last."""
        start = self._at
        last_cut = _LAST_CUT.get(self._text[start : start + 1])
        if last_cut and (cut := last_cut.match(self._text, start, start + PIECE)):
            with suppress(ValueError):
                piece, length = _decode(f"[{cut[1]}]")
                is_over = length < len(cut[1]) + 2
                self._at = start + length - 1 if is_over else cut.end()
                return piece, is_over
        piece = []
        while self._at - start < PIECE:
            piece.append(self._whole_value())
            if self._take(",", "]") == "]":
                return piece, True
        return piece, False


async def parse_in_turns(body: bytes) -> Any:
    """Return what `json.loads` does, but for a large submission's nodes, which are already `Node`s."""
    if len(body) > PIECE:
        with suppress(ValueError):  # then the standard parser words the fault
            return await _Parser(body.decode()).document()
    return json.loads(body)


class _RequestInTurns(Request):
    """This is a request whose JSON is parsed in turns."""

    async def json(self) -> Any:
        return await parse_in_turns(await self.body())


class RouteInTurns(APIRoute):
    """This is a route whose body, if it is large, is parsed in turns."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_in_turns(request: Request) -> Response:
            return await handle(_RequestInTurns(request.scope, request.receive))

        return handle_in_turns
