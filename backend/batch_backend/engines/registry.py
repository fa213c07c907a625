"""Which engines there are. A remote one is imported and opened when it is first used."""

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
from batch_backend.formats.settings import read_settings
from batch_backend.home import Home
from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput, NotFound
from batch_backend.model.settings import Settings
from batch_backend.model.states import Action
from batch_backend.model.text import one_line
from batch_backend.model.views import EngineInfo

if TYPE_CHECKING:
    from batch_backend.engines.remote.engine import RemoteEngine

Options = Mapping[str, Any]


class Kind(NamedTuple):
    """All that is known of a kind of engine without importing it."""

    module: str
    """It has `create_driver(name, options, folder) -> Driver`, which raises `BadInput` for bad options."""
    actions: list[Action]
    measures_usage: bool
    program: str | None = None
    """If this is on the PATH, the engine is offered under its kind's name with no settings."""
    host: Callable[[Options], str] = lambda _: socket.gethostname()
    inherits: bool = True


KINDS = {
    "htcondor": Kind(
        module="batch_backend.engines.htcondor.driver",
        actions=[Action.CANCEL, Action.RETRY, Action.HOLD, Action.RELEASE, Action.DELETE],
        measures_usage=False,
        program="condor_q",
    ),
    "slurm": Kind(
        module="batch_backend.engines.slurm.driver",
        actions=[Action.CANCEL, Action.RETRY, Action.HOLD, Action.RELEASE, Action.DELETE],
        measures_usage=False,
        program="squeue",
    ),
    "google": Kind(
        module="batch_backend.engines.google.driver",
        actions=[Action.CANCEL, Action.RETRY, Action.DELETE],
        measures_usage=False,
        host=lambda options: f"{options.get('project', '?')}/{options.get('location', '?')}",
        inherits=False,
    ),
}


class Registry:
    def __init__(self, home: Home, settings: Settings, local: Engine) -> None:
        self._home, self._settings, self._local = home, settings, local
        self._open: dict[str, RemoteEngine] = {}
        self._opening: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _offered(self) -> dict[str, tuple[str, Options]]:
        """Kind and options by name."""
        installed = (name for name, it in KINDS.items() if it.program and shutil.which(it.program))
        offered: dict[str, tuple[str, Options]] = {name: (name, {}) for name in installed}
        return offered | {
            name: (it.kind or name, it.model_extra or {}) for name, it in self._settings.engines.items()
        }

    def _info(self, name: str, kind: str, options: Options) -> EngineInfo:
        it = KINDS[kind]
        return EngineInfo(
            name=name,
            kind=kind,
            host=one_line(it.host(options)),
            actions=it.actions,
            sets_limits=False,
            measures_usage=it.measures_usage,
            inherits=it.inherits,
            kill_grace=0,
        )

    def infos(self) -> list[EngineInfo]:
        with suppress(BadInput):
            self._settings = read_settings(self._home.path)
        remote = {name: self._info(name, *it) for name, it in self._offered().items() if it[0] in KINDS}
        return [self._local.info, *(remote | {name: it.info for name, it in self._open.items()}).values()]

    async def get(self, name: str) -> Engine:
        if name == self._local.info.name:
            return self._local
        if name not in self._open:
            self._settings = read_settings(self._home.path)  # so that a new engine needs no restart
            kind, options = self._lookup(name)
            async with self._opening[name]:
                if name not in self._open:
                    engine = await asyncio.to_thread(self._create, name, kind, options)
                    await engine.start()
                    self._open[name] = engine
        return self._open[name]

    def _lookup(self, name: str) -> tuple[str, Options]:
        offered, shown = self._offered(), one_line(name)
        if name not in offered:
            names = [self._local.info.name, *offered]
            hint = suggest(shown, names) or f" Others are named in the settings, as [engines.{shown}]."
            if name in KINDS and (program := KINDS[name].program):
                hint = f" {program} was not on the PATH when the daemon started."
            raise NotFound(f"there is no engine '{shown}'; --on takes: {', '.join(names)}.{hint}")
        if offered[name][0] not in KINDS:
            raise BadInput(f"the settings' [engines.{name}] needs a kind, one of: {', '.join(KINDS)}")
        return offered[name]

    def _create(self, name: str, kind: str, options: Options) -> "RemoteEngine":
        from batch_backend.engines.remote.engine import RemoteEngine

        folder = self._home.path / "engines" / name
        driver = importlib.import_module(KINDS[kind].module).create_driver(name, options, folder)
        mirror = folder / f"{kind}-{zlib.crc32(driver.scope.encode()):08x}"
        return RemoteEngine(self._info(name, kind, options), driver, mirror, self._settings)

    def close_streams(self) -> None:
        for engine in self._open.values():
            engine.close_streams()

    async def stop(self) -> None:
        await asyncio.gather(*(engine.stop() for engine in self._open.values()))
