"""This module decides when Slurm's accounts are read, and for which jobs.

A poll makes at most two calls, however many jobs there are: one for a span of time, and one for some ids.
"""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Mapping

from batch_backend.engines.cluster.jobs import MirrorSnapshot
from batch_backend.engines.cluster.memos import PollMemo, submit_id_of
from batch_backend.engines.cluster.searches import Searches
from batch_backend.engines.cluster.tools import CommandRefused, Tools
from batch_backend.engines.remote.poller import back_off
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.engines.slurm import sacct
from batch_backend.engines.slurm.queue import Account
from batch_backend.engines.slurm.site import SiteConfig
from batch_backend.model.errors import Unreachable
from batch_backend.model.states import State

_OVERLAP = 5
"""A span begins this many seconds early, as the accounts have whole seconds by another clock."""
_TRUSTED_SHARE = 0.8
"""squeue is trusted to list a job that has ended for this share of MinJobAge."""
_FIGURES_EVERY = 4
"""The CPU time and memory of tasks that have ended are read at most once in this many intervals."""
_MAX_IDS = 1000
_MAX_PAUSE = 3600
"""A job whose end is unknown is asked about less and less often, down to once in this many seconds."""


def _finished(job: RemoteJob | None) -> int:
    return sum(count for state, count in job.counts.items() if state.finished) if job else 0


def _unknown_ids(jobs: Iterable[RemoteJob]) -> set[str]:
    """Return the newest submit ids that have tasks whose end is unknown."""
    ids = {submit_id_of(tasks) for job in jobs for tasks in job.tasks if tasks.state == State.UNKNOWN}
    return set(sorted(ids, key=int)[-_MAX_IDS:])


class AccountReader:
    """An `AccountReader` fetches from sacct what squeue cannot tell: past jobs, and what tasks used."""

    def __init__(self, tools: Tools, interval: float, searches: Searches) -> None:
        self.alert: str | None = None
        self._searches = searches
        self._tools = tools
        self._interval = interval
        self._failures = 0
        self._next_try = self._next_figures = self._next_unknown = 0.0
        self._unknown: set[str] = set()
        self._unknown_pause = interval

    async def by_id(self, ids: Collection[str], site: SiteConfig) -> list[Account]:
        if not (ids and self._searches.is_possible):
            return []
        return await self._query(site, f"--jobs={','.join(sorted(ids))}")

    async def _query(self, site: SiteConfig, *options: str) -> list[Account]:
        try:
            output = await self._tools.run(*sacct.SACCT, *options)
        except CommandRefused as error:
            if "storage is disabled" in error.complaint:
                self._searches.is_possible = False
                return []
            if "Too wide" in error.complaint:  # the site's MaxQueryTimeRange
                self._searches.look_back /= 2
            raise
        return await asyncio.to_thread(sacct.accounts, output, site.sample_seconds)

    async def read(
        self, found: Mapping[str, RemoteJob], known: MirrorSnapshot, memo: PollMemo, site: SiteConfig
    ) -> list[Account]:
        """Return what the accounts add to a poll that has `found` these jobs in the queue.

        If sacct fails, the queue is still worth showing. The marks in `memo` then stay, so nothing is lost.
        """
        now = known.time
        looked = memo.setdefault("looked", now - self._searches.look_back)
        has_gap = now - looked > _TRUSTED_SHARE * site.min_job_age
        has_new_ends = any(
            job is not known.jobs.get(key) and _finished(job) > _finished(known.jobs.get(key))
            for key, job in found.items()
        )
        if has_new_ends:
            memo.setdefault("unmeasured", looked)
        if not has_gap or not self._searches.is_possible:
            memo["looked"] = now
        if not self._searches.is_possible or now < self._next_try:
            return []
        try:
            accounts = await self._by_time(memo, has_gap, has_new_ends, looked, known, site)
            ids = (
                self._due_ids(_unknown_ids((known.jobs | dict(found)).values()), now)
                | self._searches.take_ids()
            )
            accounts += await self.by_id(ids, site)
        except Unreachable as error:
            self._failures += 1
            self._next_try = now + back_off(self._interval, self._failures)
            self._next_unknown = 0
            self.alert = f"Jobs that have left the queue may be missing, or shown as unknown. {error}"
            return []
        # After an outage, the controller takes a moment to hand in what it has kept.
        if not self._failures:
            memo["looked"] = now
        self._failures = 0
        self.alert = None
        return accounts

    async def _by_time(
        self,
        memo: PollMemo,
        has_gap: bool,
        has_new_ends: bool,
        looked: float,
        known: MirrorSnapshot,
        site: SiteConfig,
    ) -> list[Account]:
        now = known.time
        wants_figures = "unmeasured" in memo and now >= self._next_figures
        sought_since = self._searches.take_since()
        if not (has_gap or wants_figures or sought_since < now):
            return []
        since = max(min(looked, memo.get("unmeasured", now)) - _OVERLAP, now - self._searches.look_back)
        since = min(since, sought_since)
        start = f"--starttime=now-{math.ceil(time.time() - since)}"
        accounts = await self._query(site, sacct.ENDED, start, "--endtime=now")
        self._searches.note_read(since)
        self._next_figures = now + _FIGURES_EVERY * self._interval
        memo.pop("unmeasured", None)
        if has_new_ends:  # their steps may not have reached the accounts yet
            memo["unmeasured"] = max(looked, now - site.min_job_age)
        # A job that ended earlier, and that we do not have, is one that was deleted here.
        new_since = min(looked - _OVERLAP if has_gap else now, sought_since)
        return [
            account
            for account in accounts
            if account.line.arrayjobid in known.by_submit_id or (account.end or now) >= new_since
        ]

    def _due_ids(self, unknown: set[str], now: float) -> set[str]:
        """Return the ids to ask about now. The accounts may learn of a job's end long after it."""
        if not unknown <= self._unknown:
            self._unknown_pause = self._interval
        elif now < self._next_unknown:
            return set()
        self._unknown = unknown
        self._next_unknown = now + self._unknown_pause
        self._unknown_pause = min(2 * self._unknown_pause, _MAX_PAUSE)
        return unknown
