"""The log panes together: which task, attempt and streams they show, and finding things in them."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import click
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.timer import Timer
from textual.worker import Worker

from batch_backend.model.errors import BatchError
from batch_backend.model.logs import OUTPUT, ReadQuery, SearchQuery
from batch_backend.model.states import Level, Outcome, State, Stream
from batch_backend.model.text import one_line
from batch_tui import formatting
from batch_tui.background import off_thread
from batch_tui.session import Session
from batch_tui.widgets.lines import MUTED, Line, Piece
from batch_tui.widgets.log_pane import LogPane, Source

_VIEWS = {
    "split": [[Stream.STDOUT], [Stream.STDERR]],
    "merged": [list(OUTPUT)],
    **{stream.value: [[stream]] for stream in Stream},
}
_OUTCOMES = {
    Outcome.RUNNING: State.RUNNING,
    Outcome.SUCCEEDED: State.SUCCEEDED,
    Outcome.FAILED: State.FAILED,
    Outcome.CANCELLED: State.CANCELLED,
    Outcome.HELD: State.HELD,
    Outcome.LOST: State.UNKNOWN,
}
_SETTLE = 0.15
"""A task is listened to once the cursor has rested on it, so that scrolling past opens no streams."""


class Logs(Horizontal):
    def __init__(self, session: Session) -> None:
        super().__init__(id="logs")
        self.session = session
        self.panes = LogPane(session, 3), LogPane(session, 4)
        self._source: Source | None = None
        self._view, self._level, self._narrow = "split", Level.DEBUG, False
        self._seen: tuple[Source, int | None] | None = None
        self._listening: tuple[Source, int] | None = None
        self._stop_listening = threading.Event()
        self._settling: Timer | None = None
        self._seeking: Worker[None] | None = None

    def compose(self) -> ComposeResult:
        yield from self.panes

    def on_unmount(self) -> None:
        self._stop_listening.set()

    # What is shown

    @property
    def view(self) -> str:
        return "merged" if self._narrow and self._view == "split" else self._view

    @property
    def shown(self) -> tuple[LogPane, ...]:
        return self.panes[: len(_VIEWS[self.view])]

    @property
    def streams(self) -> list[Stream]:
        return [stream for streams in _VIEWS[self.view] for stream in streams]

    @property
    def on_an_earlier_attempt(self) -> bool:
        return bool(self._source and self._source.attempt is not None)

    def show(self, job: str | None, task: int | None) -> None:
        source = None if job is None or task is None else Source(job, task)
        if (source and source[:2]) != (self._source and self._source[:2]):
            self._turn_to(source)

    def set_narrow(self, narrow: bool) -> None:
        self._narrow = narrow
        self._apply()

    def reload(self) -> None:
        for pane in self.shown:
            pane.loader.soon()

    def _turn_to(self, source: Source | None) -> None:
        self._source = source
        self._point_at(None)
        self._listen_to(None)
        self._apply()

    def _apply(self) -> None:
        shown = dict(zip(self.shown, _VIEWS[self.view], strict=True))
        for pane in self.panes:
            pane.closes = pane is self.shown[-1] and self.view != Stream.SYSTEM
            pane.show(self._source if pane in shown else None, shown.get(pane, pane.streams), self._level)
        self._caption()

    def _caption(self) -> None:
        pane, source = self.panes[0], self._source
        line: Line = [Piece(f"{source.job}.{source.task}")] if source else []
        if pane.window and pane.attempt:
            line.append(Piece(" · attempt", MUTED))
            for attempt in pane.window.attempts:
                if abs(attempt.index - pane.attempt.index) <= 2:
                    glyph, colour = formatting.STATES[_OUTCOMES[attempt.outcome]]
                    text, here = f"{attempt.index}{glyph}", attempt is pane.attempt
                    style = f"bold {colour}" if here else colour
                    line += [
                        Piece(" "),
                        Piece(f"[{text}]" if here else text, style, f"attempt {attempt.index}"),
                    ]
        pane.status = line
        pane.repaint()

    def on_log_pane_loaded(self) -> None:
        pane, source = self.panes[0], self._source
        self._caption()
        if not source or not (attempt := pane.attempt):
            return
        self._listen_to((source, attempt.index) if pane.live else None)
        if self._seen != (source, attempt.index):
            self._seen = source, attempt.index
            self._point_at(None)
            if attempt.outcome == Outcome.FAILED and self.view != Stream.SYSTEM:
                self._seeking = self.run_worker(partial(self._open_at_last_error, source))

    # Following

    def _listen_to(self, attempt: tuple[Source, int] | None) -> None:
        if attempt == self._listening:
            return
        self._listening = attempt
        self._stop_listening.set()
        if attempt:
            self._stop_listening = threading.Event()
            threading.Thread(target=self._listen, args=[*attempt, self._stop_listening], daemon=True).start()

    def _listen(self, source: Source, attempt: int, stop: threading.Event) -> None:
        while not stop.wait(_SETTLE):
            with suppress(BatchError):
                for _ in self.session.client.log_growth(source.job, source.task, attempt):
                    if stop.is_set():
                        return
                    self.call_later(self.reload)
            stop.wait(1)

    # Finding

    def _point_at(self, position: int | None) -> None:
        """In a split view both panes go there, so the other shows what was printed meanwhile."""
        if self._seeking:
            self._seeking.cancel()
        for pane in self.panes:
            pane.hit = position
            if position is not None:
                pane.reveal(position)

    async def _search(self, source: Source, query: SearchQuery) -> int | None:
        while True:
            found = await off_thread(self.session.client.log_search, source.job, source.task, query)
            if found.resume is None or source != self._source:
                return found.position
            query.position = found.resume

    def _query(self, text: str | None, backward: bool) -> SearchQuery:
        attempt = self._source.attempt if self._source else None
        return SearchQuery(
            attempt=attempt, streams=self.streams, level=self._level, text=text, backward=backward
        )

    async def _open_at_last_error(self, source: Source) -> None:
        with suppress(BatchError):
            position = await self._search(source, self._query(None, backward=True))
            if source == self._source and all(pane.following for pane in self.shown):
                self._seeking = None
                self._point_at(position)

    async def _go_to_next(self, text: str | None, *, backward: bool = False) -> None:
        """From the last find if that is in view, else from what is; and round the end."""
        if self.view == Stream.SYSTEM:
            self._view = "split"
            self._apply()
        if not (source := self._source):
            raise BatchError("No task is selected.")
        query, hit = self._query(text, backward), self.panes[0].hit
        reading = next((pane for pane in self.shown if pane.active), self.shown[-1])
        if any(line.position == hit for pane in self.shown for line in pane.in_view):
            query.position = hit
        elif not reading.following and (lines := reading.in_view):
            query.position = (
                lines[-1].position + 1 if backward else (lines[0].position or None) and lines[0].position - 1
            )
        position = await self._search(source, query)
        if position is None and query.position is not None:
            position = await self._search(source, self._query(text, backward))
        if source == self._source:
            if position is None:
                raise BatchError(
                    f"'{text}' is not in this log." if text else "There is no error in this log."
                )
            self._point_at(position)

    @property
    def needle(self) -> str:
        return self.panes[0].look.needle

    def highlight(self, text: str) -> None:
        self._restyle(needle=one_line(text))

    def step_back(self) -> bool:
        searching = bool(self.needle)
        self._point_at(None)
        self.highlight("")
        return searching

    def _restyle(self, **changes: object) -> None:
        for pane in self.panes:
            pane.look = pane.look._replace(**changes)  # type: ignore[arg-type]
            pane.repaint()

    # Commands

    async def do_next_match(self, backward: bool = False) -> None:
        if not self.needle:
            raise BatchError(f"Search a log first: {self.session.keymap.key('find')} in a log pane.")
        await self._go_to_next(self.needle, backward=backward)

    async def do_previous_match(self) -> None:
        await self.do_next_match(backward=True)

    async def do_next_error(self) -> None:
        await self._go_to_next(None)

    async def do_previous_error(self) -> None:
        await self._go_to_next(None, backward=True)

    def do_follow(self) -> None:
        following = all(pane.following for pane in self.shown)
        for pane in self.shown:
            (pane.stay if following else pane.do_last)()

    def do_wrap(self) -> None:
        self._restyle(wrap=not self.panes[0].look.wrap)

    def do_times(self) -> None:
        self._restyle(times=not self.panes[0].look.times)

    def do_streams(self) -> None:
        views = [view for view in _VIEWS if not (self._narrow and view == "split")]
        self._view = views[(views.index(self.view) + 1) % len(views)]
        self._apply()

    def do_level(self) -> None:
        self._level = list(Level)[(self._level.rank + 1) % len(Level)]
        self._apply()

    def do_attempt(self, number: str) -> None:
        """The latest is not pinned, so that a retry is followed."""
        window, source = self.panes[0].window, self._source
        if window and source:
            latest = int(number) == window.attempts[-1].index and len(window.attempts) > 0
            self._turn_to(source._replace(attempt=None if latest else int(number)))

    async def _step(self, by: int) -> None:
        pane = self.panes[0]
        if not pane.window:
            await pane.loader.done()
        known = [it.index for it in pane.window.attempts] if pane.window else []
        if not pane.attempt or pane.attempt.index + by not in known:
            raise BatchError(f"There is no {'later' if by > 0 else 'earlier'} attempt.")
        self.do_attempt(str(pane.attempt.index + by))

    async def do_previous_attempt(self) -> None:
        await self._step(-1)

    async def do_next_attempt(self) -> None:
        await self._step(1)

    def do_pager(self) -> None:
        if not (source := self._source):
            raise BatchError("No task is selected.")
        query = ReadQuery(attempt=source.attempt, streams=self.streams, level=self._level, plain=True)

        def text() -> Iterator[str]:
            return (chunk.text for chunk in self.session.client.read_log(source.job, source.task, query))

        with self.app.suspend():
            click.echo_via_pager(text())
