"""A path that blocks stalls only its own job, which says so and can be cancelled."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import batch_backend
from batch_backend.model.queries import JobQuery
from batch_backend.model.states import TIME_LIMIT_EXIT
from tests.local.test_upgrade import runner_from
from tests.sandbox import until

MOUNT_AND_NEVER_ANSWER = """exec 9<>/dev/fuse &&
    mount --internal-only --no-canonicalize -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung "$0" &&
    exec "$@"
"""


def submit(box, runnable, **job):
    return box.submit(json.dumps({"taskGroups": [{"taskSpec": {"runnables": [runnable]}}], **job}))


def says(box, job, words):
    until(lambda: words in (box.client.job(job).why or ""), f"job {job} to say {words!r}")


def test_a_fifo_as_script_or_as_logs_path_blocks_only_its_own_job(box):
    box.settings('kill_grace = "0.2s"')
    for name in ("script.sh", "copy"):
        os.mkfifo(box.folder / name)
    script = submit(box, {"script": {"path": "script.sh"}})
    copying = submit(
        box, {"script": {"text": "echo hi"}}, logsPolicy={"destination": "PATH", "logsPath": "copy"}
    )
    box.ends(box.run("true"))
    box.ends(box.run("sleep 600", timeout=0.2), "FAILED")
    says(box, script, "Blocked, waiting for its script script.sh.")
    says(box, copying, f"Blocked, waiting for its output to be copied to {box.folder}/copy.")
    assert (box.task(script).note, box.task(script).flags) == ("blocked", ["BLOCKED"])
    assert box.client.overview().flags == {"BLOCKED": 2}
    assert {job.id for job in box.client.jobs(JobQuery(problems=True))} >= {copying, script}

    box.kill("daemon")
    says(box, script, "Blocked")
    box.client.act("cancel", script, copying)
    box.ends(script, "CANCELLED")
    assert box.client.wait(copying).state.finished
    assert "could not copy the output to logsPath" in box.cli("logs", copying, "--stream", "system").stdout


def test_a_task_that_stops_itself_says_what_would_wake_it(box):
    job = box.run("echo $$; kill -STOP $$")
    box.prints(job, "\n")
    pid = int(box.output(job))
    says(box, job, f"Blocked, waiting for `kill -CONT {pid}`")
    os.kill(pid, signal.SIGCONT)
    box.ends(job)


@pytest.fixture
def hung(tmp_path):
    """Yield a daemon by hand, whose runner alone sees a mount at `hung` that never answers."""
    (tmp_path / "hung").mkdir()
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_AND_NEVER_ANSWER, tmp_path / "hung"]
    if subprocess.run([*wrapper, "true"], capture_output=True, timeout=20).returncode:
        pytest.skip("FUSE cannot be mounted here")
    with runner_from(Path(batch_backend.__file__).parents[1], tmp_path, wrapper) as daemon:
        daemon.send({"op": "subscribe"})
        yield daemon


def test_a_hung_mount_as_folder_program_path_or_output_blocks_only_its_own_attempt(hung, tmp_path):
    mount = tmp_path / "hung"
    (tmp_path / "foreign").write_text(f"#!{mount}/python\n")
    (tmp_path / "foreign").chmod(0o755)
    orders = [
        hung.start_order(1, "true", folder=str(mount)),
        hung.start_order(2, "true", environment={"PATH": f"{mount}:/bin"}),
        hung.start_order(3, "./foreign"),
        hung.start_order(4, "true"),
        hung.start_order(5, f"rmdir later && ln -s {mount} later"),
    ]
    orders[2]["plan"]["steps"][0]["kind"] = "command"
    orders[3]["grants"][0]["creates"] = [f"{mount}/out"]
    orders[4]["grants"][0]["creates"] = [f"{tmp_path}/later/out"]
    for order in orders:
        hung.send(order)
    hung.send(hung.start_order(6, "sleep 600", timeout=0.2))
    assert hung.result_of(6)["exit_code"] == TIME_LIMIT_EXIT

    blocked = {}
    while len(blocked) < len(orders):
        blocked = dict(hung.next_of("blocked")["attempts"])
    assert blocked[1] == f"its folder {mount}"
    assert blocked[2] == "the folders of its PATH"
    assert blocked[3] == "its program ./foreign"
    assert blocked[4].startswith("its folder or outputs")
    assert blocked[5] == "its outputs to be checked"
    for unstarted in (1, 4):
        hung.send({"op": "stop", "ids": [unstarted]})
        hung.next_of("withdrawn", unstarted)
    for started in (2, 3, 5):
        hung.send({"op": "stop", "ids": [started]})
        assert hung.result_of(started)["outcome"] == "CANCELLED"
