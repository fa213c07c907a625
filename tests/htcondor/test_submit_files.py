"""These tests run submit files here, for what the commands say and for what only we do."""

import os

import pytest

from tests.htcondor.sites import Here
from tests.sandbox import until


@pytest.fixture
def site(box):
    return Here(box)


def test_a_dry_run_shows_the_exact_arguments(site, box):
    site.write(
        {"x.sub": "executable = step\narguments = \"a 'b c' $ENV(TOKEN)\"\nrequest_memory = 1G\nqueue 3"}
    )
    box.environment["TOKEN"] = "hush"
    output = box.cli("submit", "x.sub", "--dry-run").stdout
    assert "3 tasks" in output
    assert f"Task 0 runs: {box.folder}/step a 'b c' '$ENV(TOKEN)'" in output
    assert "hush" not in box.cli("describe", box.cli("submit", "x.sub").stdout.strip(), "--json").stdout


def test_the_output_of_every_attempt_is_kept(site, box):
    site.job("shell = echo try $BATCH_TASK_RETRY_ATTEMPT; exit 1\nmax_retries = 1\noutput = out\nqueue")
    assert [box.output(site.id, attempt=number) for number in (0, 1)] == ["try 0\n", "try 1\n"]
    assert site.read("out") == "try 1\n"


def test_output_is_seen_while_it_runs_in_scratch(site, box):
    site.start("shell = pwd; exec sleep 300\nshould_transfer_files = YES\noutput = out\nqueue", "x.sub")
    scratch = until(lambda: site.read("out")).strip()
    box.prints(site.id, scratch)
    site.cancel()
    box.ends(site.id, "CANCELLED")
    assert not os.path.exists(scratch)


def test_a_hold_for_missing_output_has_the_error_beside_it(site, box):
    text = "shell = echo 'error: no disk' >&2; exit 3\nshould_transfer_files = YES\ntransfer_output_files = x"
    site.start(f"{text}\nqueue", "x.sub")
    assert "exit 3: error: no disk, and output file x was not made" in box.reaches(site.id, "HELD").why


def test_the_run_once_policy_holds_an_interrupted_job(site, box):
    policy = "periodic_hold = JobStatus == 1 && NumJobStarts >= 1"
    site.start(f"executable = step\narguments = A hang\nlog = log\n{policy}\nqueue", "x.sub")
    site.has_run("A")
    box.kill("runner")
    assert "its launch limit is 1" in box.reaches(site.id, "HELD").why
    assert site.holds("log") == [3]
    assert site.new_runs() == ["A"]


@pytest.mark.parametrize(
    ("lines", "launches"), [("executable = step\ninput = absent", 0), ("executable = n.sub", 1)]
)
def test_counters_of_a_task_that_cannot_start(site, box, lines, launches):
    site.start(f"{lines}\nmax_retries = 3\nqueue", "x.sub")
    box.reaches(site.id, "HELD")
    counters = box.task(site.id).counters
    assert counters.dispatches == 1
    assert counters.launches == launches


def test_success_exit_code(site, box):
    assert site.job("shell = exit 3\nsuccess_exit_code = 3\nqueue").succeeded
    assert not site.job("shell = exit 0\nsuccess_exit_code = 3\nqueue").succeeded


def test_a_million_tasks_with_a_log_are_submitted_and_cancelled(site, box):
    site.start("shell = sleep 300\nlog = log\noutput = out.$(Process)\nqueue 1000000", "x.sub")
    until((box.folder / "out.3").exists)
    site.cancel()
    assert box.ends(site.id, "CANCELLED").counts == {"CANCELLED": 1_000_000}
    events = site.events().split()
    assert events.count("000") == events.count("009") < 2000


def test_bytes_that_are_not_utf_8_reach_the_program(site, box):
    (box.folder / "x.sub").write_bytes(
        b'executable = /bin/echo\narguments = $(x)\noutput = $(x)\nlog = \xe9.log\n+A = "\xe9"\n'
        b"queue x in (caf\xe9)\n"
    )
    (box.folder / "x.dag").write_bytes(b'JOB A x.sub\nVARS A y="\xe9"\nSCRIPT POST A /bin/echo \xe9\n')
    for file in ("x.sub", "x.dag"):
        job = box.cli("submit", file, "--wait").stdout.strip()
        for options in ((), ("--json",)):
            box.cli("describe", job, *options)
    assert (box.folder / os.fsdecode(b"caf\xe9")).read_bytes() == b"caf\xe9\n"


def test_a_log_that_cannot_be_written_stops_nothing(site, box):
    site.start("shell = true\nlog = absent/log\nqueue", "x.sub")
    box.ends(site.id)
    assert f"Cannot write {box.folder}/absent/log" in box.cli("describe", site.id).stdout


def test_resubmit_keeps_the_list(site, box):
    site.write({"rows": "a\nb\n"})
    site.job("executable = step\narguments = $(x) 0\nqueue x from rows")
    (box.folder / "rows").unlink()
    box.cli("resubmit", site.id, "--wait")
    assert sorted(site.new_runs()) == ["a", "b"]
