"""This module asks for the newest jobs while Textual is being imported, for the dashboard's first frame."""

from __future__ import annotations

import threading
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from batch_backend.model.errors import BatchError
from batch_backend.plain_client import PlainClient

if TYPE_CHECKING:
    from batch_backend.model.views import JobRow

_MAX_JOBS = 40


class FirstJobs:
    """`FirstJobs` asks a running daemon once, in a thread that nobody waits for."""

    def __init__(self, home: Path | None, engine: str) -> None:
        self.rows: list[JobRow] = []
        """This is empty until the reply has come, and stays so if none does."""
        self._client = PlainClient(home, engine, autostart=False)
        threading.Thread(target=self._ask, daemon=True).start()

    def _ask(self) -> None:
        # The main screen meets any error again, and reports it.
        with suppress(BatchError), self._client as client:
            self.rows = list(islice(client.plain_jobs(limit=_MAX_JOBS), _MAX_JOBS))
