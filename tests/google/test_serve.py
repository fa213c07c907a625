"""These tests call the Batch API of `serve` through the unmodified google-cloud-batch client."""

import os
import re
import signal
import uuid

import psutil
import pytest
from google.api_core import exceptions
from google.cloud import batch_v1
from google.oauth2.credentials import Credentials

from tests.google.rig import PARENT, job_of
from tests.sandbox import gate, until


def ids(jobs):
    return [job.name.rpartition("/")[2] for job in jobs]


def descriptions(status):
    return [event.description for event in status.status_events]


def test_a_job_runs_with_the_folder_and_environment_of_serve(box, serve):
    box.environment["FROM_SERVE"] = "yes"
    api = serve()
    body = job_of("echo $FROM_SERVE $BATCH_JOB_ID $BATCH_JOB_UID > out", maxRunDuration="90.5s")
    body["allocationPolicy"] = {"instances": [{"policy": {"provisioningModel": "SPOT"}}]}
    made = api.create("hello", body | {"name": "ignored", "labels": {"state": "FAILED"}})
    assert made.name == f"{PARENT}/jobs/hello"
    assert made.task_groups[0].name == f"{made.name}/taskGroups/group0"
    done = api.reaches("hello", "SUCCEEDED")
    assert (box.folder / "out").read_text() == f"yes hello {made.uid}\n"
    assert descriptions(done.status) == [
        f"Job state is set from {old} to {new} for job {made.name}."
        for old, new in [("QUEUED", "SCHEDULED"), ("SCHEDULED", "RUNNING"), ("RUNNING", "SUCCEEDED")]
    ]
    group = done.task_groups[0]
    assert group.task_count == 1
    assert group.parallelism == 1
    assert group.task_spec.max_run_duration.total_seconds() == 90.5
    assert done.allocation_policy.instances[0].policy.provisioning_model.name == "SPOT"
    assert done.labels == {"state": "FAILED"}
    assert done.status.task_groups["group0"].counts == {"SUCCEEDED": 1}
    assert [(job["name"], job["state"]) for job in box.json("jobs")] == [("hello", "SUCCEEDED")]


def test_every_reply_fits_googles_types_by_name_and_by_number(serve):
    api = serve()
    loose = {"task_groups": {"task_count": 2, "task_spec": {"runnables": {"script": {"text": "exit 3"}}}}}
    loose |= {"taskGroups": [{"taskSpec": {}}], "notifications": {"message": {"type": 1, "newJobState": 5}}}
    assert api.http.post(f"{PARENT}/jobs?job_id=a", json=loose).status_code == 200
    api.reaches("a", "FAILED")
    tasks = f"{PARENT}/jobs/a/taskGroups/group0/tasks"
    for query, job_state, task_state in [("", "FAILED", "FAILED"), ("?$alt=json;enum-encoding=int", 5, 4)]:
        job = api.http.get(f"{PARENT}/jobs/a{query}")
        listing = api.http.get(tasks + query)
        assert batch_v1.Job.from_json(job.text).notifications[0].message.new_job_state.name == "FAILED"
        assert len(batch_v1.ListTasksResponse.from_json(listing.text).tasks) == 2
        assert job.json()["status"]["state"] == job_state
        assert listing.json()["tasks"][0]["status"]["state"] == task_state
        assert job.json()["taskGroups"][0]["taskCount"] == "2"


def test_failures_retries_and_time_limits_are_worded_as_google_does(serve):
    api = serve()
    script = "case $BATCH_TASK_INDEX$BATCH_TASK_RETRY_ATTEMPT in 00) exit 9;; 1?) sleep 60;; esac"
    api.create("a", job_of(script, maxRetryCount=1, maxRunDuration="1s", group={"taskCount": 2}))
    last = descriptions(api.reaches("a", "FAILED").status)[-1]
    assert re.search(
        r"jobs/a\.Job failed due to task failure\. Specifically, task with index 1 failed due to the "
        r'following task event: "Task state is updated from RUNNING to FAILED '
        r"on zones/us-central1-a/instances/\d+ "
        r'due to task runs over the maximum runtime with exit code 50005\."$',
        last,
    )
    group = f"{PARENT}/jobs/a/taskGroups/group0"
    status = api.google.get_task(name=f"{group}/tasks/0").status
    assert status.state.name == "SUCCEEDED"
    assert [event.task_execution.exit_code for event in status.status_events] == [0, 0, 9, 0, 0, 0]
    assert descriptions(status)[2].startswith("Attempt 0 failed on zones/")
    for spelling in ("State=FAILED", 'status.state="FAILED"'):
        assert ids(api.google.list_tasks({"parent": group, "filter": spelling})) == ["1"]
    with pytest.raises(exceptions.NotFound):
        api.google.get_task(name=f"{group}/tasks/2")


def test_a_wait_for_quota_gives_its_numbers(box, serve):
    api = serve()
    api.create("first", job_of(gate(), computeResource={"cpuMilli": 3000}))
    waiting = api.create("second", job_of("true", computeResource={"cpuMilli": 2000}))
    (event,) = waiting.status.status_events
    assert waiting.status.state.name == "QUEUED"
    assert event.type_ == "SCHEDULING_INFO"
    assert (
        f"{waiting.uid} due to inadequate quotas [Quota: CPUS, limit: 4, usage: 3, wanted: 2.]"
        in event.description
    )


def test_a_stock_out_has_googles_code(box, serve):
    box.settings("gpus = []")
    box.client.set_limit("GPUS", 1)
    api = serve()
    policy = {"accelerators": [{"type": "nvidia-tesla-t4", "count": 1}]}
    name = api.create("a", job_of("true", job={"allocationPolicy": {"instances": [{"policy": policy}]}})).name
    events = until(lambda: descriptions(api.google.get_job(name=name).status))
    assert events[0] == f"Job state is set from QUEUED to SCHEDULED for job {name}."
    assert events[1].startswith("Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, description - ")


def test_listing_filters_orders_and_pages(serve):
    api = serve()
    made = [
        api.create(name, job_of(f"exit {code}", job={"labels": {"job-name": team}}))
        for name, code, team in [("b", 0, "x"), ("c", 1, "x"), ("a", 0, "y z")]
    ]
    api.create("far", job_of("true"), parent="projects/p/locations/europe-west4")
    api.create("foreign", job_of("true"), parent="projects/p2/locations/us-central1")
    for name, state in [("b", "SUCCEEDED"), ("c", "FAILED"), ("a", "SUCCEEDED")]:
        api.reaches(name, state)

    def listed(parent=PARENT, **request):
        return ids(api.google.list_jobs({"parent": parent, "page_size": 1, **request}))

    assert listed() == ["a", "c", "b"]
    assert listed("projects/p/locations/-", order_by="name") == ["far", "a", "b", "c"]
    assert listed(order_by="create_time") == ["b", "c", "a"]
    assert listed(order_by="name desc") == ["c", "b", "a"]
    for text, expected in {
        'status.state="FAILED"': ["c"],
        'labels."job-name" = "y z"': ["a"],
        '(labels.job-name="x") AND (status.state="RUNNING" OR status.state="SUCCEEDED")': ["b"],
        "labels.job-name=x AND state=FAILED OR name:jobs/a": ["c"],
        f'createTime >= "{made[1].create_time.isoformat()}"': ["a", "c"],
        "NOT labels.job-name:x -labels.other:*": ["a"],
        "labels:other": [],
    }.items():
        assert listed(filter=text) == expected, text
    token = api.google.list_jobs({"parent": PARENT, "page_size": 1}).next_page_token
    api.create("newer", job_of("true"))
    assert listed(page_token=token) == ["c", "b"]
    bad_filters = ("colour=red", "state=BUSY", "(state=FAILED", "a b", "(" * 99, "createTime>x")
    bad_requests = [{"filter": text} for text in bad_filters]
    bad_requests += [
        {"order_by": "uid"},
        {"page_size": -1},
        {"page_token": "junk"},
        {"page_token": token, "order_by": "name"},
    ]
    for bad in bad_requests:
        with pytest.raises(exceptions.BadRequest):
            listed(**bad)


def test_the_tasks_of_a_large_job_come_in_pages(serve):
    api = serve()
    api.create("a", job_of(gate(), group={"taskCount": 1_000_000, "parallelism": 2}))
    group = {"parent": f"{PARENT}/jobs/a/taskGroups/group0"}
    until(
        lambda: ids(api.google.list_tasks(group | {"filter": "State=RUNNING", "page_size": 1})) == ["0", "1"]
    )
    pages = api.google.list_tasks(group | {"page_size": 3}).pages
    assert [ids(next(pages).tasks) for _ in range(2)] == [["0", "1", "2"], ["3", "4", "5"]]


def test_cancel_is_an_operation_that_ends_when_the_job_has_stopped(box, serve):
    api = serve()
    name = api.create(
        "a", job_of(f"trap '' TERM; touch up; {gate()}", group={"taskCount": 3, "parallelism": 1})
    ).name
    until((box.folder / "up").exists)
    operation = api.google.cancel_job(name=name)
    assert operation.done() is False
    assert operation.metadata.verb == "cancel"
    assert operation.metadata.target == name
    assert api.google.get_job(name=name).status.state.name == "CANCELLATION_IN_PROGRESS"
    box.open()
    assert isinstance(operation.result(30), batch_v1.CancelJobResponse)
    assert api.reaches("a", "CANCELLED").status.task_groups["group0"].counts == {"FAILED": 1, "UNEXECUTED": 2}
    assert ids(
        api.google.list_tasks({"parent": f"{name}/taskGroups/group0", "filter": "State=UNEXECUTED"})
    ) == ["1", "2"]
    (listed,) = api.google.list_operations({"name": PARENT}).operations
    api.google.cancel_operation({"name": listed.name})
    api.google.delete_operation({"name": listed.name})
    with pytest.raises(exceptions.NotFound):
        api.google.get_operation({"name": listed.name})


def test_delete_stops_a_running_job_though_the_daemon_dies(box, serve):
    api = serve()
    name = api.create("a", job_of(f"trap '' TERM; touch up; {gate()}")).name
    until((box.folder / "up").exists)
    operation = api.google.delete_job(name=name)
    assert api.google.get_job(name=name).status.state.name == "DELETION_IN_PROGRESS"
    os.kill(box.client.daemon_status().pid, signal.SIGKILL)
    box.open()
    operation.result(30)
    with pytest.raises(exceptions.NotFound, match="was not found"):
        api.google.get_job(name=name)
    assert box.json("jobs") == []
    api.create("a", job_of("true"))


def test_a_request_id_is_acted_on_once(box, serve):
    api = serve()
    once = {"request_id": str(uuid.uuid4())}
    first = api.create("", job_of("true"), **once)
    again = api.create("", job_of("true"), **once)
    assert first.uid == again.uid
    assert len(box.json("jobs")) == 1
    api.reaches(ids([first])[0], "SUCCEEDED")
    with pytest.raises(exceptions.BadRequest, match="cannot be cancelled"):
        api.google.cancel_job(name=first.name)
    deletions = [api.google.delete_job({"name": first.name, **once}).operation.name for _ in range(2)]
    assert deletions[0] == deletions[1]
    with pytest.raises(exceptions.NotFound):
        api.create("", job_of("true"), **once)


def test_errors_have_googles_body(serve):
    api = serve()
    api.create("a", job_of("true"))
    with pytest.raises(exceptions.Conflict, match="already exists"):
        api.create("a", job_of("true"))
    for query, content, cause in [
        ("jobId=Bad_Id", job_of("true"), "must match"),
        ("requestId=7", job_of("true"), "UUID"),
        ("", job_of("true", maxRetries=1), "unknown field. Did you mean 'maxRetryCount'"),
        ("", job_of("true", computeResource={"cpuMilli": 64000}), "--fit"),
        ("", job_of("true", volumes=[{"deviceName": "d", "mountPath": "/d"}]), "--mount d=DIR"),
        ("", [], "should be a mapping"),
    ]:
        error = api.http.post(f"{PARENT}/jobs?{query}", json=content).json()["error"]
        assert error["code"] == 400
        assert error["status"] == "INVALID_ARGUMENT"
        assert cause in error["message"]
    for content in (b"", b'{"a', b"\xff", b'{"a": "\\ud800"}'):
        assert api.http.post(f"{PARENT}/jobs", content=content).status_code == 400
    assert api.http.patch(f"{PARENT}/jobs/a").json()["error"]["status"] == "NOT_FOUND"


def test_fit_shrinks_and_dependencies_wait(box, serve):
    api = serve("--fit")
    api.create("big", job_of(gate(), computeResource={"cpuMilli": 64000}))
    after = job_of("true", job={"dependencies": [{"items": {f"{PARENT}/jobs/big": "FAILED"}}]})
    assert (
        api.http.post(f"{api.url}v1alpha/{PARENT}/jobs?jobId=next", json=after).json()["status"]["state"]
        == "QUEUED"
    )
    box.open()
    assert "a dependency can never be met" in descriptions(api.reaches("next", "FAILED").status)[-1]
    assert api.google.get_location({"name": PARENT}).location_id == "us-central1"


def test_every_route_needs_the_secret(serve):
    api = serve()
    job = f"{PARENT}/jobs/a"
    operation = f"{PARENT}/operations/o"
    routes = [
        ("GET", path)
        for path in (job, f"{PARENT}/jobs", f"{job}/taskGroups/group0/tasks", operation, "other")
    ]
    routes += [("POST", f"{PARENT}/jobs"), ("POST", f"{job}:cancel"), ("DELETE", job), ("OPTIONS", job)]
    for method, path in routes:
        for prefix, token in [("", ""), ("/k/wrong", ""), ("/k", ""), ("", "wrong")]:
            headers = {"authorization": f"Bearer {token}"} if token else {}
            reply = api.http.request(
                method, f"{api.origin}{prefix}/v1/{path}", headers=headers, json=job_of("true")
            )
            assert reply.json()["error"]["status"] == "UNAUTHENTICATED"
    assert list(api.client(Credentials(api.secret), api.origin).list_jobs(parent=PARENT)) == []


def test_foreign_hosts_origins_and_large_bodies_are_refused(box, serve):
    api = serve()
    path = f"{PARENT}/jobs"
    for headers in [
        {"host": "example.test"},
        {"host": "localhost.example.test"},
        {"origin": "null"},
        {"origin": "http://example.test"},
        {"origin": "http://127.0.0.1:1"},
    ]:
        assert api.http.post(path, json=job_of("true"), headers=headers).status_code == 403
    assert api.http.post(path, json=job_of("#" * 2**20)).status_code == 413
    assert api.http.post(path, content=iter([b" " * 2**19] * 3)).status_code == 413
    assert box.json("jobs") == []
    connections = psutil.Process(api.process.pid).net_connections()
    listening = [connection.laddr.ip for connection in connections if connection.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    assert (
        "cannot listen on port" in box.cli("serve", "--port", api.origin.rpartition(":")[2], status=2).stderr
    )


def test_a_chosen_secret_is_kept_from_the_jobs(box, serve):
    box.environment["BATCH_TUI_SERVE_SECRET"] = "a-secret-of-my-own"
    api = serve()
    api.create("a", job_of("! env | grep a-secret-of"))
    assert api.secret == "a-secret-of-my-own"
    assert api.reaches("a", "SUCCEEDED").name == f"{PARENT}/jobs/a"
