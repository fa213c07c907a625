"""These tests use the Python API as its page describes it."""

import re
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

import pytest

from batch_backend.client import Client
from batch_backend.formats import sources
from batch_backend.model.errors import BadInput, NotFound, Unreachable
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.states import Action
from batch_backend.options.drafts import current_umask
from tests.sandbox import skip_or_fail


def test_a_submission_sent_twice_makes_one_job(box):
    submission = box.submission("true", hold=True)
    first = box.client.submit(submission)
    box.kill("daemon")
    assert box.client.submit(submission).id == first.id
    assert len(list(box.client.jobs())) == 1


def test_without_autostart_a_missing_daemon_is_unreachable(box):
    with Client(box.home, autostart=False) as client, pytest.raises(Unreachable, match="not running"):
        client.overview()
    assert not box.processes()


def test_run_inherits_the_folder_and_the_environment(box, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    job = box.client.run('echo "$GREETING $WHO from $PWD"', env={"WHO": "you"}, wait=True)
    assert box.output(job) == f"hello you from {box.folder}\n"


def test_keywords_make_the_job_that_the_flags_make(box):
    (box.folder / "a.csv").touch()
    first = box.client.run(["true"], hold=True)
    flags = (
        "--param seed=1..3 --glob f=*.csv --param model=cnn,mlp --retries 2 --timeout 90s --cpus 0.5 "
        "--memory 1G --need SEATS=2 --label team=a --unless-exit 2,3 --fail-fast --creates out/{seed} "
        "--at 2100-01-01T00:00Z --folder runs/{model} --hold"
    )
    typed = box.cli("run", *flags.split(), "--after", first.id, "--", "echo", "{f}", "7")
    job = box.client.run(
        ["echo", "{f}", 7],
        params={"seed": range(1, 4)},
        glob={"f": "*.csv"},
        param="model=cnn,mlp",
        retries=2,
        timeout=timedelta(seconds=90),
        cpus=0.5,
        memory="1G",
        need={"SEATS": 2},
        label={"team": "a"},
        unless_exit=[2, 3],
        fail_fast=True,
        gang=False,
        gpus=None,
        creates=Path("out/{seed}"),
        after=first,
        at=datetime(2100, 1, 1, tzinfo=UTC),
        folder="runs/{model}",
        hold=True,
    )
    assert box.client.describe_job(job).spec == box.client.describe_job(typed.stdout.strip()).spec
    assert box.client.job(job).state == "HELD"


def test_results_are_flat_rows_on_every_engine(on):
    rows = [{"w": 2, "state": "a b; exit 1"}, {"w": 3, "state": "x"}]
    job = on.client.run("echo {state}; echo area=$(({w} * 5))", params=rows, wait=True)
    results = on.client.results(job, sort="-area")
    columns = ["index", "state", "exitCode", "w", "param.state", "seconds", "peakMemoryMib", "area"]
    if on.cluster:
        columns[-1:-1] = ["cpuEfficiency", "memoryEfficiency"]
    assert [list(row) for row in results] == [columns, columns]
    assert [row["area"] for row in results] == [15, 10]
    assert results[1]["param.state"] == "a b; exit 1"
    assert results[1]["state"] == "SUCCEEDED"
    assert on.cli("results", job.id, "--metric", "area", "--csv").stdout.split()[0] == ",".join(columns)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("true", {"retires": 1}, "no option 'retires'. Did you mean 'retries'?"),
        ("true", {"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ("true", {"retries": [1, 2]}, "retries takes one value"),
        ("true", {"each": ["a", "b"]}, "use params="),
        ("true", {"hold": "no"}, "hold takes True or False"),
        ("true", {"on_stockout": "never"}, "should be 'wait' or 'fail'"),
        ("true", {"params": ["a", "b"]}, "params takes a dict"),
        ("true", {"params": {"a": []}}, "has 0 values"),
        ("true", {"params": [{"a": 1}, {"b": 2}]}, "row 1 has the parameters ['b']"),
        ("true", {"params": {"a": [1]}, "tasks": 2}, "does not go with tasks"),
        ("true", {"params": {"a": ["\0"]}}, "NUL"),
        ("true", {"commands": "list.txt"}, "leave out the command"),
        ("", {}, "give a command"),
    ],
)
def test_a_wrong_keyword_is_named(tmp_path, command, options, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        Client(tmp_path).prepare(command, **options)


def test_a_note_on_a_job_is_logged(box, caplog):
    box.client.run("echo {smaple}", params={"sample": "one"}, hold=True)
    assert "Did you mean 'sample'?" in caplog.text


def test_a_job_is_named_by_a_number_or_a_reply(box):
    job = box.client.run("true", hold=True)
    assert box.client.act(Action.RELEASE, int(job.id))[0].applied
    row = box.client.wait(int(job.id))
    assert row.state == "SUCCEEDED"
    assert box.client.why(row).reason == "SUCCEEDED"
    with pytest.raises(NotFound):
        box.client.wait(34)


def test_a_job_that_states_no_environment_gets_this_one(box, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    spec = JobSpec(
        name="greet", folder=str(box.folder), runnables=[Runnable(shell="echo $GREETING $(umask)")]
    )
    with_params = sources.with_sources(Submission(spec=spec, umask=0o027), [sources.values("n", [1])])
    cases = [
        (spec, f"hello {current_umask():04o}\n"),
        (with_params, "hello 0027\n"),
        (Submission(spec=spec, environment={}), "0022\n"),
    ]
    for submission, expected in cases:
        job = box.client.submit(submission)
        box.ends(job)
        assert box.output(job) == expected


@pytest.mark.thorough
def test_pandas_takes_results_as_they_are(box):
    if not find_spec("pandas"):
        skip_or_fail("pandas is not installed; run `scripts/setup interop`")
    import pandas

    command = "[ {model} = cnn ] && [ {seed} = 2 ] && exit 3; echo loss=0.{seed}"
    job = box.client.run(command, params={"model": ["mlp", "cnn"], "seed": [1, 2]}, wait=True)
    frame = pandas.DataFrame(box.client.results(job))
    assert list(frame.columns) == [
        "index",
        "state",
        "exitCode",
        "model",
        "seed",
        "seconds",
        "peakMemoryMib",
        "loss",
    ]
    assert frame.groupby("model")["loss"].max().to_dict() == {"mlp": 0.2, "cnn": 0.1}

    failed = frame[frame.state == "FAILED"][["model", "seed"]]
    again = box.client.run("echo {model} {seed}", params=failed.to_dict("records"), wait=True)
    assert box.output(again) == "cnn 2\n"
