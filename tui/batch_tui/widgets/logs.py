"""This module holds the log area: which task, attempt and streams its two panes show, and searching them."""

import threading
from contextlib import suppress
from functools import partial
from typing import Any

import click
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.worker import Worker

from batch_backend.model.errors import BatchError
from batch_backend.model.logs import OUTPUT, ReadQuery, SearchQuery, WindowQuery
from batch_backend.model.queries import TaskQuery
from batch_backend.model.results import GrepMatch
from batch_backend.model.states import Level, Outcome, State, Stream
from batch_backend.model.text import one_line
from batch_tui import formatting
from batch_tui.background import Loader, off_thread
from batch_tui.session import Session
from batch_tui.widgets.inputs import Shortener
from batch_tui.widgets.lines import MUTED, Line, Piece
from batch_tui.widgets.log_pane import LogPane, LogSource

_VIEWS = {
    "split": [[Stream.STDOUT], [Stream.STDERR]],
    "merged": [list(OUTPUT)],
    **{stream.value: [[stream]] for stream in Stream},
}
"""A view lists the streams of each pane that it shows."""

STATE_OF_OUTCOME = {
    Outcome.RUNNING: State.RUNNING,
    Outcome.SUCCEEDED: State.SUCCEEDED,
    Outcome.FAILED: State.FAILED,
    Outcome.CANCELLED: State.CANCELLED,
    Outcome.HELD: State.HELD,
    Outcome.LOST: State.UNKNOWN,
}
"""An attempt is drawn with the symbol of this state."""

_WATCH_DELAY = 0.15
"""A log is watched only once the cursor has rested on its task, so that scrolling past opens no streams."""


class Logs(Horizontal):
    """`Logs` is the lower half of the main screen. It runs the commands that apply to both log panes."""

    def __init__(self, session: Session) -> None:
        super().__init__(id="logs")
        self.session = session
        self.panes = LogPane(session, 3), LogPane(session, 4)
        self._source: LogSource | None = None
        self._view = "split"
        self._level = Level.DEBUG
        self._narrow = False
        self._loaded_attempt: tuple[LogSource, int] | None = None
        self._watched_attempt: tuple[LogSource, int] | None = None
        self._stop_watching = threading.Event()
        self._error_search: Worker[None] | None = None
        self._params_loader = Loader(self, self._load_params)

    def compose(self) -> ComposeResult:
        yield from self.panes

    def on_unmount(self) -> None:
        self._stop_watching.set()

    # What is shown

    @property
    def view(self) -> str:
        """Return the name of the view in use. A narrow screen has no room for the split one."""
        return "merged" if self._narrow and self._view == "split" else self._view

    @property
    def shown(self) -> tuple[LogPane, ...]:
        """Return the panes that the view uses."""
        return self.panes[: len(_VIEWS[self.view])]

    @property
    def streams(self) -> list[Stream]:
        return [stream for streams in _VIEWS[self.view] for stream in streams]

    @property
    def on_an_earlier_attempt(self) -> bool:
        return bool(self._source and self._source.attempt is not None)

    def show(
        self, job: str | None, task: int | None, params: dict[str, str] | None, known: dict[str, Shortener]
    ) -> None:
        """Show a task's latest attempt. If the task is shown already, keep the attempt that was chosen.

        If its `params` are None, they are looked up. `known` are those of the tasks around it.
        """
        source = None if job is None or task is None else LogSource(job, task)
        current = self._source._replace(attempt=None) if self._source else None
        for pane in self.panes:
            pane.known_params = known
        if source != current:
            self._set_params(params or {})
            self._set_source(source)
            if source and params is None:
                self._params_loader.now()

    def _set_params(self, params: dict[str, str]) -> None:
        for pane in self.panes:
            pane.params = params
            pane.repaint()

    async def _load_params(self) -> None:
        if source := self._source:
            query = TaskQuery(text=str(source.task), limit=1)
            rows = (await off_thread(self.session.client.task_page, source.job, query)).rows
            if rows and self._shows(source.job, source.task):
                self._set_params(rows[0].params)

    def _shows(self, job: str, task: int) -> bool:
        return self._source is not None and (self._source.job, self._source.task) == (job, task)

    async def go_to_line(self, line: GrepMatch, matched: str) -> None:
        """Highlight a line of the task that is shown, whatever its attempt, stream and level."""
        latest = await off_thread(self.session.client.log_window, line.job, line.task, WindowQuery())
        if not self._shows(line.job, line.task):
            return
        if line.stream not in self.streams:
            self._view = "split"
        if line.level.rank < self._level.rank:
            self._level = Level.DEBUG
        source = LogSource(line.job, line.task, None if line.attempt == latest.attempt else line.attempt)
        self._set_source(source)
        self._loaded_attempt = source, line.attempt  # or the panes would open at the last error
        self.set_search_text(matched)
        self._point_at(line.position)

    def set_narrow(self, narrow: bool) -> None:
        self._narrow = narrow
        self._update_panes()

    def reload(self) -> None:
        for pane in self.shown:
            pane.loader.soon()

    def _selected_source(self) -> LogSource:
        if not self._source:
            raise BatchError("No task is selected.")
        return self._source

    def _set_source(self, source: LogSource | None) -> None:
        self._source = source
        self._point_at(None)
        self._watch_attempt(None)
        self._update_panes()

    def _update_panes(self) -> None:
        streams_by_pane = dict(zip(self.shown, _VIEWS[self.view], strict=True))
        for pane in self.panes:
            pane.shows_ending = pane is self.shown[-1] and self.view != Stream.SYSTEM
            if pane in streams_by_pane:
                pane.show(self._source, streams_by_pane[pane], self._level)
            else:
                pane.show(None, pane.streams, self._level)
        self._update_status()

    def _update_status(self) -> None:
        """Name the task in the first pane's frame, with the attempt that is shown and its neighbours."""
        pane = self.panes[0]
        line: Line = [Piece(f"{self._source.job}.{self._source.task}")] if self._source else []
        if pane.window and pane.attempt:
            line.append(Piece(" · attempt", MUTED))
            for attempt in pane.window.attempts:
                if abs(attempt.index - pane.attempt.index) > 2:
                    continue
                glyph, style = formatting.STATES[STATE_OF_OUTCOME[attempt.outcome]]
                text = f"{attempt.index}{glyph}"
                if attempt is pane.attempt:
                    text = f"[{text}]"
                    style = f"bold {style}"
                line += [Piece(" "), Piece(text, style, f"attempt {attempt.index}")]
        pane.status = line
        pane.repaint()

    def on_log_pane_loaded(self) -> None:
        self._update_status()
        pane = self.panes[0]
        if not self._source or not pane.attempt:
            return
        loaded = self._source, pane.attempt.index
        self._watch_attempt(loaded if pane.live else None)
        if loaded != self._loaded_attempt:
            self._loaded_attempt = loaded
            self._point_at(None)
            if pane.attempt.outcome == Outcome.FAILED and self.view != Stream.SYSTEM:
                self._error_search = self.run_worker(partial(self._open_at_last_error, self._source))

    # Following

    def _watch_attempt(self, attempt: tuple[LogSource, int] | None) -> None:
        """Reload the panes whenever this attempt's log grows, and stop watching any other."""
        if attempt == self._watched_attempt:
            return
        self._watched_attempt = attempt
        self._stop_watching.set()
        if attempt:
            self._stop_watching = threading.Event()
            arguments = [*attempt, self._stop_watching]
            threading.Thread(target=self._reload_on_growth, args=arguments, daemon=True).start()

    def _reload_on_growth(self, source: LogSource, attempt: int, stop: threading.Event) -> None:
        while not stop.wait(_WATCH_DELAY):
            with suppress(BatchError):
                for _ in self.session.client.log_growth(source.job, source.task, attempt):
                    if stop.is_set():
                        return
                    self.call_later(self.reload)
            stop.wait(1)

    # Finding

    def _point_at(self, position: int | None) -> None:
        """Highlight the line at a position and scroll to it. None only clears the highlight.

        In the split view both panes go there, so that the other one shows what was printed meanwhile.
        """
        if self._error_search:
            self._error_search.cancel()
        for pane in self.panes:
            pane.found_position = position
            if position is not None:
                pane.reveal(position)

    async def _search(
        self, source: LogSource, text: str | None, *, backward: bool, start: int | None = None
    ) -> int | None:
        """Return the position of the next line with the text, or for no text of the next error."""
        query = SearchQuery(
            attempt=source.attempt,
            streams=self.streams,
            level=self._level,
            text=text,
            backward=backward,
            position=start,
        )
        while True:
            found = await off_thread(self.session.client.log_search, source.job, source.task, query)
            if found.resume is None or source != self._source:
                return found.position
            query.position = found.resume

    async def _open_at_last_error(self, source: LogSource) -> None:
        with suppress(BatchError):
            position = await self._search(source, None, backward=True)
            if source == self._source and all(pane.following for pane in self.shown):
                self._error_search = None  # or this worker would cancel itself
                self._point_at(position)

    def _search_start(self, *, backward: bool) -> int | None:
        """Return where a search starts: at the last line found if that is in view, or else at the view.

        A search leaves out the position that it starts at. None is the beginning or the end of the log.
        """
        if any(pane.shows_found_line for pane in self.shown):
            return self.panes[0].found_position
        pane = next((pane for pane in self.shown if pane.active), self.shown[-1])
        lines = pane.in_view
        if pane.following or not lines:
            return None
        if backward:
            return lines[-1].position + 1
        return lines[0].position - 1 if lines[0].position else None

    async def _go_to_next(self, text: str | None, *, backward: bool = False) -> None:
        """Go to the next match, or for no text the next error. The search wraps round the end of the log."""
        if self.view == Stream.SYSTEM:
            self._view = "split"
            self._update_panes()
        source = self._selected_source()
        start = self._search_start(backward=backward)
        position = await self._search(source, text, backward=backward, start=start)
        if position is None and start is not None:
            position = await self._search(source, text, backward=backward)
        if source != self._source:
            return
        if position is None:
            raise BatchError(f"'{text}' is not in this log." if text else "There is no error in this log.")
        self._point_at(position)

    @property
    def search_text(self) -> str:
        return self.panes[0].row_format.search

    def set_search_text(self, text: str) -> None:
        self._reformat(search=one_line(text))

    def step_back(self) -> bool:
        """End the search. Return False if there was none."""
        was_searching = bool(self.search_text)
        self._point_at(None)
        self.set_search_text("")
        return was_searching

    def _reformat(self, **changes: Any) -> None:
        for pane in self.panes:
            pane.row_format = pane.row_format._replace(**changes)
            pane.repaint()

    # Commands

    async def do_next_match(self, backward: bool = False) -> None:
        if not self.search_text:
            key = self.session.keymap.key("find")
            raise BatchError(f"There is no search yet. Press {key} in a log pane to start one.")
        await self._go_to_next(self.search_text, backward=backward)

    async def do_previous_match(self) -> None:
        await self.do_next_match(backward=True)

    async def do_next_error(self) -> None:
        await self._go_to_next(None)

    async def do_previous_error(self) -> None:
        await self._go_to_next(None, backward=True)

    def do_follow(self) -> None:
        following = all(pane.following for pane in self.shown)
        for pane in self.shown:
            if following:
                pane.stop_following()
            else:
                pane.do_last()

    def do_wrap(self) -> None:
        self._reformat(wrap=not self.panes[0].row_format.wrap)

    def do_times(self) -> None:
        self._reformat(times=not self.panes[0].row_format.times)

    def do_streams(self) -> None:
        views = [view for view in _VIEWS if not (self._narrow and view == "split")]
        self._view = views[(views.index(self.view) + 1) % len(views)]
        self._update_panes()

    def do_level(self) -> None:
        self._level = list(Level)[(self._level.rank + 1) % len(Level)]
        self._update_panes()

    def do_attempt(self, number: str) -> None:
        """Show one attempt. The latest one is not pinned, so that a retry is followed."""
        window = self.panes[0].window
        if window and self._source:
            is_latest = int(number) == window.attempts[-1].index
            self._set_source(self._source._replace(attempt=None if is_latest else int(number)))

    async def _step_attempt(self, step: int) -> None:
        pane = self.panes[0]
        if not pane.window:
            await pane.loader.done()
        known = [attempt.index for attempt in pane.window.attempts] if pane.window else []
        if not pane.attempt or pane.attempt.index + step not in known:
            raise BatchError(f"There is no {'later' if step > 0 else 'earlier'} attempt.")
        self.do_attempt(str(pane.attempt.index + step))

    async def do_previous_attempt(self) -> None:
        await self._step_attempt(-1)

    async def do_next_attempt(self) -> None:
        await self._step_attempt(1)

    def do_pager(self) -> None:
        source = self._selected_source()
        query = ReadQuery(attempt=source.attempt, streams=self.streams, level=self._level, plain=True)
        chunks = self.session.client.read_log(source.job, source.task, query)
        with self.app.suspend():
            click.echo_via_pager(chunk.text for chunk in chunks)
