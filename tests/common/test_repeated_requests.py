"""These tests kill the daemon between committing an action and replying, so the client sends it again."""

from batch_backend.model.states import Action
from batch_backend.transport import BrokenOff, Transport
from tests.sandbox import gate, until


def lose_the_next_reply(box, monkeypatch, first_wait_for=lambda: True):
    send = Transport.request

    def send_and_lose(transport, method, *arguments):
        reply = send(transport, method, *arguments)
        if method == "GET":
            return reply
        monkeypatch.setattr(Transport, "request", send)
        until(first_wait_for)
        box.kill("daemon")
        raise BrokenOff

    monkeypatch.setattr(Transport, "request", send_and_lose)


def test_a_repeated_cancel_spares_the_final_node(box, monkeypatch):
    for name, line in {"work": "sleep 600", "final": f"touch begun; {gate()}; touch ended"}.items():
        (box.folder / name).write_text(f"#!/bin/sh\ncd {box.folder}\n{line}\n")
        (box.folder / name).chmod(0o755)
        (box.folder / f"{name}.sub").write_text(f"executable = {name}\ngetenv = true\nqueue\n")
    (box.folder / "x.dag").write_text("JOB A work.sub\nFINAL F final.sub\n")
    dag = box.cli("submit", "x.dag").stdout.strip()
    box.reaches(f"{dag}.A", "RUNNING")
    lose_the_next_reply(box, monkeypatch, first_wait_for=(box.folder / "begun").exists)
    (result,) = box.client.act(Action.CANCEL, dag)
    box.open()
    box.ends(f"{dag}.F")
    assert (box.folder / "ended").exists()
    assert result.applied
    assert "stopping 1 running node" in result.message


def test_a_repeated_hold_or_cancel_says_what_the_first_did(box, monkeypatch):
    box.settings('min_free_disk = "900T"')  # so that nothing ever starts
    job = box.run("true", task_count=3)
    for action, message in [(Action.HOLD, "holding 3 tasks"), (Action.CANCEL, "dropped 3 waiting tasks")]:
        lose_the_next_reply(box, monkeypatch)
        (result,) = box.client.act(action, job)
        assert result.message == f"{job} job: {message}"
        assert result.applied
        (another,) = box.client.act(action, job)
        assert not another.applied
