"""These tests check the `params`, `table`, `creates` and `failOn` of a job file."""

import pytest

from batch_backend.formats.google import schema
from batch_backend.formats.google.reader import submission_of
from batch_backend.formats.parsing import parse
from batch_backend.formats.specfile import read_spec, write_spec
from batch_backend.formats.validation import validate
from batch_backend.model.errors import BadInput
from tests.formats.checks import read_or_refuse
from tests.formats.test_job_schema import faults


def job(*lines):
    """Return a job file whose task group has these lines, from line 3 on."""
    head = "taskGroups:\n  - taskSpec: {runnables: [script: {text: ls}]}\n"
    return (head + "".join(f"    {line}\n" for line in lines)).encode()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sheet.csv").write_text("sample,lane\nliver,1\nlung,2\n")
    (tmp_path / "ragged.csv").write_text("a,b\n1,2\n3,4\n5,6,7\n")
    (tmp_path / "list.txt").write_text("x y\nz\n")
    return str(tmp_path)


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (
            "[007, 1e-3, 0.10, no, null, 1:30, 'a,b', '']",
            ["007", "1e-3", "0.10", "no", "null", "1:30", "a,b", ""],
        ),
        ("08..10", ["08", "09", "10"]),
        ("cnn,mlp", ["cnn", "mlp"]),
        ("0.10", ["0.10"]),
        ("['1..3']", ["1..3"]),
        ("'@list.txt'", ["x y", "z"]),
        ("{glob: '*.csv'}", ["ragged.csv", "sheet.csv"]),
    ],
)
def test_values_are_kept_as_typed(folder, written, values):
    submission = read_or_refuse(job("params:", f"  x: {written}"), "job.yaml", folder)
    assert list(submission.task_params.column("x")) == values


def test_what_comes_last_in_the_file_varies_fastest(folder):
    lines = ["table: sheet.csv", "params: {seed: 1..3}"]
    assert read_or_refuse(job(*lines), "job.yaml", folder).task_params.names == ["sample", "lane", "seed"]
    assert read_or_refuse(job(*lines[::-1]), "job.yaml", folder).task_params.names == [
        "seed",
        "sample",
        "lane",
    ]


def test_the_fields_reach_the_spec_fit_the_schema_and_survive_an_edit(folder):
    text = job(
        "params: {seed: 01..03, x: [a, 2]}", "table: sheet.csv", "creates: out/{seed}", "failOn: 'NaN$'"
    )
    spec = read_or_refuse(text, "job.yaml", folder).spec
    assert (spec.task_count, spec.creates, spec.fail_on) == (12, ["out/{seed}"], "NaN$")
    assert faults(text.replace(b"out/{seed}", b"out")) == []
    assert read_spec(write_spec(spec).encode(), "edited") == spec
    assert read_spec(write_spec(spec).replace("count: 3", "count: 5").encode(), "edited").task_count == 20


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        (["params:", "  a: [1]", "  b: []"], 5, "has no values"),
        (["params:", "  a:"], 4, "has no values"),
        (["params:", "  a: [[1]]"], 4, "each value should be text"),
        (["params:", "  a: {globe: x}"], 4, "should be a list"),
        (["params:", "  a=b: [1]"], 4, "cannot name a parameter"),
        (["params:", "  a: {glob: '*.none'}"], 4, "nothing matches"),
        (["params:", "  a: '@-'"], 4, "standard input"),
        (["params:", '  a: ["\\0"]'], 3, "NUL"),
        (["params: [a]"], 3, "mapping"),
        (["params: {a: 1..9999, b: 1..9999}"], 3, "the limit"),
        (["params: {sample: [a]}", "table: sheet.csv"], 3, "given twice"),
        (["table: absent.csv"], 3, "cannot read absent.csv"),
        (["table: ragged.csv"], 3, "ragged.csv, line 4"),
        (["params: {a: 1..3}", "taskCount: 2"], 4, "make 3 tasks"),
        (["params: {a: 1..3}", "taskEnvironments: [{}]"], 4, "keep one"),
        (["creates: {out}"], 3, "put it in quotes"),
        (["failOn: '('"], 3, "not a regular expression"),
    ],
)
def test_a_fault_has_its_line(folder, lines, line, words):
    message = read_or_refuse(job(*lines), "job.yaml", folder)
    assert message.startswith(f"job.yaml, line {line}: ")
    assert words in message


@pytest.mark.parametrize("line", ["table: sheet.csv", "params: {a: '@list.txt'}", "params: {a: {glob: '*'}}"])
def test_the_daemon_reads_no_file_for_a_job_that_is_posted_to_it(folder, line):
    document = parse(job(line), "the job")
    with pytest.raises(BadInput, match="list the values"):
        submission_of(validate(schema.GoogleJob, document), document, "job", folder)
