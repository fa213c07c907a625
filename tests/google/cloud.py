"""This module fakes Google's Batch, Logging, Compute and token services on loopback, and their faults.

Each job and task that it is sent or gives out is first parsed, strictly, by Google's own message types.
"""

import json
import operator
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

from google.cloud import batch_v1, batch_v1alpha

from batch_backend.client import Client
from batch_backend.model.logs import ReadQuery
from tests.google.rig import PARENT, job_of


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


class Asked(NamedTuple):
    """An `Asked` is one request that the fake received."""

    method: str
    path: str
    query: dict
    body: dict
    token: str | None
    time: float


class Cloud:
    """A `Cloud` is the fake services, and the engine `gcp` of `box`, which uses them."""

    def __init__(self, box):
        self.box = box
        self.behind = None
        """A `Serve` that answers for Batch. Without one, `jobs` and `tasks` do."""
        self.jobs = {}
        self.tasks = {}
        self.entries = []
        self.quotas = []
        self.asked = []
        self.faults = []
        """Each is a part of a request's line, with a status or a function to call first. It is used once."""
        self.errors = []
        """What Google's message types could not parse."""
        self.outage = None
        """A status with which to answer every request."""
        self.page_size = 500
        self.began = time.time() - 600
        self._taking = threading.Lock()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.cloud = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self._client = Client(box.home, "gcp")
        self.settings()

    @property
    def client(self):
        self.box.prepare()  # which starts a daemon sooner than the client would
        return self._client

    def settings(self, **more):
        options = {
            "kind": "google",
            "project": "p",
            "location": "us-central1",
            "endpoint": f"{self.url}/k/hidden",
        }
        options |= {"interval": 0.2, "log_reads_per_minute": 6000} | more
        self.box.settings(
            "[engines.gcp]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        )

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self._client.__exit__()
        self.server.shutdown()
        self.server.server_close()
        assert not self.errors

    def cli(self, *arguments, **options):
        return self.box.cli("--on", "gcp", *arguments, **options)

    def json(self, *arguments, **options):
        return self.box.json("--on", "gcp", *arguments, **options)

    def calls(self, part):
        return [asked for asked in self.asked if part in f"{asked.method} {asked.path}"]

    # What a test says there is

    def _events(self, events):
        """Return the events, ten seconds apart. One that is only text is a change of status."""
        timed = []
        for number, event in enumerate(events, 1):
            if isinstance(event, str):
                event = {"type": "STATUS_CHANGED", "description": event}
            timed.append({"eventTime": stamp(self.began + 10 * number), **event})
        return timed

    def add(self, name, state, *events, counts=None, vm=None, body=None):
        group = {
            "counts": {key: str(count) for key, count in (counts or {}).items()},
            "instances": [vm] if vm else [],
        }
        status = {"state": state, "statusEvents": self._events(events), "taskGroups": {"group0": group}}
        created = self.jobs.get(name, {}).get("createTime", stamp(self.began + len(self.jobs) / 1000))
        job = {"name": f"{PARENT}/jobs/{name}", "uid": f"{name}-uid", "createTime": created, "status": status}
        job = (body or job_of("true")) | job | {"logsPolicy": {"destination": "CLOUD_LOGGING"}}
        batch_v1.Job.from_json(json.dumps(job))
        self.jobs[name] = job

    def add_task(self, job, index, state, *events):
        name = f"{PARENT}/jobs/{job}/taskGroups/group0/tasks/{index}"
        task = {"name": name, "status": {"state": state, "statusEvents": self._events(events)}}
        batch_v1.Task.from_json(json.dumps(task))
        self.tasks.setdefault(job, {})[index] = task

    def log(self, uid, index, text, when, severity="INFO", log="task"):
        entry = {"logName": f"projects/p/logs/batch_{log}_logs", "textPayload": text, "severity": severity}
        entry["labels"] = {"job_uid": uid} | ({"task_id": f"{uid}-group0-{index}"} if log == "task" else {})
        times = {"timestamp": stamp(when), "receiveTimestamp": stamp(time.time())}
        self.entries.append(entry | times | {"insertId": f"{len(self.entries):08}"})

    # Answering

    def answer(self, asked):
        self.asked.append(asked)
        for fault in list(self.faults):  # a copy, as other requests remove theirs meanwhile
            part, effect = fault
            if part in f"{asked.method} {asked.path}":
                self.faults.remove(fault)
                status = effect(asked) if callable(effect) else effect
                if status:
                    return status, {"error": {"code": status, "message": "on request", "status": "FAULT"}}
                break
        if self.outage:
            return self.outage, {
                "error": {"code": self.outage, "message": "it is down", "status": "UNAVAILABLE"}
            }
        if asked.path == "token":
            return 200, {"access_token": f"token-{len(self.calls('token'))}", "expires_in": 3600}
        if asked.path == "compute/v1/projects/p/regions/us-central1":
            return 200, {
                "quotas": [
                    {"metric": name, "limit": limit, "usage": used} for name, limit, used in self.quotas
                ]
            }
        if asked.path == "v2/entries:list":
            return 200, self._page("entries", self._entries(asked.body["filter"]), asked.body)
        if asked.method == "POST" and asked.path.endswith("/jobs"):
            (batch_v1alpha if "alpha" in asked.path else batch_v1).Job.from_json(json.dumps(asked.body))
        return self.pass_on(asked) if self.behind else self._scripted(asked)

    def pass_on(self, asked):
        url = self.behind.url + asked.path
        reply = self.behind.http.request(asked.method, url, params=asked.query, json=asked.body or None)
        if reply.is_success and asked.path.endswith("/tasks"):
            batch_v1.ListTasksResponse.from_json(reply.text)
        elif reply.is_success and asked.method == "GET" and asked.path.endswith("/jobs"):
            batch_v1alpha.ListJobsResponse.from_json(reply.text)
        return reply.status_code, reply.json()

    def _scripted(self, asked):
        name, _, rest = asked.path.partition("/jobs/")[2].partition("/")
        if not name:
            return 200, self._page("jobs", list(self.jobs.values())[::-1], asked.query)
        if rest:
            return 200, self._page("tasks", list(self.tasks.get(name, {}).values()), asked.query)
        return 200, self.jobs[name]

    def _page(self, what, rows, request):
        """Return one page of the rows. The second page is always empty, as Google's may be."""
        token = request.get("pageToken", "0")
        if token.startswith("empty"):
            return {"nextPageToken": token.removeprefix("empty")}
        start = int(token)
        stop = start + min(self.page_size, int(request["pageSize"]))
        page = {what: rows[start:stop]} if rows else {}
        if stop < len(rows):
            page["nextPageToken"] = str(stop) if start else f"empty{stop}"
        return page

    def _entries(self, wanted):
        """Return the log entries that pass the filter `wanted`, as far as we understand it."""
        uid = re.search(r'labels\.job_uid="(.*?)"', wanted)[1]
        if self.behind:
            self._take_output(uid)
        found = [entry for entry in self.entries if entry["labels"]["job_uid"] == uid]
        if task := re.search(r'labels\.task_id="(.*?)"', wanted):
            found = [entry for entry in found if entry["labels"].get("task_id") == task[1]]
        for field, sign, edge in re.findall(r'(\w*imestamp)([<>])="(.{26})Z"', wanted):
            compare = operator.ge if sign == ">" else operator.le
            found = [entry for entry in found if compare(entry[field][:26], edge)]
        return sorted(found, key=lambda entry: (entry["timestamp"], entry["insertId"]))

    def _take_output(self, uid):
        """Log the job's new output as Google's agent would: stderr is ERROR, whatever it says."""
        local = self.box.client
        job = re.match(r"j(\d+)", uid)[1]
        with self._taking:  # or two requests at once would both log the same lines
            for task in local.tasks(job):
                lines = []
                for attempt in range(task.tries):
                    for chunk in local.read_log(job, task.index, ReadQuery(attempt=attempt)):
                        lines += chunk.lines
                task_id = f"{uid}-group0-{task.index}"
                sent = sum(entry["labels"].get("task_id") == task_id for entry in self.entries)
                for line in lines[sent:]:
                    severity = "ERROR" if line.stream == "stderr" else "INFO"
                    self.log(uid, task.index, line.text, line.time.timestamp(), severity)


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        path, _, query = self.path.removeprefix("/k/hidden").lstrip("/").partition("?")
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(content) if content.startswith(b"{") else {}
        asked = Asked(
            self.command, path, dict(parse_qsl(query)), body, self.headers["authorization"], time.time()
        )
        try:
            status, reply = self.server.cloud.answer(asked)
        except Exception as error:
            status, reply = 500, {}
            if "Parse" in type(error).__name__:
                self.server.cloud.errors.append(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass
