"""The fork server of `preloaded` imports this module, and with it all that is slow to load."""

import gc
import importlib

import rich.console
import rich.table  # noqa: F401
import uvicorn.protocols.http.auto  # noqa: F401

import batch_backend.client
import batch_backend.formats.jobfile
import batch_backend.options.submissions
import batch_backend.server.app
import batch_backend.server.daemon  # noqa: F401
import batch_tui.reports  # noqa: F401
import tests.preloaded  # noqa: F401
from batch_backend.model.base import Model
from batch_tui.cli import cli


def build(model):
    model.model_rebuild()
    for subclass in model.__subclasses__():
        build(subclass)


for name in ("run", "jobs", "describe", "logs", "results", "cancel", "quota"):
    cli.get_command(None, name)
importlib.import_module("anyio._backends._asyncio")
build(Model)
gc.freeze()
