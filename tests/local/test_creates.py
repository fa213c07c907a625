"""With `--creates`, only unfinished tasks run, and a half-written file never passes for a finished one."""

import pytest

from tests.sandbox import gate, until

SLOW_WRITE = f"echo half > out; echo started; {gate()}; echo whole > out"


def run_each(box, shell, items, **fields):
    return box.run(shell, items=items, task_count=len(items), creates=["out/{}"], **fields)


def text(box, name):
    return (box.folder / name).read_text()


def test_only_new_and_unfinished_inputs_run_again(box):
    shell = "echo {} >> ran; echo made > out/{}; test {} != b -o -e mended"
    box.ends(run_each(box, shell, ["a", "b"]), "FAILED")
    assert sorted(path.name for path in (box.folder / "out").iterdir()) == ["a", "b.incomplete"]

    box.open("mended")
    job = run_each(box, shell, ["a", "b", "c"])
    box.ends(job)
    assert sorted(text(box, "ran").split()) == ["a", "b", "b", "c"]
    assert box.task(job, 0).attempts == []
    assert box.client.job(job).note == "1 already there"

    box.cli("retry", f"{job}.0", "--force")
    box.ends(job)
    assert sorted(text(box, "ran").split()) == ["a", "a", "b", "b", "c"]


def test_exit_0_without_the_file_fails_and_leaves_what_it_did_not_write(box):
    (box.folder / "old").write_text("mine")
    why = box.ends(box.run("echo 1 > new", creates=["old", "new", "absent"]), "FAILED").why
    assert "it did not create absent" in why
    assert text(box, "old") == "mine"
    assert text(box, "new.incomplete") == "1\n"
    assert not (box.folder / "new").exists()


def test_what_a_cancelled_attempt_wrote_is_set_aside(box):
    job = box.run(SLOW_WRITE, creates=["out"])
    box.prints(job, "started")
    box.client.act("cancel", job)
    box.ends(job, "CANCELLED")
    assert text(box, "out.incomplete") == "half\n"
    assert not (box.folder / "out").exists()


@pytest.mark.parametrize("killed", [["runner"], ["daemon", "runner"]])
def test_what_a_lost_attempt_wrote_does_not_pass_for_done(box, killed):
    job = box.run(SLOW_WRITE, creates=["out"])
    box.prints(job, "started")
    for who in killed:
        box.kill(who)
    until(lambda: box.task(job).counters.launches == 2, "it to run again")
    assert text(box, "out.incomplete") == "half\n"
    box.open()
    box.ends(job)
    assert text(box, "out") == "whole\n"


def test_an_attempt_that_fails_with_no_daemon_has_its_file_set_aside(box):
    job = box.run(f"{SLOW_WRITE}; exit 1", creates=["out"])
    box.prints(job, "started")
    box.kill("daemon")
    box.open()
    until(lambda: not box.processes(), "the idle runner to leave")
    assert not (box.folder / "out").exists()
    assert text(box, "out.incomplete") == "whole\n"


def test_a_second_job_waits_for_the_file_that_the_first_is_writing(box):
    first = box.run(SLOW_WRITE, creates=["out"])
    box.prints(first, "started")
    second = box.run("echo second > out", creates=["./out"])
    until(lambda: "is writing" in (box.client.job(second).why or ""), "it to say what it waits for")
    box.open()
    box.ends(second)
    assert text(box, "out") == "whole\n"
    assert box.task(second).attempts == []


def test_a_line_that_matches_fail_on_stops_the_attempt_and_is_its_cause(box):
    job = box.run(f"echo half > out; echo 'loss: nan'; {gate()}", fail_on=r"loss: (nan|inf)", creates=["out"])
    assert "loss: nan" in box.ends(job, "FAILED").why
    assert not (box.folder / "out").exists()
    last_line = box.run("printf 'loss: inf'", fail_on=r"loss: (nan|inf)")
    assert "loss: inf" in box.ends(last_line, "FAILED").why
    box.ends(box.run("echo 'loss: 0.1'", fail_on=r"loss: (nan|inf)"))


def test_a_second_stage_runs_for_the_inputs_that_the_first_got_through(box):
    first = run_each(box, "test {} != b -o -e mended && echo {} > out/{}", ["a", "b", "c"])
    second = box.run("cp out/{} copy-{}", after_each=first, creates=["copy-{}"])
    assert box.ends(second, "SKIPPED").counts == {"SUCCEEDED": 2, "SKIPPED": 1}
    box.kill("daemon")
    box.open("mended")
    assert box.client.act("retry", first)[0].dependents == ["2 job"]
    box.ends(second)
    assert text(box, "copy-b") == "b\n"
    assert [task.tries for task in box.client.tasks(second)] == [1, 1, 1]
