"""Task and agent logs, from Cloud Logging."""

import asyncio
import json
import re
import time
from datetime import datetime

from batch_backend.engines.google.options import GoogleOptions
from batch_backend.engines.google.rest import ApiRefused, Pace, Rest
from batch_backend.engines.remote.log_copy import LogCopy
from batch_backend.engines.remote.records import RemoteJob
from batch_backend.formats.google.wire import Json, timestamp

TOGETHER_UP_TO = 100
"""Reads are scarce, so the output of a job with no more tasks than this is fetched in one."""
_PAGE_SIZE = 1000
_OVERLAP = 10.0
"""Entries become readable a little out of order, so each pass goes back this far and skips what it has."""
_LATEST = 300.0
"""Nothing is expected to arrive later than this after a task's end."""
_SETTLE = 5.0
_ON_STDERR = ("ERROR", "CRITICAL", "ALERT", "EMERGENCY")

_paces: dict[tuple[str, str], Pace] = {}
"""Engines for several regions share their project's allowance."""


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _text(entry: Json) -> str:
    payload = entry.get("jsonPayload")
    return str(entry.get("textPayload", "")) if payload is None else json.dumps(payload, ensure_ascii=False)


class CloudLogs:
    """The cursor is the time of receipt, not of printing, so a line that arrives late is not missed."""

    def __init__(self, rest: Rest, options: GoogleOptions) -> None:
        self._rest, self._project = rest, f"projects/{options.project}"
        self._settle = min(_SETTLE, options.interval / 2)
        self._pace = _paces.setdefault(
            (options.url("logging"), options.project), Pace(options.log_reads_per_minute)
        )

    def _filter(self, job: RemoteJob, task: int, since: float | None, until: float | None) -> str:
        output, agent = (f'logName="{self._project}/logs/batch_{it}_logs"' for it in ("task", "agent"))
        if job.spec.task_count > TOGETHER_UP_TO:
            name = f"{job.key}-group0-{task}"
            within = json.dumps(f"task/{name}/")
            output = f"({output} AND (labels.task_id={json.dumps(name)} OR resource.labels.task_id:{within}))"
            agent = f"({agent} AND textPayload:{within})"
        terms = [f"labels.job_uid={json.dumps(job.key)}", f"({output} OR {agent})"]
        terms.append(f'timestamp>="{timestamp(job.create_time.timestamp() - _OVERLAP)}"')
        terms += [f'receiveTimestamp>="{timestamp(since - _OVERLAP)}"'] if since else []
        return " AND ".join(terms + ([f'timestamp<="{timestamp(until)}"'] if until else []))

    async def fetch(self, job: RemoteJob, task: int, copy: LogCopy, known_until: float | None) -> bool:
        """One page. Lines after `known_until` must wait, as they may be of an attempt not yet seen."""
        if not job.memo["logs"]:
            where = (
                f"at {job.spec.logs_path}" if job.spec.logs_path else "nowhere, as the job has no logsPolicy"
            )
            for index in range(job.spec.task_count) if job.spec.task_count <= TOGETHER_UP_TO else [task]:
                copy.note(index, 0, f"warning: Google keeps this output {where}", job.create_time.timestamp())
            copy.complete = True
            return False
        cursor, ended = copy.cursor, _end(job, task)
        if "filter" not in cursor:
            await asyncio.sleep(min(self._settle, ended + self._settle - time.time()) if ended else 0)
            cursor["began"] = known_until or time.time()
            cursor["filter"] = self._filter(job, task, cursor.get("since"), known_until)
        page = await self._page(cursor)
        seen: dict[str, float] = cursor.setdefault("seen", {})
        for entry in page.get("entries", ()):
            when = _seconds(entry["timestamp"])
            place = [when, entry.get("insertId", "")]
            if (key := f"{when} {place[1]}") not in seen and place > cursor.get("skip", [0, ""]):
                _file(job, task, entry, when, copy)
            seen[key], cursor["last"] = _seconds(entry.get("receiveTimestamp", entry["timestamp"])), place
        since = min(cursor["began"], max(seen.values(), default=cursor.get("since") or 0))
        if token := page.get("nextPageToken"):
            cursor["token"] = token
            # Only those of this pass may go: the earlier ones are yet to be met again.
            floor, reached = since - _OVERLAP, cursor.get("last", [0])[0]
            cursor["seen"] = {
                key: at for key, at in seen.items() if at >= floor or float(key.split()[0]) >= reached
            }
            return True
        copy.complete = bool(ended and cursor["began"] > ended + _LATEST)
        copy.cursor = {
            "since": since,
            "seen": {key: at for key, at in seen.items() if at >= since - _OVERLAP - 1},
        }
        return False

    async def _page(self, cursor: Json) -> Json:
        body = {"resourceNames": [self._project], "filter": cursor["filter"], "orderBy": "timestamp asc"}
        body |= {"pageSize": _PAGE_SIZE} | ({"pageToken": cursor["token"]} if "token" in cursor else {})
        try:
            return await self._rest.call(
                "POST", "v2/entries:list", body=body, service="logging", pace=self._pace
            )
        except ApiRefused as error:
            if error.code != 400 or not cursor.pop("token", None):
                raise
        # The token has expired, as the reader left in the middle of a long log.
        if last := cursor.get("last"):
            cursor["skip"] = last
            cursor["filter"] += f' AND timestamp>="{timestamp(last[0] - 1)}"'
        return await self._page(cursor)


def _end(job: RemoteJob, task: int) -> float | None:
    tasks = job.task(task) if job.spec.task_count > TOGETHER_UP_TO else None
    ended = tasks.attempts[-1].end_time if tasks and tasks.state.finished and tasks.attempts else job.end_time
    return ended.timestamp() if ended else None


def _file(job: RemoteJob, asked: int, entry: Json, when: float, copy: LogCopy) -> None:
    """Google's severity says only which stream a line was on. How bad it is, we judge from its text."""
    text, from_agent = _text(entry), entry.get("logName", "").endswith("batch_agent_logs")
    labels = entry.get("resource", {}).get("labels", {}), entry.get("labels", {})
    where = " ".join([*(it.get("task_id", "") for it in labels), text * from_agent])
    named = re.search(rf"{re.escape(job.key)}-group0-(\d+)(?:/(\d+))?", where)
    everyone = range(job.spec.task_count) if from_agent and job.spec.task_count <= TOGETHER_UP_TO else [asked]
    for index in [int(named[1])] if named else everyone:
        attempts = tasks.attempts if (tasks := job.task(index)) else []
        started = sum(it.start_time is not None and it.start_time.timestamp() <= when for it in attempts[1:])
        attempt = int(named[2]) if named and named[2] else started
        if from_agent:
            copy.note(index, attempt, text, when)
        else:
            line = text.removesuffix("\n").encode(errors="replace") + b"\n"
            copy.write(index, attempt, int(entry.get("severity") in _ON_STDERR), line, when)
