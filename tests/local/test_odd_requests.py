"""Whatever is sent to the daemon's socket, it answers as its OpenAPI document says, and never with a 500."""

import base64
import copy
import json
import uuid

import httpx
import pytest

from batch_backend.home import Home

ODD = ["\udcff", "\ud800", "\0", "9" * 5000]
JOBS = "/v1/projects/p/locations/l/jobs"


@pytest.fixture
def send(box):
    box.settings('min_free_disk = "900T"')  # so that nothing ever starts
    box.prepare()
    transport = httpx.HTTPTransport(uds=Home(box.home).daemon_socket, verify=False)
    headers = {"content-type": "application/json"}
    with httpx.Client(transport=transport, base_url="http://daemon", headers=headers) as http:

        def request(path, body=None):
            reply = http.get(path) if body is None else http.post(path, content=json.dumps(body))
            assert reply.status_code < 500, f"{path}: {body!a}"
            return reply

        yield request


def spoiled(body):
    """Yield the body with something odd after each of its texts in turn, keys included."""
    members = body.items() if isinstance(body, dict) else enumerate(body)
    for key, value in members:
        others = []
        if isinstance(value, str):
            others = [value + odd for odd in ODD]
        elif isinstance(value, dict | list):
            others = spoiled(value)
        for other in others:
            changed = copy.copy(body)
            changed[key] = other
            yield changed
        if isinstance(key, str) and key.isupper():
            yield from (body | {key + odd: value} for odd in ODD)


def test_errors_are_documented_as_they_are_sent(send):
    document = send("/openapi.json").json()
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert all(set(operation["responses"]) - {"200", "204"} == {"4XX", "5XX"} for operation in operations)
    refused = send("/v1/engines/local/jobs?limit=x")
    assert refused.status_code == 400
    assert list(refused.json()) == document["components"]["schemas"]["Refusal"]["required"]


def test_odd_text_anywhere_in_a_submission_is_refused_or_can_be_read_back(box, send):
    send("/v1/engines/local/jobs", box.submission("true", "first").model_dump())
    spec = {
        "name": "a",
        "folder": str(box.folder),
        "runnables": [{"command": ["a"], "name": "a"}, {"shell": "a"}, {"script": "a"}, {"barrier": "a"}],
        "variables": {"A": "a"},
        "secrets": {"A": {"name": "a", "source": "A"}},
        "volumes": [{"kind": "gcs", "remote": "b/c", "path": str(box.folder / "b/c")}],
        "logsPath": "a",
        "after": [{"job": "first"}],
        "needs": {"A": 1},
        "labels": {"A": "a"},
        "kept": {"A": "a"},
    }
    (box.folder / "b").mkdir()
    whole = {"spec": spec, "environment": {"A": "a"}, "items": ["a"], "notes": ["a"], "requestId": ""}
    whole["mounts"] = {"b": str(box.folder / "b")}
    taken = {"1"}
    for body in [whole, *spoiled(whole), *spoiled(whole | {"copyOf": "1", "problems": ["a"]})]:
        body = body | {"requestId": body["requestId"] or uuid.uuid4().hex}
        send("/v1/engines/local/dry-run", body)
        reply = send("/v1/engines/local/jobs", body)
        if reply.is_success:
            taken.add(reply.json()["id"])
            for part in ("", "/detail", "/graph", "/why", "/tasks", "/tasks/0"):
                assert send(f"/v1/engines/local/jobs/{reply.json()['id']}{part}").is_success
    assert len(taken) > 20
    assert {job.id for job in box.client.jobs()} == taken


def test_odd_text_in_other_requests(box, send):
    box.run("true")
    for path, whole in [
        ("actions", {"action": "hold", "targets": ["1", "1.0", "job"]}),
        ("quotas", {"name": "A", "limit": 1}),
    ]:
        assert {send(f"/v1/engines/local/{path}", body).status_code for body in spoiled(whole)} <= {
            200,
            400,
            404,
        }


def test_odd_calls_of_the_batch_api(box, send):
    job = json.dumps({"taskGroups": {"taskSpec": {"runnables": {"script": {"text": "true"}}}}})
    create = {"method": "POST", "path": JOBS, "query": {}, "body": job}
    assert send("/v1/google", create).json()["code"] == 400
    create["submitter"] = {"folder": str(box.folder), "environment": {"A": "a"}}
    assert [send("/v1/google", create).json()["code"] for _ in range(2)] == [200, 200]
    listing = {"method": "GET", "path": JOBS, "query": {"orderBy": "name", "pageSize": "1"}}
    token = json.loads(base64.urlsafe_b64decode(send("/v1/google", listing).json()["body"]["nextPageToken"]))
    forged = base64.urlsafe_b64encode(json.dumps([token[0], ODD[0]]).encode()).decode()
    paged = listing | {"query": listing["query"] | {"pageToken": forged}}
    assert send("/v1/google", paged).json()["code"] == 400
    for whole in [
        create | {"query": {"jobId": "a"}},
        listing | {"query": {"filter": "name=a"}},
        {"method": "DELETE", "path": f"{JOBS}/b", "query": {"requestId": str(uuid.uuid4())}},
    ]:
        for body in spoiled(whole):
            assert send("/v1/google", body).json().get("code", 400) < 500
    assert send("/v1/google", create | {"submitter": {"folder": "", "environment": {}}}).json()["code"] == 400
    odd_mask = create["submitter"] | {"umask": 2**70}
    assert send("/v1/google", create | {"submitter": odd_mask}).status_code == 400
