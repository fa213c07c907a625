"""This module holds the `serve` command, which offers the Google Batch API on this machine."""

from __future__ import annotations

import os
import re
import secrets
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from batch_backend.model.errors import BadInput
from batch_backend.options import drafts
from batch_tui.cli import output
from batch_tui.cli.options import with_client
from batch_tui.cli.submit import mount_and_secret_options

if TYPE_CHECKING:
    from batch_backend.client import Client

_SECRET_VARIABLE = "BATCH_TUI_SERVE_SECRET"


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The TCP port to listen on.  [default: a free one]",
)
@click.option("--fit", is_flag=True, help="Shrink each job's needs to fit this machine.")
@mount_and_secret_options
@with_client
def serve(client: Client, as_json: bool, port: int, fit: bool, **options: Any) -> int:
    """Serve the Google Batch API on loopback, until interrupted.

    The first line printed is the base URL. It contains a secret, and whoever has that can run commands
    as you. The secret is new each time, unless you set BATCH_TUI_SERVE_SECRET.

    Jobs run on this machine, in your current folder and with your environment. They go on when this
    command ends.
    """
    from batch_backend.model.serving import Submitter

    if client.engine != "local":
        raise BadInput("serve runs jobs on this machine; leave out --on")
    url_secret = os.environ.pop(_SECRET_VARIABLE, None) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{16,200}", url_secret, re.ASCII):
        raise BadInput(f"{_SECRET_VARIABLE} must be 16 to 200 letters, digits, _ and -")
    values = drafts.given_values(options)
    submitter = Submitter(
        folder=drafts.working_folder(),
        environment=drafts.current_environment(),
        umask=drafts.current_umask(),
        fit=fit,
        mounts=values.get("mount", {}),
        secret_sources=values.get("secret", {}),
    )

    def announce(url: str) -> None:
        click.echo(f'{{"url": "{url}"}}' if as_json else url)
        output.note("Serving the Google Batch API. Ctrl+C stops serving, and leaves the jobs running.")

    with suppress(KeyboardInterrupt):
        client.serve_google_api(port, url_secret, submitter, announce)
    return 0
