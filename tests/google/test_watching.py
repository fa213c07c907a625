"""These tests run the `google` engine against a fake that repeats what Google has said, or fails."""

import asyncio
import json
import re
import threading
import time
from types import SimpleNamespace

import pytest

from batch_backend.engines.google import rest
from batch_backend.engines.google.options import GoogleOptions
from batch_backend.model.errors import Unreachable
from batch_backend.model.logs import LogQuery, ReadQuery, SearchQuery, WindowQuery
from batch_backend.model.queries import JobQuery, TaskQuery
from tests.google.rig import PARENT, job_of
from tests.sandbox import until

LIST = f"GET v1/{PARENT}/jobs"
VM = "zones/us-central1-a/instances/1"


def moved(old, new, more=""):
    return f"Job state is set from {old} to {new} for job projects/123/locations/us-central1/jobs/a.{more}"


def delayed(quotas, minute):
    text = "Quota checking process decided to delay scheduling for the job a-uid due to inadequate quotas"
    return {
        "type": "SCHEDULING_INFO",
        "description": f"{text} [{quotas}], next schedule time 2026-01-01 10:{minute}:00 +0000 UTC.",
    }


def became(old, new, cause="", code=None):
    event = {"description": f"Task state is updated from {old} to {new} on {VM}{cause}", "taskState": new}
    if code:
        event["description"] += f" with exit code {code}."
        event["taskExecution"] = {"exitCode": code}
    return event


STARTED = became("ASSIGNED", "RUNNING")


def texts(cloud, job, task=0, **query):
    chunks = cloud.client.read_log(job, task, ReadQuery(**query))
    return [line.text for chunk in chunks for line in chunk.lines]


@pytest.fixture
def clock(monkeypatch):
    """Give `rest` a clock that only its own pauses move. They take no real time, and are listed."""
    clock = SimpleNamespace(now=0.0, pauses=[])

    async def sleep(seconds):
        clock.pauses.append(seconds)
        clock.now += max(0, seconds)

    monkeypatch.setattr(rest, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(rest, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return clock


def test_a_wait_for_quota_has_numbers_holders_and_one_event(cloud):
    policy = {"machineType": "n2-standard-8", "disks": [{"newDisk": {"type": "pd-ssd", "sizeGb": 100}}]}
    body = job_of(
        "true", group={"taskCount": 4}, job={"allocationPolicy": {"instances": [{"policy": policy}]}}
    )
    cloud.add(
        "holder",
        "RUNNING",
        counts={"RUNNING": 4},
        vm={"machineType": "n2-standard-8", "taskPack": 2},
        body=body,
    )
    short = "Quota: SSD_TOTAL_GB, limit: 500, usage: 394, wanted: 118."
    cloud.add("a", "QUEUED", *(delayed(short, minute) for minute in range(10, 42)))
    cloud.add("gpu", "QUEUED", delayed("Quota: GPUS_PER_GPU_FAMILY, limit: 0, usage: 0, wanted: 1.", 10))
    cloud.quotas = [("CPUS", 24, 0), ("N2_CPUS", 24, 20), ("SSD_TOTAL_GB", 500, 394), ("ROUTERS", 10, 1)]
    until(lambda: len(cloud.client.quotas()) == 4, "the region's quotas to be read")
    assert cloud.cli("why", "a").stdout == (
        "Waits for quota SSD_TOTAL_GB: limit 500, usage 394, wanted 118; "
        "used by 1 holder (about 260) and something that is not a job listed here (134).\n"
    )
    (event,) = cloud.json("describe", "a")["events"]
    assert event["type"] == "SCHEDULING_INFO"
    assert event["count"] == 32
    assert cloud.client.why("gpu").reason == "NEVER_FITS"
    gauges = {
        quota.name: (
            quota.usage,
            [holder.amount for holder in quota.holders],
            [waiter.name for waiter in quota.waiters],
        )
        for quota in cloud.client.quotas()
    }
    assert gauges == {
        "CPUS": (0, [], []),
        "N2_CPUS": (20, [16], []),
        "SSD_TOTAL_GB": (394, [260], ["a"]),
        "GPUS_PER_GPU_FAMILY": (0, [], ["gpu"]),
    }
    refused = cloud.cli("run", "--cpus", 32, "--shell", "true", status=2).stderr
    assert "Can never fit: it wants 32 CPUS, but the limit is 24" in refused


def test_stock_outs_fold_and_jobs_are_fresh_though_compute_is_not(cloud):
    cloud.faults += [("compute", 403)] * 500
    error = "Batch Error: code - CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED, "
    error += "description - The zone 'projects/p/zones/us-central1-b' does not"
    cycle = [moved("QUEUED", "SCHEDULED"), {"type": "OPERATIONAL_INFO", "description": error}]
    cycle += [moved("SCHEDULED", "SCHEDULED_PENDING_QUEUED"), moved("SCHEDULED_PENDING_QUEUED", "QUEUED")]
    cloud.add("a", "QUEUED", *cycle * 3)
    job = cloud.client.describe_job("a")
    assert job.reason == "STOCKOUT"
    assert [event.count for event in job.events] == [3] * 4
    assert job.why.startswith("Stock-out: us-central1-b has no such VM to give (3 tries).")
    assert cloud.client.why("a", 0).reason == "STOCKOUT"
    assert cloud.client.overview().stale is None
    assert cloud.client.quotas() == []
    alert = until(lambda: cloud.client.overview().alert)
    assert re.match("The region's quotas are not shown. GET compute/.* 403", alert)
    cloud.faults[:] = [("compute", 404)] * 500  # as from `serve`, of which none are expected
    until(lambda: not cloud.client.overview().alert)


def test_reserved_codes_are_in_plain_words_and_a_preempted_task_may_yet_succeed(cloud):
    cause = "Job failed due to task failure. Specifically, task with index 1 failed due to the following "
    cause += f'task event: "{became("RUNNING", "FAILED", code=50001)["description"]}"'
    cloud.add(
        "a",
        "FAILED",
        moved("RUNNING", "FAILED", cause),
        counts={"SUCCEEDED": 1, "FAILED": 7},
        body=job_of("true", group={"taskCount": 8}),
    )
    preempted = became("RUNNING", "PENDING", " due to Spot Preemption", 50001)
    cloud.add_task("a", 0, "SUCCEEDED", STARTED, preempted, STARTED, became("RUNNING", "SUCCEEDED"))
    for index, code in enumerate(range(50000, 50007), 1):
        cloud.add_task("a", index, "FAILED", STARTED, became("RUNNING", "FAILED", code=code))
    assert (
        "Task 1 failed with exit 50001 (Google took back the Spot VM). Not the job's"
        in next(cloud.client.jobs()).why
    )
    task = cloud.client.describe_task("a", 0)
    assert task.exit_code == 0
    assert [(attempt.exit_code, attempt.seconds) for attempt in task.attempts] == [(50001, 10), (0, 10)]
    whys = [task.why for task in cloud.client.tasks("a")][1:]
    for why, words in zip(
        whys, ["no cause", "Spot", "silent", "rebooted", "hung", "maxRunDuration", "recreated"], strict=True
    ):
        assert words in why


def test_tables_are_paged_filtered_and_folded(cloud):
    cloud.page_size = 7
    for number in range(20):
        cloud.add(f"j{number}", "SUCCEEDED")
    counts = {"SUCCEEDED": 20, "FAILED": 2, "RUNNING": 1}
    cloud.add("big", "RUNNING", counts=counts, body=job_of("true", group={"taskCount": 50_000}))
    cloud.jobs["big"]["taskGroups"][0]["fieldFromTheFuture"] = {"n": 1}
    for index in range(22):
        end = became("RUNNING", "FAILED", code=3) if index in (5, 6) else became("RUNNING", "SUCCEEDED")
        cloud.add_task("big", index, end["taskState"], STARTED, end)
    cloud.add_task("big", 22, "RUNNING", STARTED)
    assert [job.id for job in cloud.client.jobs(JobQuery(limit=4))] == list(map(str, range(21, 0, -1)))
    assert [job.name for job in cloud.client.jobs(JobQuery(problems=True))] == ["big"]
    assert [job.name for job in cloud.client.jobs(JobQuery(text="j1", order="name"))][:3] == [
        "j1",
        "j10",
        "j11",
    ]
    rows = list(cloud.client.tasks("big", TaskQuery(fold=True, limit=2)))
    assert [(row.index, row.count, row.state) for row in rows] == [
        (5, 2, "FAILED"),
        (0, 5, "SUCCEEDED"),
        (5, 1, "FAILED"),
        (6, 1, "FAILED"),
        (7, 15, "SUCCEEDED"),
        (22, 1, "RUNNING"),
        (23, 49_977, "PENDING"),
    ]
    assert rows[5].note == "slow: others took 10s"
    for query, indexes in [
        (TaskQuery(text="4-5,49999"), [4, 5, 49_999]),
        (TaskQuery(text="exit 3"), [5, 6]),
        (TaskQuery(failure=rows[0].failure), [5, 6]),
        (TaskQuery(states=["RUNNING", "FAILED"], order="slowest"), [22, 5, 6]),
    ]:
        assert [task.index for task in cloud.client.tasks("big", query)] == indexes
    assert cloud.client.describe_job("big").spec.kept["taskGroups[0].fieldFromTheFuture"] == {"n": 1}
    assert "has no task 50000" in cloud.cli("why", "big.50000", status=2).stderr


def test_old_finished_jobs_are_not_listed_at_every_look(cloud):
    cloud.settings(interval=1)
    for number in range(130):
        cloud.add(f"j{number}", "SUCCEEDED")
    cloud.page_size = 60
    assert cloud.client.overview().counts == {"SUCCEEDED": 130}
    assert len(cloud.calls(LIST)) == 4
    cloud.add("new", "QUEUED")
    until(lambda: cloud.client.overview().counts == {"SUCCEEDED": 130, "QUEUED": 1})
    assert len(cloud.calls(LIST)) == 5


def test_a_job_that_vanishes_is_unknown_and_the_record_outlasts_the_daemon(cloud):
    cloud.add("done", "SUCCEEDED")
    cloud.add("lost", "RUNNING", counts={"RUNNING": 1})
    assert cloud.client.job("lost").state == "RUNNING"
    cloud.box.kill("daemon")
    cloud.jobs.clear()
    assert [(job.id, job.state, job.counts) for job in cloud.client.jobs()] == [
        ("2", "UNKNOWN", {"UNKNOWN": 1}),
        ("1", "SUCCEEDED", {"SUCCEEDED": 1}),
    ]
    assert cloud.json("prune", "--older-than", 0)["jobs"] == 2


def test_brief_faults_are_ridden_out_with_growing_pauses(cloud, clock):
    cloud.add("a", "SUCCEEDED")
    cloud.faults += [(LIST, 429), (LIST, 502), (LIST, 503)]

    async def list_jobs():
        client = rest.Rest(GoogleOptions(project="p", location="us-central1", endpoint=cloud.url))
        try:
            return await client.call("GET", f"v1/{PARENT}/jobs", {"pageSize": 10})
        finally:
            await client.close()

    assert asyncio.run(list_jobs()) == {"jobs": [cloud.jobs["a"]]}
    for pause, least in zip(clock.pauses, [0.5, 1, 2], strict=True):
        assert least <= pause <= 1.5 * least

    cloud.faults.append((LIST, 429))
    assert [job.name for job in cloud.client.jobs()] == ["a"]


def test_old_rows_are_shown_as_stale_and_no_rows_as_an_error(cloud):
    cloud.add("a", "RUNNING")
    cloud.outage = 403
    error = f"{LIST}: 403 UNAVAILABLE: it is down"
    refused = cloud.cli("jobs", "--json", status=3)
    assert refused.stdout == ""
    assert error in refused.stderr
    assert "hidden" not in refused.stderr
    cloud.outage = None
    until(lambda: not cloud.client.overview().stale)
    cloud.outage = 403
    stale = until(lambda: cloud.client.overview().stale)
    assert stale.error == error
    assert stale.since.timestamp() < time.time()
    shown = cloud.cli("jobs", status=3)
    assert "a\tRUNNING" in shown.stdout
    assert "this is stale" in shown.stderr
    with pytest.raises(Unreachable):
        cloud.client.act("cancel", "a")


def test_it_is_not_asked_until_somebody_looks_and_then_again_and_again(cloud):
    cloud.add("a", "RUNNING")
    (engine,) = (engine for engine in cloud.client.engines() if engine.name == "gcp")
    assert engine.kind == "google"
    assert engine.host == "p/us-central1"
    assert not cloud.asked

    listeners = [cloud.client.changes(0.05) for _ in range(3)]
    for listener in listeners:
        next(listener)
    until(lambda: len(cloud.calls(LIST)) >= 3, "polls that no read has asked for")
    cloud.add("a", "SUCCEEDED")
    assert next(change.ended for change in listeners[0] if change.ended)[0].name == "a"


def test_many_readers_share_one_request_an_interval(cloud):
    cloud.settings(interval="1h")
    cloud.add("a", "RUNNING")
    listeners = [cloud.client.changes(0.05) for _ in range(3)]
    for listener in listeners * 3:
        next(listener)
        assert [job.name for job in cloud.client.jobs()] == ["a"]
    assert len(cloud.calls(LIST)) == 1


def test_an_engine_that_hangs_stalls_nothing_else_and_goes_stale(cloud):
    cloud.settings(stale_after=1, timeout="1m")
    cloud.add("a", "RUNNING")
    cloud.client.job("a")
    release = threading.Event()
    cloud.faults.append((LIST, lambda _: release.wait(40) and None))
    listener = cloud.client.changes()
    try:
        next(listener)
        until(lambda: not cloud.faults)
        cloud.box.reaches(cloud.box.run("true"), "SUCCEEDED")
        assert until(lambda: cloud.client.overview().stale).error == "gcp did not answer within 1s"
        assert cloud.client.job("a").state == "RUNNING"
    finally:
        release.set()
    until(lambda: not cloud.client.overview().stale)


def test_logs_are_paged_to_the_end_and_late_lines_come_once(cloud):
    cloud.page_size = 3
    cloud.add("a", "RUNNING", counts={"RUNNING": 1})
    cloud.add_task("a", 0, "RUNNING", STARTED)
    lines = [f"line {number}" for number in range(10)]
    for number, text in enumerate(lines):
        cloud.log("a-uid", 0, text, cloud.began + 20 + number)
    cloud.faults += [("entries", None), ("entries", None), ("entries", 400), ("entries", 429)]
    assert texts(cloud, "a") == lines
    cloud.log("a-uid", 0, "\x1b]0;title\x07fatal: late", cloud.began + 21, "ERROR")
    cloud.box.kill("daemon")
    assert texts(cloud, "a") == [*lines, "fatal: late"]
    assert texts(cloud, "a", level="error", streams=["stderr"]) == ["fatal: late"]
    found = cloud.client.log_search("a", 0, SearchQuery(text="line 7")).position
    assert cloud.client.log_window("a", 0, WindowQuery(position=found, after=1)).lines[0].text == "line 7"
    assert cloud.client.log_summary("a", 0, LogQuery()).streams["stdout"].lines == 10
    sizes = cloud.client.log_growth("a", 0, 0)
    before = next(sizes)
    cloud.log("a-uid", 0, "last", cloud.began + 40)
    cloud.add_task("a", 0, "SUCCEEDED", STARTED, became("RUNNING", "SUCCEEDED"))
    assert list(sizes)[-1] == before + 5


def test_with_no_output_the_agents_log_says_why(cloud):
    cloud.add("a", "FAILED", counts={"FAILED": 1})
    cloud.add_task("a", 0, "FAILED", STARTED, became("RUNNING", "FAILED", code=1))
    cloud.log("a-uid", 0, "Pulling the image", cloud.began + 11, "ERROR", "agent")
    cloud.log(
        "a-uid",
        0,
        "Error response from daemon: manifest for app:typo not found",
        cloud.began + 12,
        "INFO",
        "agent",
    )
    until(lambda: "manifest for app:typo not found" in cloud.client.why("a").text)
    system = cloud.cli("logs", "a", "--stream", "system", "--json").stdout.splitlines()
    assert [json.loads(line)["level"] for line in system] == ["info", "info", "error", "error"]
    assert texts(cloud, "a") == []
    assert len(cloud.calls("entries")) == 1  # it ended long ago, so nothing more can come


def test_a_large_jobs_log_is_fetched_for_one_task_and_a_refusal_is_said(cloud):
    cloud.add("a", "RUNNING", counts={"RUNNING": 2}, body=job_of("true", group={"taskCount": 500}))
    for index in (0, 1):
        cloud.add_task("a", index, "RUNNING", STARTED)
        cloud.log("a-uid", index, f"from {index}", cloud.began + 20)
    assert texts(cloud, "a", 1) == ["from 1"]
    assert 'labels.task_id="a-uid-group0-1"' in cloud.calls("entries")[0].body["filter"]
    cloud.faults += [("entries", 403)] * 9
    assert "the log cannot be fetched: POST v2/entries:list: 403" in cloud.cli("logs", "a.0", status=3).stderr


def test_log_reads_stop_at_the_allowance(cloud):
    cloud.settings(log_reads_per_minute=2)
    cloud.page_size = 1
    cloud.add("a", "RUNNING", counts={"RUNNING": 1})
    cloud.add_task("a", 0, "RUNNING", STARTED)
    for number in range(5):
        cloud.log("a-uid", 0, "line", cloud.began + 20 + number)
    window = cloud.client.log_window("a", 0, WindowQuery(before=9))
    assert len(window.lines) == 1
    assert len(cloud.calls("entries")) == 2


def test_the_rate_limit_holds_over_any_stretch(clock):
    async def times_of_calls():
        limit = rest.RateLimit(calls=3, seconds=60)
        times = []
        for _ in range(8):
            await limit.wait()
            times.append(clock.now)
            clock.now += 1
        return times

    assert asyncio.run(times_of_calls()) == [0, 1, 2, 60, 61, 62, 120, 121]


def test_tokens_come_from_google_auth_and_are_renewed(cloud):
    """The key is made here, and its token service is ours."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "test@p.invalid", "project_id": "p"}
    path = cloud.box.folder / "key.json"
    cloud.settings(credentials=str(path))
    assert "no usable Google credentials" in cloud.cli("jobs", status=3).stderr
    path.write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": f"{cloud.url}/token"}))
    cloud.faults.append((LIST, 401))
    until(lambda: not cloud.client.overview().stale)
    assert [call.token for call in cloud.calls(LIST)][:2] == ["Bearer token-1", "Bearer token-2"]


def test_with_an_endpoint_no_credentials_are_sought_or_sent(cloud):
    cloud.client.overview()
    assert {call.token for call in cloud.asked} == {None}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"projet": "p"}, "projet: unknown field. Did you mean 'project'?"),
        ({"endpoint": "http://example.test"}, "endpoint: should be a URL that starts with https://"),
        ({"kind": "aws"}, "needs a kind, one of: "),
    ],
)
def test_bad_settings_are_named_and_can_be_mended_without_a_restart(cloud, setting, message):
    cloud.settings(**setting)
    assert message in cloud.cli("jobs", status=2).stderr
    cloud.settings()
    assert list(cloud.client.jobs()) == []
