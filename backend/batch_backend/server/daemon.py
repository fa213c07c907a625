"""This module runs the daemon: it starts the engines, and serves until it is told to stop."""

import asyncio
import gc
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn

from batch_backend.engines.common.background import Background, log_failure
from batch_backend.engines.local.engine import LocalEngine
from batch_backend.engines.local.settings_watch import first_settings
from batch_backend.engines.registry import Registry
from batch_backend.home import Home, Tenancy, listen
from batch_backend.server.home_keeper import HomeKeeper

_HOME_CHECK_INTERVAL = 2.0
_MENDING_DELAY = 0.5
"""A missing file may be the first of a home that is being deleted, so that gets some time to finish."""


class _Server(uvicorn.Server):
    """This is uvicorn's server, made to end the clients' streams first when it stops."""

    def __init__(self, home: Home, engine: LocalEngine, registry: Registry) -> None:
        from batch_backend.server.app import create_app  # late, so that the runner starts meanwhile

        self._home = home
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

    async def listen_again(self) -> None:
        """Bind a new socket in place of one that was removed. Open connections stay."""
        for server in self.servers:
            server.close()
        await self.startup([listen(self._home.daemon_socket)])

    def request_stop(self) -> None:
        self._engine.close_streams()
        self._registry.close_streams()
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self.request_stop)


async def _watch_home(keeper: HomeKeeper, engine: LocalEngine, server: _Server) -> None:
    """Follow the settings, and mend the home's files. Stop once the home itself has gone.

    To delete the whole home is to ask for the end of its jobs, which nobody could ever reach again.
    """
    while keeper.has_home:
        with log_failure("reading the settings again"):
            engine.refresh_settings()
        with log_failure("mending the state folder"):
            if not keeper.is_whole:
                await asyncio.sleep(_MENDING_DELAY)
                if keeper.has_home:
                    await keeper.mend()
        await asyncio.sleep(_HOME_CHECK_INTERVAL)
    try:
        if keeper.is_home_deleted:
            await engine.drain()
    finally:
        server.request_stop()


async def serve(home: Home, tenancy: Tenancy, cancel_all: bool, on_ready: Callable[[], None]) -> None:
    """Serve until stopped. `on_ready` is called once clients can connect."""
    # FastAPI hides this warning while it declares a route, but our models are built later, on first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value", module="pydantic")
    gc.set_threshold(50_000)  # a large DAG is a million objects, none of them garbage
    home.stop_marker.unlink(missing_ok=True)
    settings = first_settings(home)
    engine = LocalEngine(home, settings)
    background = Background()
    registry = Registry(home, settings, engine, background)
    engine.on_new_settings = registry.configure
    if cancel_all:
        engine.cancel_everything()  # before anything that was queued can start
    try:
        async with background:
            await engine.start(background)
            server = _Server(home, engine, registry)
            await engine.wait_for_runner()
            registry.start()
            gc.freeze()  # what has been imported and loaded is not looked through at every collection
            gc.enable()
            with listen(home.daemon_socket) as listener:
                keeper = HomeKeeper(home, tenancy, engine.context.store.database, server.listen_again)
                background.start("watching the home", _watch_home(keeper, engine, server))
                on_ready()
                await server.serve([listener])
            if keeper.has_home:
                with suppress(OSError):  # the disk may be full
                    home.stop_marker.touch()
                keeper.mend_database()
    finally:
        await engine.stop()
        await registry.stop()
