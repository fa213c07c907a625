"""This module holds the search through the output of all the tasks of a job, or of all jobs."""

import asyncio
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Label
from textual.worker import Worker

from batch_backend.model.errors import BatchError
from batch_backend.model.results import GrepPage, GrepQuery
from batch_backend.model.text import one_line
from batch_backend.model.views import JobRow
from batch_tui.background import off_thread
from batch_tui.screens.full_view import FullView
from batch_tui.screens.panes import LogPlace
from batch_tui.session import Session
from batch_tui.widgets.fields import text_field
from batch_tui.widgets.match_list import FoundLine, MatchList, Search

_MAX_MATCHES = 10_000
_MATCHES_PER_REPLY = 500
_MAX_PATTERN_LENGTH = 10_000


def _with_spans(page: GrepPage, pattern: str) -> list[FoundLine]:
    """Return the lines of a reply, each with the part to highlight."""
    expression = None
    with suppress(re.error), warnings.catch_warnings(action="ignore"):  # a warning would draw on the screen
        expression = re.compile(pattern, re.IGNORECASE)
    lines = []
    for match in page.matches:
        span = expression.search(match.text) if expression else None
        lines.append(FoundLine(match, *(span.span() if span else (0, 0))))
    return lines


class SearchView(FullView):
    """The `SearchView` takes a pattern, and lists the matching lines as they are found.

    `selected_job` is the job to search when the search is not of all jobs.
    """

    def __init__(self, session: Session, search: Search, selected_job: JobRow | None) -> None:
        super().__init__(session, {})
        self._search = search
        self._selected_job = selected_job
        self._field = text_field(search.pattern, placeholder="a regular expression")
        self._field.max_length = _MAX_PATTERN_LENGTH
        self._matches = MatchList(search)
        self._worker: Worker[None] | None = None
        self._has_outcome = asyncio.Event()
        """It is clear while a search is on its way to its first match."""
        self._has_outcome.set()

    def compose(self) -> ComposeResult:
        prompt = Horizontal(Label("search"), self._field, id="pattern")
        yield from (self.header, self.alert, prompt, self._matches, self.key_bar)

    def on_mount(self) -> None:
        self._search.running = False
        if not self._search.found:
            self.do_find()
        self.after_command()

    def handlers(self) -> Sequence[object]:
        return [self, self._matches]

    def after_command(self) -> None:
        scope = {"search_all": "all jobs"} if self._search.job else {"search": "this job"}
        attempts = "last attempts" if self._search.all_attempts else "every attempt"
        hints = {"open": "go to the line", "find": "pattern", **scope, "previous_attempt": attempts}
        self.key_bar.labels = {"open": "search"} if self.focused else hints
        self.key_bar.last_labels = {"back": "back"} if self.focused else {"help": "help", "back": "back"}
        self.key_bar.repaint()
        self._matches.active = not self.focused
        self._matches.repaint()

    def on_descendant_focus(self) -> None:
        self.after_command()

    # Searching

    def _start(self) -> None:
        """Forget what was found, and search for the pattern in the field."""
        if self._worker:
            self._worker.cancel()
        search = self._search
        search.pattern = self._field.value
        search.found = []
        search.tasks = set()
        search.warnings = []
        search.error = ""
        search.cursor = 0
        search.complete = False
        search.running = bool(search.pattern)
        if search.pattern:
            self._has_outcome.clear()
            self._worker = self.run_worker(self._collect)
        else:
            self._has_outcome.set()
            self.do_find()

    async def _collect(self) -> None:
        search = self._search
        try:
            pages = self.session.client.grep(self._query())
            while not search.complete and len(search.found) < _MAX_MATCHES:
                page, lines = await off_thread(partial(self._next_page, pages, search.pattern))
                search.found += lines
                search.tasks |= {(match.job, match.task) for match in page.matches}
                search.warnings = list(dict.fromkeys([*search.warnings, *page.warnings]))
                search.complete = page.cursor is None
                if lines:
                    self._has_outcome.set()
                self._matches.repaint()
        except BatchError as error:
            search.error = one_line(str(error))
        search.running = False
        self._has_outcome.set()
        if self._matches.is_attached:
            if not search.found:
                self.do_find()
            self.after_command()

    def _query(self) -> GrepQuery:
        search = self._search
        return GrepQuery(
            pattern=search.pattern,
            job=search.job.id if search.job else None,
            ignore_case=True,
            all_attempts=search.all_attempts,
            limit=_MATCHES_PER_REPLY,
        )

    @staticmethod
    def _next_page(pages: Iterator[GrepPage], pattern: str) -> tuple[GrepPage, list[FoundLine]]:
        page = next(pages)
        return page, _with_spans(page, pattern)

    # Commands

    async def intercept_key(self, event: events.Key) -> bool:
        if not self.focused or event.key not in ("enter", "down", "tab"):
            return await super().intercept_key(event)
        await self.wait_for_queued_keys(self._field)
        self.set_focus(None)
        if event.key == "enter":
            self._start()
        await self.perform(self._has_outcome.wait)
        return True

    def do_find(self) -> None:
        self._field.cursor_position = len(self._field.value)
        self.set_focus(self._field)

    def do_next_pane(self) -> None:
        self.do_find()

    def do_search(self) -> None:
        if not self._selected_job:
            raise BatchError("No job is selected.")
        self._search.job = self._selected_job
        self._start()

    def do_search_all(self) -> None:
        self._search.job = None
        self._start()

    def do_previous_attempt(self) -> None:
        """Search the earlier attempts of each task too, or stop doing so."""
        self._search.all_attempts = not self._search.all_attempts
        self._start()

    async def do_open(self) -> None:
        await self._has_outcome.wait()
        if found := self._matches.selected:
            match = found.match
            self.dismiss(LogPlace(match.job, match.task, match, match.text[found.start : found.stop]))

    async def do_logs(self) -> None:
        await self.do_open()

    def do_copy(self) -> None:
        if not self._matches.selected:
            raise BatchError("There is nothing to copy.")
        self.app.copy_to_clipboard(self._matches.selected.match.text)
        self.toast("Copied the line")
