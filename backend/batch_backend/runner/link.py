"""This module holds the runner's end of its connection to the daemon, which never blocks."""

import json
import socket
from collections.abc import Callable
from functools import partial

from batch_backend.runner.loop import Loop, call_safely
from batch_backend.runner.protocol import Hello, LineBuffer, News, Order, encode


class Link:
    """A link serves one daemon at a time. A new one replaces the old, whose unread orders are dropped."""

    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        hello: Callable[[], Hello],
        on_order: Callable[[Order], None],
    ) -> None:
        self._loop = loop
        self._listener = listener
        self._hello = hello
        self._on_order = on_order
        self._peer: socket.socket | None = None
        self._lines = LineBuffer()
        self._outgoing = bytearray()
        self._congested = False
        """Whether the socket would not take everything, so that the loop watches it for room."""
        self.wants_news = False
        self.on_disconnect: Callable[[], None] = lambda: None
        loop.watch(listener.fileno(), self.accept)

    @property
    def connected(self) -> bool:
        return self._peer is not None

    def listen_on(self, listener: socket.socket) -> None:
        self._loop.unwatch(self._listener.fileno())
        self._listener.close()
        self._listener = listener
        self._loop.watch(listener.fileno(), self.accept)

    def accept(self) -> None:
        self._disconnect()
        self._peer, _ = self._listener.accept()
        self._peer.setblocking(False)
        self._loop.watch(self._peer.fileno(), self._on_ready)
        self.queue(encode(self._hello()))
        self.flush()

    def queue(self, line: bytes) -> None:
        if self._peer:
            self._outgoing += line

    def offer(self, news: News) -> None:
        """Send the news if the daemon has asked for it. One that has fallen behind gets no readings."""
        if self.wants_news and not (self._congested and news["type"] == "readings"):
            self.queue(encode(news))
            self.flush()

    def flush(self) -> None:
        if not self._peer or not self._outgoing:
            return
        try:
            sent = self._peer.send(self._outgoing)
            del self._outgoing[:sent]
        except BlockingIOError:
            pass
        except OSError:
            self._disconnect()
            return
        if self._congested != bool(self._outgoing):
            self._congested = not self._congested
            self._loop.unwatch(self._peer.fileno())
            self._loop.watch(self._peer.fileno(), self._on_ready, writable=self._congested)

    def _on_ready(self) -> None:
        if self._congested:
            self.flush()
        try:
            data = self._peer.recv(2**18) if self._peer else b""
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._disconnect()
        for line in self._lines.feed(data):
            call_safely(partial(self._on_order, json.loads(line)))

    def _disconnect(self) -> None:
        if self._peer:
            self._loop.unwatch(self._peer.fileno())
            self._peer.close()
            self.on_disconnect()
        self._peer = None
        self.wants_news = False
        self._lines = LineBuffer()
        self._outgoing = bytearray()
        self._congested = False
