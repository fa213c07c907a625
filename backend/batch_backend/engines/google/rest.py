"""This module calls Google's APIs: with a timeout, again after 429 and 5xx, and no faster than allowed."""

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
from batch_backend.model.errors import Unreachable
from batch_backend.model.plain import to_json
from batch_backend.model.text import clip, one_line

_MAX_TRIES = 4
_FIRST_PAUSE = 0.5
_MAX_PAUSE = 30.0
_PAGE_SIZE = 500


class ApiRefused(Unreachable):
    """An `ApiRefused` means that the service answered with an error."""

    def __init__(self, request: str, code: int, reason: str) -> None:
        super().__init__(f"{request}: {code} {reason}")
        self.code = code
        self.reason = reason


class RateLimit:
    """A `RateLimit` lets at most `calls` through in any stretch of `seconds`."""

    def __init__(self, calls: int, seconds: float = 60) -> None:
        self._recent: deque[float] = deque(maxlen=calls)
        self._seconds = seconds
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        """Return when one more call may be made, and count it."""
        async with self._queue:
            if len(self._recent) == self._recent.maxlen:
                await asyncio.sleep(self._recent[0] + self._seconds - time.monotonic())
            self._recent.append(time.monotonic())


class Rest:
    """A `Rest` is the HTTP client for one engine's calls to Batch, Cloud Logging and Compute Engine."""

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
        rate_limit: RateLimit | None = None,
    ) -> Json:
        """Return the reply's JSON, or raise `Unreachable`.

        A write must carry a requestId, because it may be sent again. An error names the path alone,
        because an endpoint may hold a secret.
        """
        request = f"{method} {path}"
        url = f"{self._options.url(service)}/{path}"
        content = None if body is None else to_json(body)
        for tries in range(1, _MAX_TRIES + 1):
            pause = _FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(1, 1.5)
            if rate_limit:
                await rate_limit.wait()
            headers = {"content-type": "application/json"}
            if self._credentials:
                headers |= await self._credentials.headers()
            try:
                reply = await self._http.request(method, url, params=query, content=content, headers=headers)
            except httpx.TimeoutException:
                failure = Unreachable(one_line(f"{request}: no answer within {self._options.timeout:g}s"))
            except httpx.RequestError as error:
                failure = Unreachable(one_line(f"{request}: {str(error) or 'no connection'}"))
            else:
                answer = await asyncio.to_thread(_decoded, reply.content)
                if reply.is_success and answer is not None:
                    return answer
                failure = ApiRefused(request, reply.status_code, _reason(reply, answer))
                if reply.status_code == 401 and self._credentials and tries == 1:
                    self._credentials.expire()
                elif reply.status_code != 429 and reply.status_code < 500:
                    break
                with suppress(ValueError):
                    pause = max(pause, min(float(reply.headers.get("retry-after", 0)), _MAX_PAUSE))
            if tries < _MAX_TRIES:
                await asyncio.sleep(pause)
        raise failure

    async def pages(self, path: str, key: str, query: Json | None = None) -> AsyncIterator[list[Json]]:
        """Yield the list under `key` of every page. An empty page that has a token is not the last."""
        query = {"pageSize": _PAGE_SIZE} | (query or {})
        while True:
            page = await self.call("GET", path, query)
            if page.get("unreachable"):
                raise Unreachable(
                    one_line(f"GET {path}: Google cannot reach {', '.join(page['unreachable'])}")
                )
            yield page.get(key, [])
            if not (token := page.get("nextPageToken")):
                return
            query["pageToken"] = token


def _decoded(content: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        value = json.loads(content)
        return value if isinstance(value, dict) else None
    return None


def _reason(reply: httpx.Response, answer: Json | None) -> str:
    error = answer.get("error") if answer else None
    if isinstance(error, dict):
        return clip(one_line(f"{error.get('status', '')}: {error.get('message', '')}".strip(": ")), 1000)
    return "but the answer is not JSON" if reply.is_success else reply.reason_phrase
