"""`serve`."""

import os
import re
import secrets
from contextlib import suppress

import click

from batch_backend.client import Client
from batch_backend.model.errors import BadInput
from batch_backend.model.serving import Submitter
from batch_tui import drafts
from batch_tui.cli import output
from batch_tui.cli.options import with_client
from batch_tui.cli.submit import stand_in_options

_SECRET = "BATCH_TUI_SERVE_SECRET"


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: a free one]")
@click.option("--fit", is_flag=True, help="Shrink each job's needs to this machine.")
@stand_in_options
@with_client
def serve(
    client: Client,
    as_json: bool,
    port: int,
    fit: bool,
    mount: tuple[tuple[str, str], ...],
    secret: tuple[tuple[str, str], ...],
) -> int:
    """Serve the Google Batch API on loopback, until interrupted.

    The first line printed is the base URL. It holds a secret, which is new each time unless
    BATCH_TUI_SERVE_SECRET gives one: whoever has it can run commands as you. Jobs run on this machine,
    with your present folder and environment, and go on when this ends.
    """
    if client.engine != "local":
        raise BadInput("serve runs jobs on this machine; leave out --on")
    key = os.environ.pop(_SECRET, None) or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{16,200}", key, re.ASCII):
        raise BadInput(f"{_SECRET} must be 16 to 200 letters, digits, _ and -")
    os.umask(umask := os.umask(0o077))
    submitter = Submitter(
        folder=drafts.working_folder(),
        environment={name: value for name, value in os.environ.items() if name},
        umask=umask,
        fit=fit,
        mounts=dict(mount),
        secret_sources=dict(secret),
    )

    def announce(url: str) -> None:
        click.echo(f'{{"url": "{url}"}}' if as_json else url)
        output.note("Serving the Google Batch API. Ctrl+C ends that, and leaves the jobs running.")

    with suppress(KeyboardInterrupt):
        client.serve_google_api(port, key, submitter, announce)
    return 0
