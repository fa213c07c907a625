"""This module works out what is new to the user: what ended while they were away, and unseen failures."""

from datetime import UTC, datetime

from textual.timer import Timer

from batch_backend.model.queries import JobQuery
from batch_backend.model.states import State
from batch_backend.model.views import JobRow, Page
from batch_tui import summaries
from batch_tui.background import Loader, off_thread
from batch_tui.screens.base import CommandScreen
from batch_tui.screens.panes import Panes
from batch_tui.visits import Visit, VisitFile
from batch_tui.widgets.bars import Header, Welcome

_LOOK_SECONDS = 1.0
"""A failed job counts as looked at when it is still selected this long after a key."""
_WELCOME_SECONDS = 60
_ENDINGS = (State.FAILED, State.SUCCEEDED, State.CANCELLED, State.SKIPPED)
_FAILURES_NAMED = 2
_MAX_FAILURES_CHECKED = 500


class Attention:
    """`Attention` is a handler of the main screen. It keeps `Session.unseen_failures` and the `Welcome`."""

    def __init__(self, screen: CommandScreen[None], panes: Panes, welcome: Welcome) -> None:
        self._screen = screen
        self._session = screen.session
        self._panes = panes
        self._welcome = welcome
        self._file = VisitFile(self._session.client.home, self._session.client.engine)
        self._visit: Visit | None = None
        self._looked_at: dict[str, datetime] = {}
        self._dismissed_at: datetime | None = None
        self._look: Timer | None = None
        self.loader = Loader(screen, self._load, min_pause=0.5)

    def note_key(self) -> None:
        """Take the selected job as looked at, if it stays selected. Without a key, nobody may be there."""
        if self._look:
            self._look.stop()
        self._look = self._screen.set_timer(_LOOK_SECONDS, self._note_look)

    def _note_look(self) -> None:
        job = self._panes.jobs.selected
        if not (job and job.state == State.FAILED and job.end_time and self._visit):
            return
        if not self._visit.has_seen(job.id, job.end_time):
            self._looked_at[job.id] = job.end_time
            self.loader.now()

    def do_dismiss_failures(self) -> None:
        self._dismissed_at = datetime.now(UTC)
        self.loader.now()

    async def _ended(self, state: State, after: datetime | None, limit: int) -> Page[JobRow]:
        query = JobQuery(states=[state], ended_after=after, limit=limit)
        return await off_thread(self._session.client.job_page, query)

    async def _load(self) -> None:
        """Bring the visit up to date. It is read afresh, as another dashboard may have added to it."""
        session = self._session
        if not self._visit:
            await self._panes.jobs.wait_for_rows()  # they come first
        now = datetime.now(UTC)
        visit = self._visit if self._visit and session.read_only else await off_thread(self._file.read)
        await self._count_unseen_failures(visit)
        if not self._visit and visit.announced_until:
            await self._greet(visit.announced_until)
        visit.announced_until = now
        self._visit = visit
        if not session.read_only:
            await off_thread(self._file.write, visit)
        self._screen.query_one(Header).repaint()

    async def _count_unseen_failures(self, visit: Visit) -> None:
        visit.seen |= self._looked_at
        if self._dismissed_at:
            visit.all_seen_until = max(self._dismissed_at, visit.all_seen_until or self._dismissed_at)
        failed = await self._ended(
            State.FAILED, visit.all_seen_until, _MAX_FAILURES_CHECKED if visit.seen else 0
        )
        # What was retried or deleted since is forgotten, which keeps the file small.
        visit.seen = {
            job.id: job.end_time
            for job in failed.rows
            if job.end_time and visit.seen.get(job.id) == job.end_time
        }
        self._session.unseen_failures = failed.total - len(visit.seen)
        if visit.seen and not self._session.unseen_failures:
            visit.all_seen_until = max(visit.seen.values())
            visit.seen = {}

    async def _greet(self, since: datetime) -> None:
        overview = await off_thread(self._session.client.overview)
        ended = {state: await self._ended(state, since, _FAILURES_NAMED) for state in _ENDINGS}
        self._welcome.show(summaries.welcome(ended, overview, self._session.unseen_failures or 0))
        self._screen.set_timer(_WELCOME_SECONDS, self._welcome.hide)
