"""This module knows which engines there are. It imports and opens a remote one when that is first used."""

import asyncio
import importlib
import shutil
import socket
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from batch_backend.engines.base import Engine
from batch_backend.engines.common.background import Background
from batch_backend.engines.remote import NOTIFY_MARKER
from batch_backend.formats.settings import read_settings
from batch_backend.home import Home
from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput, BatchError, NotFound
from batch_backend.model.settings import Settings
from batch_backend.model.states import Action
from batch_backend.model.text import one_line
from batch_backend.model.views import EngineInfo

if TYPE_CHECKING:
    from batch_backend.engines.remote.engine import RemoteEngine

Options = Mapping[str, Any]


class EngineKind(NamedTuple):
    """An `EngineKind` is all that is known of a kind of remote engine without importing it."""

    module: str
    """It has `create_driver(name, options, folder) -> Driver`, which raises `BadInput` for bad options."""
    actions: list[Action]
    measures_usage: bool
    program: str | None = None
    """If this is on the PATH, the engine is offered under its kind's name with no settings."""
    host: Callable[[Options], str] = lambda _: socket.gethostname()
    """This gives `EngineInfo.host` from the engine's options."""
    inherits: bool = True


KINDS = {
    "htcondor": EngineKind(
        module="batch_backend.engines.htcondor.driver",
        actions=list(Action),
        measures_usage=False,
        program="condor_q",
    ),
    "slurm": EngineKind(
        module="batch_backend.engines.slurm.driver",
        actions=[Action.CANCEL, Action.RETRY, Action.HOLD, Action.RELEASE, Action.DELETE, Action.EDIT],
        measures_usage=False,
        program="squeue",
    ),
    "google": EngineKind(
        module="batch_backend.engines.google.driver",
        actions=[Action.CANCEL, Action.RETRY, Action.DELETE],
        measures_usage=False,
        host=lambda options: f"{options.get('project', '?')}/{options.get('location', '?')}",
        inherits=False,
    ),
}


class _Offer(NamedTuple):
    """An `_Offer` is a remote engine that is installed or named in the settings."""

    name: str
    kind: str
    options: Options

    def info(self) -> EngineInfo:
        kind = KINDS[self.kind]
        return EngineInfo(
            name=self.name,
            kind=self.kind,
            host=one_line(kind.host(self.options)),
            actions=kind.actions,
            sets_limits=False,
            measures_usage=kind.measures_usage,
            inherits=kind.inherits,
            kill_grace=0,
        )


class Registry:
    """The `Registry` gives the daemon's engines by name, and closes the remote ones at the end."""

    def __init__(self, home: Home, settings: Settings, local: Engine, background: Background) -> None:
        self._home = home
        self._settings = settings
        self._local = local
        self._background = background
        self._open: dict[str, RemoteEngine] = {}
        self._opening: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def start(self) -> None:
        """Open the engines on which a job's `notify` command is yet to be run, as nobody else may."""
        for marker in (self._home.path / "engines").glob(f"*/{NOTIFY_MARKER}"):
            self._background.start("opening an engine", self._open_if_offered(marker.parent.name))

    async def _open_if_offered(self, name: str) -> None:
        with suppress(BatchError):  # the command is run when the engine is next used
            await self.get(name)

    def configure(self, settings: Settings) -> None:
        """Pass on settings that have changed to the engines that are open."""
        self._settings = settings
        for engine in self._open.values():
            engine.configure(settings)

    def _offers(self) -> dict[str, _Offer]:
        offers = {}
        for name, kind in KINDS.items():
            if kind.program and shutil.which(kind.program):
                offers[name] = _Offer(name, name, {})
        for name, section in self._settings.engines.items():
            offers[name] = _Offer(name, section.kind or name, section.model_extra or {})
        return offers

    def infos(self) -> list[EngineInfo]:
        """Describe every engine, the local one first, without opening any."""
        with suppress(BadInput):
            self._settings = read_settings(self._home.path)
        remote = {name: offer.info() for name, offer in self._offers().items() if offer.kind in KINDS}
        remote |= {name: engine.info for name, engine in self._open.items()}
        return [self._local.info, *remote.values()]

    async def get(self, name: str) -> Engine:
        """Return the engine, and open it if this is its first use."""
        if name == self._local.info.name:
            return self._local
        if name not in self._open:
            try:
                self._settings = read_settings(self._home.path)  # so that a new engine needs no restart
            except BadInput:
                if name not in self._offers():  # else the last good settings serve
                    raise
            offer = self._lookup(name)
            async with self._opening[name]:
                if name not in self._open:
                    engine = await asyncio.to_thread(self._create, offer)
                    await engine.start()
                    self._open[name] = engine
        return self._open[name]

    def _lookup(self, name: str) -> _Offer:
        offers = self._offers()
        if name not in offers:
            shown = one_line(name)
            names = [self._local.info.name, *offers]
            hint = suggest(shown, names) or f" Others are named in the settings, as [engines.{shown}]."
            if name in KINDS and (program := KINDS[name].program):
                hint = f" {program} was not on the PATH when the daemon started."
            raise NotFound(f"there is no engine '{shown}'; --on takes: {', '.join(names)}.{hint}")
        if offers[name].kind not in KINDS:
            raise BadInput(f"the settings' [engines.{name}] needs a kind, one of: {', '.join(KINDS)}")
        return offers[name]

    def _create(self, offer: _Offer) -> "RemoteEngine":
        from batch_backend.engines.remote.engine import RemoteEngine

        folder = self._home.path / "engines" / offer.name
        module = importlib.import_module(KINDS[offer.kind].module)
        driver = module.create_driver(offer.name, offer.options, folder)
        mirror_folder = folder / f"{offer.kind}-{zlib.crc32(driver.scope.encode()):08x}"
        info = offer.info().model_copy(update={"job_folders": driver.job_folders})
        return RemoteEngine(info, driver, self._home, mirror_folder, self._settings, self._background)

    def close_streams(self) -> None:
        for engine in self._open.values():
            engine.close_streams()

    async def stop(self) -> None:
        await asyncio.gather(*(engine.stop() for engine in self._open.values()))
