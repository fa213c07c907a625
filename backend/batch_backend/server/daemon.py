"""This module runs the daemon: it starts the engines, and serves until it is told to stop."""

import asyncio
import gc
import os
import warnings
from collections.abc import Callable
from types import FrameType

import uvicorn

from batch_backend.engines.common.background import Background, log_failure
from batch_backend.engines.local.engine import LocalEngine
from batch_backend.engines.registry import Registry
from batch_backend.formats.settings import read_settings
from batch_backend.home import Home, listen
from batch_backend.server.app import create_app

_HOME_CHECK_INTERVAL = 2.0


class _Server(uvicorn.Server):
    """This is uvicorn's server, made to end the clients' streams first when it stops."""

    def __init__(self, home: Home, engine: LocalEngine, registry: Registry) -> None:
        self._engine = engine
        self._registry = registry
        self._loop = asyncio.get_running_loop()
        config = uvicorn.Config(
            create_app(home, engine, registry, self.request_stop),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=600,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    def request_stop(self) -> None:
        self._engine.close_streams()
        self._registry.close_streams()
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self.request_stop)


async def _watch_home(lock: int, engine: LocalEngine, server: _Server) -> None:
    """Follow the settings. Once the home is gone, cancel every job and stop, as nobody could reach them."""
    while os.fstat(lock).st_nlink:
        with log_failure("reading the settings again"):
            engine.refresh_settings()
        await asyncio.sleep(_HOME_CHECK_INTERVAL)
    try:
        await engine.drain()
    finally:
        server.request_stop()


async def serve(home: Home, lock: int, cancel_all: bool, on_ready: Callable[[], None]) -> None:
    """Serve until stopped. `lock` is the open lock file; `on_ready` is called once clients can connect."""
    # FastAPI hides this warning while it declares a route, but our models are built later, on first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value", module="pydantic")
    gc.set_threshold(50_000)  # a large DAG is a million objects, none of them garbage
    settings = read_settings(home.path)
    engine = LocalEngine(home, settings)
    background = Background()
    registry = Registry(home, settings, engine, background)
    engine.on_new_settings = registry.configure
    if cancel_all:
        engine.cancel_everything()  # before anything that was queued can start
    try:
        async with background:
            await engine.start(background)
            registry.start()
            server = _Server(home, engine, registry)
            background.start("watching the home", _watch_home(lock, engine, server))
            gc.freeze()  # what has been imported and loaded is not looked through at every collection
            with listen(home.daemon_socket) as listener:
                on_ready()
                await server.serve([listener])
    finally:
        await engine.stop()
        await registry.stop()
