"""This module gets access tokens from google-auth."""

import asyncio
import importlib
import os
from typing import Any

from batch_backend.model.errors import BadInput, Unreachable

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Credentials:
    """`Credentials` keep a valid access token. Their `source` is `default`, or the path of a file."""

    def __init__(self, source: str, timeout: float) -> None:
        try:
            self._auth = importlib.import_module("google.auth")
            self._transport = importlib.import_module("google.auth.transport.requests")
        except ImportError:
            raise BadInput("Google's credentials need google-auth: pip install 'batch-tui[google]'") from None
        self._source = source
        self._timeout = timeout
        self._loaded: Any = None
        self._lock = asyncio.Lock()

    async def headers(self) -> dict[str, str]:
        """Return the headers that authorise a request. Raise `Unreachable` if there is no token."""
        async with self._lock:
            if not (self._loaded and self._loaded.valid):
                await asyncio.to_thread(self._refresh)
            headers: dict[str, str] = {}
            self._loaded.apply(headers)
            return headers

    def expire(self) -> None:
        """Drop the token. The credentials are read again too, in case the person has logged in anew."""
        self._loaded = None

    def _refresh(self) -> None:
        send = self._transport.Request()
        try:
            if self._source == "default":
                loaded, _ = self._auth.default(_SCOPES)
            else:
                loaded, _ = self._auth.load_credentials_from_file(os.path.expanduser(self._source), _SCOPES)
            loaded.refresh(lambda *args, **options: send(*args, **options | {"timeout": self._timeout}))
        except (self._auth.exceptions.GoogleAuthError, OSError, ValueError) as error:
            message = f"no usable Google credentials ({error.args[0] if error.args else error})"
            if self._source == "default":
                message += "; `gcloud auth application-default login` makes some"
            raise Unreachable(message) from None
        self._loaded = loaded
