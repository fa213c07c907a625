"""This program prints, a line each, the names that the importable batch-tui offers to other programs.

It has to work with every release. It needs a state folder, where it starts that release's daemon.
"""

import inspect
import os
from importlib import import_module
from pathlib import Path

import httpx

from batch_backend.client import Client
from batch_backend.home import Home
from batch_tui.cli import cli

DOCUMENTED_MODULES = ["errors", "logs", "queries", "spec", "views"]


def commands(command, words):
    yield f"command {words}"
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"flag {words} {flag}" for flag in parameter.opts)
    for name in command.list_commands(None) if hasattr(command, "commands") else ():
        yield from commands(command.get_command(None, name), f"{words} {name}")


def client_methods():
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            for place, parameter in enumerate(inspect.signature(method).parameters.values()):
                by_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
                yield f"method {name} {parameter.name} {'by keyword' if by_keyword else place}"


def models():
    for module in (import_module(f"batch_backend.model.{name}") for name in DOCUMENTED_MODULES):
        for name, model in inspect.getmembers(module, inspect.isclass):
            if model.__module__.startswith("batch_backend") and not name.startswith("_"):
                yield f"class {module.__name__}.{name}"
                fields = getattr(model, "model_fields", getattr(model, "__dataclass_fields__", ()))
                yield from (f"field {module.__name__}.{name} {field}" for field in fields)


def routes():
    Client().start_daemon()
    transport = httpx.HTTPTransport(uds=Home(Path(os.environ["BATCH_TUI_HOME"])).daemon_socket)
    with httpx.Client(transport=transport) as http:
        document = http.get("http://daemon/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"route {method} {path}"
            yield from (f"route {method} {path} {given['name']}" for given in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"key {name.partition('-')[0]} {key}" for key in schema.get("properties", ()))


if __name__ == "__main__":
    print(*commands(cli, "batch-tui"), *client_methods(), *models(), *routes(), sep="\n")
