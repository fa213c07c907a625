"""This module copies the output of tasks, and the log of Google's agent, from Cloud Logging."""

import asyncio
import json
import re
import time
from datetime import datetime
from typing import cast

from batch_backend.engines.google.memos import LogCursor, google_memo
from batch_backend.engines.google.options import GoogleOptions
from batch_backend.engines.google.rest import ApiRefused, RateLimit, Rest
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.formats.google.wire import Json, timestamp

_MAX_TASKS_TOGETHER = 100
_PAGE_SIZE = 1000
_OVERLAP = 10.0
"""Entries become readable a little out of order, so each pass goes back this far and skips what it has."""
_MAX_DELAY = 300.0
"""Nothing is expected to arrive later than this after a task's end."""
_SETTLE = 5.0
"""A pass waits until a task has been over for this long, so that its last lines are there."""
_STDERR_SEVERITIES = ("ERROR", "CRITICAL", "ALERT", "EMERGENCY")

_rate_limits: dict[tuple[str, str], RateLimit] = {}
"""Engines for several regions share their project's allowance. The key is the URL and the project."""


def fetched_together(job: RemoteJob) -> bool:
    """Return whether one query brings the output of all the job's tasks. Reads are scarce, so mostly yes."""
    return job.spec.task_count <= _MAX_TASKS_TOGETHER


def _tasks_fetched(job: RemoteJob, task: int) -> range:
    return range(job.spec.task_count) if fetched_together(job) else range(task, task + 1)


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class CloudLogs:
    """`CloudLogs` reads one project's logs.

    The cursor goes by the time of receipt, and not of printing, so a line that arrives late is not missed.
    """

    def __init__(self, rest: Rest, options: GoogleOptions) -> None:
        self._rest = rest
        self._project = f"projects/{options.project}"
        self._settle = min(_SETTLE, options.interval / 2)
        self._rate_limit = _rate_limits.setdefault(
            (options.url("logging"), options.project), RateLimit(options.log_reads_per_minute)
        )

    def _filter(self, job: RemoteJob, task: int, since: float | None, until: float | None) -> str:
        output = f'logName="{self._project}/logs/batch_task_logs"'
        agent = f'logName="{self._project}/logs/batch_agent_logs"'
        if not fetched_together(job):
            name = f"{job.key}-group0-{task}"
            within = json.dumps(f"task/{name}/")
            output = f"({output} AND (labels.task_id={json.dumps(name)} OR resource.labels.task_id:{within}))"
            agent = f"({agent} AND textPayload:{within})"
        terms = [
            f"labels.job_uid={json.dumps(job.key)}",
            f"({output} OR {agent})",
            f'timestamp>="{timestamp(job.create_time.timestamp() - _OVERLAP)}"',
        ]
        if since:
            terms.append(f'receiveTimestamp>="{timestamp(since - _OVERLAP)}"')
        if until:
            terms.append(f'timestamp<="{timestamp(until)}"')
        return " AND ".join(terms)

    async def fetch(self, job: RemoteJob, task: int, copy: LogCopy, known_until: float | None) -> bool:
        """Copy one page, and return whether there are more.

        Lines after `known_until` must wait, as they may be of an attempt that we have not seen yet.
        """
        if not google_memo(job)["logs"]:
            path = job.spec.logs_path
            where = f"at {path}" if path else "nowhere, as the job has no logsPolicy"
            for index in _tasks_fetched(job, task):
                copy.note(index, 0, f"warning: Google keeps this output {where}", job.create_time.timestamp())
            copy.complete = True
            return False
        cursor = cast(LogCursor, copy.cursor)
        ended = _end_time(job, task)
        if "filter" not in cursor:
            if ended:
                await asyncio.sleep(min(self._settle, ended + self._settle - time.time()))
            cursor["began"] = known_until or time.time()
            cursor["filter"] = self._filter(job, task, cursor.get("since"), known_until)
        page = await self._next_page(cursor)
        seen = cursor.setdefault("seen", {})
        for entry in page.get("entries", ()):
            when = _seconds(entry["timestamp"])
            insert_id = entry.get("insertId", "")
            key = f"{when} {insert_id}"
            cursor["last"] = [when, insert_id]
            is_skipped = "skip" in cursor and cursor["last"] <= cursor["skip"]
            if key not in seen and not is_skipped:
                _copy_entry(job, task, entry, when, copy)
            seen[key] = _seconds(entry.get("receiveTimestamp", entry["timestamp"]))
        since = min(cursor["began"], max(seen.values(), default=cursor.get("since") or 0))
        if token := page.get("nextPageToken"):
            cursor["token"] = token
            # Only entries that this pass has gone by may be forgotten: it has yet to meet the others again.
            reached = float(cursor.get("last", [0])[0])
            cursor["seen"] = {
                key: received
                for key, received in seen.items()
                if received >= since - _OVERLAP or float(key.split()[0]) >= reached
            }
            return True
        copy.complete = ended is not None and cursor["began"] > ended + _MAX_DELAY
        recent = {key: received for key, received in seen.items() if received >= since - _OVERLAP - 1}
        copy.cursor = dict(LogCursor(since=since, seen=recent))
        return False

    async def _next_page(self, cursor: LogCursor) -> Json:
        body = {
            "resourceNames": [self._project],
            "filter": cursor["filter"],
            "orderBy": "timestamp asc",
            "pageSize": _PAGE_SIZE,
        }
        if "token" in cursor:
            body["pageToken"] = cursor["token"]
        try:
            return await self._rest.call(
                "POST", "v2/entries:list", body=body, service="logging", rate_limit=self._rate_limit
            )
        except ApiRefused as error:
            if error.code != 400 or "token" not in cursor:
                raise
        # The token has expired, as the reader left in the middle of a long log.
        del cursor["token"]
        if last := cursor.get("last"):
            cursor["skip"] = last
            cursor["filter"] += f' AND timestamp>="{timestamp(float(last[0]) - 1)}"'
        return await self._next_page(cursor)


def _end_time(job: RemoteJob, task: int) -> float | None:
    """Return when all that is fetched along with this task had ended, if it has."""
    tasks = None if fetched_together(job) else job.task(task)
    ended = tasks.attempts[-1].end_time if tasks and tasks.state.finished and tasks.attempts else job.end_time
    return ended.timestamp() if ended else None


def _attempt_at(job: RemoteJob, task: int, when: float) -> int:
    tasks = job.task(task)
    retries = tasks.attempts[1:] if tasks else []
    return sum(1 for retry in retries if retry.start_time and retry.start_time.timestamp() <= when)


def _copy_entry(job: RemoteJob, asked: int, entry: Json, when: float, copy: LogCopy) -> None:
    """Copy an entry to the task that it names, or else to the task `asked`. The agent's go to every task.

    Google's severity says only which stream a line was on. How bad it is, we judge from its text.
    """
    payload = entry.get("jsonPayload")
    text = str(entry.get("textPayload", "")) if payload is None else json.dumps(payload, ensure_ascii=False)
    from_agent = entry.get("logName", "").endswith("batch_agent_logs")
    clues = [holder.get("labels", {}).get("task_id", "") for holder in (entry.get("resource", {}), entry)]
    if from_agent:
        clues.append(text)
    named = re.search(rf"{re.escape(job.key)}-group0-(\d+)(?:/(\d+))?", " ".join(clues))
    if named:
        indexes = [int(named[1])]
    elif from_agent:
        indexes = list(_tasks_fetched(job, asked))
    else:
        indexes = [asked]
    for index in indexes:
        attempt = int(named[2]) if named and named[2] else _attempt_at(job, index, when)
        if from_agent:
            copy.note(index, attempt, text, when)
        else:
            stream = 1 if entry.get("severity") in _STDERR_SEVERITIES else 0
            copy.write(index, attempt, stream, text.removesuffix("\n").encode(errors="replace") + b"\n", when)
