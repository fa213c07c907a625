"""Calling Google's REST APIs: with a time limit, again after 429 and 5xx, and no faster than allowed."""

import asyncio
import json
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx

from batch_backend.engines.google.credentials import Credentials
from batch_backend.engines.google.options import GoogleOptions
from batch_backend.formats.google.wire import Json
from batch_backend.model.base import to_json
from batch_backend.model.errors import Unreachable
from batch_backend.model.text import clip, one_line

_TRIES = 4
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_PAGE_SIZE = 500


class ApiRefused(Unreachable):
    """The service answered with an error."""

    def __init__(self, asked: str, code: int, reason: str) -> None:
        super().__init__(f"{asked}: {code} {reason}")
        self.code, self.reason = code, reason


class Pace:
    """At most `calls` in any stretch of `seconds`."""

    def __init__(self, calls: int, seconds: float = 60) -> None:
        self._recent: deque[float] = deque(maxlen=calls)
        self._seconds, self._queue = seconds, asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            if len(self._recent) == self._recent.maxlen:
                await asyncio.sleep(self._recent[0] + self._seconds - time.monotonic())
            self._recent.append(time.monotonic())


class Rest:
    def __init__(self, options: GoogleOptions) -> None:
        self._options = options
        source = options.credentials or ("none" if options.endpoint else "default")
        self._credentials = None if source == "none" else Credentials(source, options.timeout)
        # A proxy must not be handed a loopback address, nor the secret in it.
        direct = {f"http://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")}
        self._http = httpx.AsyncClient(timeout=options.timeout, mounts=direct)

    async def close(self) -> None:
        await self._http.aclose()

    async def call(
        self,
        method: str,
        path: str,
        query: Json | None = None,
        body: Json | None = None,
        *,
        service: str = "batch",
        pace: Pace | None = None,
    ) -> Json:
        """Writes must carry a requestId. An error names the path alone, as an endpoint may hold a secret."""
        asked, url = f"{method} {path}", f"{self._options.url(service)}/{path}"
        content = None if body is None else to_json(body)
        for tries in range(1, _TRIES + 1):
            pause = _FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(1, 1.5)
            if pace:
                await pace.wait()
            headers = {"content-type": "application/json"} | (
                await self._credentials.headers() if self._credentials else {}
            )
            try:
                reply = await self._http.request(method, url, params=query, content=content, headers=headers)
            except httpx.RequestError as error:
                silent = isinstance(error, httpx.TimeoutException)
                what = (
                    f"no answer within {self._options.timeout:g}s"
                    if silent
                    else str(error) or "no connection"
                )
                failure = Unreachable(one_line(f"{asked}: {what}"))
            else:
                answer = await asyncio.to_thread(_decoded, reply.content)
                if reply.is_success and answer is not None:
                    return answer
                failure = ApiRefused(asked, reply.status_code, _reason(reply, answer))
                if reply.status_code == 401 and self._credentials and tries == 1:
                    self._credentials.expire()
                elif reply.status_code != 429 and reply.status_code < 500:
                    break
                with suppress(ValueError):
                    pause = max(pause, min(float(reply.headers.get("retry-after", 0)), _LONGEST_PAUSE))
            if tries < _TRIES:
                await asyncio.sleep(pause)
        raise failure

    async def pages(self, path: str, what: str, query: Json | None = None) -> AsyncIterator[list[Json]]:
        """To the end: an empty page with a token is not it."""
        query = {"pageSize": _PAGE_SIZE} | (query or {})
        while True:
            page = await self.call("GET", path, query)
            if page.get("unreachable"):
                raise Unreachable(
                    one_line(f"GET {path}: Google cannot reach {', '.join(page['unreachable'])}")
                )
            yield page.get(what, [])
            if not (token := page.get("nextPageToken")):
                return
            query["pageToken"] = token


def _decoded(content: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        return value if isinstance(value := json.loads(content), dict) else None
    return None


def _reason(reply: httpx.Response, answer: Json | None) -> str:
    if isinstance(error := (answer or {}).get("error"), dict):
        return clip(one_line(f"{error.get('status', '')}: {error.get('message', '')}".strip(": ")), 1000)
    return "but the answer is not JSON" if reply.is_success else reply.reason_phrase
