"""This module builds the FastAPI application: the engines' routes, the daemon's own, and error replies."""

import os
from collections.abc import Awaitable, Callable
from functools import cache

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from batch_backend import __version__
from batch_backend.engines.local.engine import LocalEngine
from batch_backend.engines.registry import Registry
from batch_backend.home import Home
from batch_backend.model.base import dotted
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.plain import to_json
from batch_backend.model.serving import Call, Reply
from batch_backend.model.text import inert, one_line
from batch_backend.model.views import DaemonStatus, EngineInfo
from batch_backend.server import routes
from batch_backend.server.conventions import ERRORS, refuse_newer_client


def _refusal(error: BatchError) -> JSONResponse:
    return JSONResponse({"detail": inert(str(error))}, error.http_status)


def create_app(
    home: Home, local: LocalEngine, registry: Registry, request_stop: Callable[[], None]
) -> FastAPI:
    """Return the application. `request_stop` is called when a client asks the daemon to stop."""
    app = FastAPI(title="batch-tui", version=__version__, docs_url=None, redoc_url=None, responses=ERRORS)
    app.state.registry = registry
    app.routes.extend(routes.router.routes)  # `include_router` would build each of them a second time

    @app.get("/v1/engines", dependencies=[Depends(refuse_newer_client)])
    async def engines() -> list[EngineInfo]:
        return registry.infos()

    @cache
    def google_api() -> Callable[[Call], Awaitable[Reply]]:
        from batch_backend.server.google.api import GoogleApi

        return GoogleApi(local).answer

    @app.post("/v1/google", dependencies=[Depends(refuse_newer_client)], response_model=Reply)
    async def google(call: Call) -> Response:
        """Answer one Batch API request that `serve` has let in."""
        return Response(to_json(dict(await google_api()(call))), media_type="application/json")

    @app.get("/v1/ping", status_code=204)
    async def ping() -> None:
        """Show that the daemon answers."""

    @app.get("/v1/daemon")
    async def status() -> DaemonStatus:
        return DaemonStatus(
            running=True,
            pid=os.getpid(),
            runner_pid=local.supervisor.runner_pid,
            version=__version__,
            home=one_line(str(home.path)),
            storage=local.housekeeper.storage(),
            warning=local.warning,
            settings_error=local.settings_error(),
            runner_problem=local.runner_problem(),
            runner_is_outdated=local.is_runner_outdated,
        )

    @app.post("/v1/daemon/stop", status_code=204)
    async def stop(cancel_all: bool = False) -> None:
        if cancel_all:
            await local.drain()
        request_stop()

    @app.exception_handler(BatchError)
    async def refused(_: Request, error: BatchError) -> JSONResponse:
        return _refusal(error)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        # Not the default reply, which repeats the input, and so could repeat a captured variable.
        fault = error.errors()[0]
        return _refusal(BadInput(f"{dotted(fault['loc'][1:]) or 'the request'}: {fault['msg']}"))

    @app.exception_handler(Exception)
    async def broken(_: Request, error: Exception) -> JSONResponse:
        detail = f"the daemon failed with {type(error).__name__}; {home.diagnostics} has the details"
        return JSONResponse({"detail": inert(detail)}, 500)

    return app
