"""This module speaks HTTP over the daemon's Unix socket.

It uses `http.client`, which loads in a fraction of the time that httpx takes, and which lets a caller look
into the daemon's health while a reply is slow to come.
"""

import http.client
import select
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

SLOW_REPLY = 2.0
"""A caller is told each time that a reply has taken this many seconds more."""


class NotListening(Exception):
    """Nothing listens on the socket, so the request was not sent."""


class BrokenOff(Exception):
    """The daemon closed the connection before its reply was complete."""


class Reply(NamedTuple):
    """A `Reply` is a whole HTTP response."""

    status: int
    body: bytes


def target(path: str, params: Mapping[str, Any] | None) -> str:
    """Return a path with its query string. A list gives its key once for each value."""
    return f"{path}?{urlencode(params, doseq=True)}" if params else path


def _is_readable(connection: http.client.HTTPConnection, seconds: float) -> bool:
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


class Transport:
    """A `Transport` sends requests, and keeps its connections for the next. Any thread may use it.

    Its methods raise `NotListening`, `BrokenOff` or `TimeoutError`.
    """

    def __init__(self, address: Callable[[], str], headers: Mapping[str, str]) -> None:
        self._address = address
        self._headers = headers
        self._idle: list[http.client.HTTPConnection] = []

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> http.client.HTTPConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        while connection := self._take_idle():
            if not _is_readable(connection, 0):  # an idle one is readable only once the daemon has closed it
                connection.sock.settimeout(timeout)
                return connection
            connection.close()
        connection = http.client.HTTPConnection("daemon")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        try:
            connection.sock.connect(self._address())
        except OSError:
            connection.close()
            raise NotListening from None
        return connection

    def request(
        self,
        method: str,
        url: str,
        body: bytes | None,
        timeout: float,
        on_slow: Callable[[], None] | None = None,
    ) -> Reply:
        """Send a request, and return its reply.

        With `on_slow`, the wait for the reply has no time limit: that is called every `SLOW_REPLY` seconds,
        and raises to end the wait.
        """
        connection = self._connect(timeout)
        try:
            connection.request(method, url, body, self._headers)
            while on_slow and not _is_readable(connection, SLOW_REPLY):
                on_slow()
            response = connection.getresponse()
            reply = Reply(response.status, response.read())
        except BaseException as error:
            connection.close()
            if isinstance(error, ConnectionError | http.client.HTTPException):
                raise BrokenOff from None
            raise
        if not response.will_close:
            self._idle.append(connection)
        return reply

    def lines(self, url: str, timeout: float) -> Iterator[Reply]:
        """Yield each line of a streamed reply as a reply of its own. An error comes whole."""
        connection = self._connect(timeout)
        try:
            connection.request("GET", url, headers=self._headers)
            response = connection.getresponse()
            if response.status != http.client.OK:
                yield Reply(response.status, response.read())
                return
            unfinished = b""
            while data := response.read1():  # unlike `readline`, this tells a broken stream from an ended one
                *lines, unfinished = (unfinished + data).split(b"\n")
                yield from (Reply(response.status, line) for line in lines)
        except (ConnectionError, http.client.HTTPException):
            raise BrokenOff from None
        finally:
            connection.close()
