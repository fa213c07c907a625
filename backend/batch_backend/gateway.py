"""The gateway is the one TCP port that we ever open.

It guards the Google Batch API, which the daemon answers.
"""

import asyncio
import hmac
import re
import socket
from collections.abc import Callable
from urllib.parse import parse_qsl

import uvicorn
from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from batch_backend.connection import Connection
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.plain import to_json
from batch_backend.model.serving import Call, Reply, Submitter

MAX_BODY_BYTES = 2**20
"""Google's own limit on a job."""
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)


class Gateway:
    """A `Gateway` is an ASGI application that checks each request and passes it to the daemon."""

    def __init__(self, connection: Connection, secret: str, submitter: Submitter) -> None:
        self._connection = connection
        self._secret = secret
        self._submitter = submitter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._answer(Request(scope, receive))
        except ClientDisconnect:
            return
        headers = {"www-authenticate": "Bearer"} if reply.code == 401 else None
        response = Response(to_json(reply.body), reply.code, headers, media_type="application/json")
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Reply:
        # A web page can reach loopback, also under a name of its own that it has pointed here.
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host) or request.headers.get("origin") not in (None, f"http://{host}"):
            return Reply.error(
                403, "PERMISSION_DENIED", "Requests for another host, or from a web page, are refused."
            )
        path = re.sub("/+", "/", request.scope["path"])
        offers = []  # the secret may come in the path, or as a bearer token
        if prefix := re.match("/k/([^/]*)", path):
            offers.append(prefix[1])
            path = path[prefix.end() :]
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            offers.append(token.strip())
        if not any(hmac.compare_digest(offer.encode(), self._secret.encode()) for offer in offers):
            message = "Use the URL that `batch-tui serve` printed, or send its secret as a bearer token."
            return Reply.error(401, "UNAUTHENTICATED", message)
        body = bytearray()
        too_large = Reply.error(
            413, "INVALID_ARGUMENT", f"The request exceeds the limit of {MAX_BODY_BYTES} bytes."
        )
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return too_large
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                return too_large
        try:
            call = Call(
                method=request.method,
                path=path,
                query=dict(parse_qsl(request.scope["query_string"].decode())),
                body=body.decode(),
                submitter=self._submitter if request.method == "POST" else None,
            )
            return Reply.model_validate(
                await asyncio.to_thread(self._connection.call, "POST", "/v1/google", body=call)
            )
        except UnicodeDecodeError:
            return Reply.error(400, "INVALID_ARGUMENT", "The request is not UTF-8.")
        except BatchError as error:
            return Reply.error(503, "UNAVAILABLE", str(error))

    def run(self, port: int, announce: Callable[[str], None]) -> None:
        """Serve until interrupted. `announce` is called with the base URL once the port takes connections."""
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            raise BadInput(
                f"cannot listen on port {port}: {error.strerror}. --port 0 picks a free one"
            ) from None
        with listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            announce(f"http://127.0.0.1:{listener.getsockname()[1]}/k/{self._secret}/")
            # No access log, as every path holds the secret.
            config = uvicorn.Config(
                self,
                lifespan="off",
                ws="none",
                log_level="error",
                access_log=False,
                timeout_graceful_shutdown=2,
            )
            uvicorn.Server(config).run([listener])
