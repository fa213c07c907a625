"""These tests check what the readers say about files that are wrong, odd or too large."""

import pytest

from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import BadInput
from tests.htcondor import dry_runs

ECHO = "executable = /bin/echo\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "a.sub").write_text(f"{ECHO}queue\n")

    def read(text, name="x.sub", **options):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(data)
        return read_job(data, name, str(tmp_path), **options)

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JOB A a.sub\nJOB B a.sub\nPARENT A CHILD B\nPARENT B CHILD A", "line 4: .*cycle.*: A -> B -> A"),
        ("JOB A a.sub\nPARENT A CHILD A", "line 2: .*cycle"),
        ("JOB align a.sub\nRETRY Align 2", "line 2: there is no node 'Align'. Did you mean 'align'"),
        ("JOB A a.sub\nPARNET A CHILD B", "line 2: 'PARNET' is no DAG command. Did you mean 'PARENT'"),
        ("JOB A a.sub\n\nJOB A a.sub", "line 3: the name 'A' is already taken, on line 1"),
        ("JOB A a.sub # first", "line 1: .* A # starts a comment only at the start of a line"),
        ("JOB A a.sub\nVARS A x=1", "line 2: 'x=1' is not name=\"value\""),
        ("JOB A a.sub\nRETRY A many", "line 2: 'many' should be a whole number"),
        ("JOB A a.sub\nFINAL F a.sub\nPARENT A CHILD F", "line 3: F is a FINAL node"),
        ("FINAL F a.sub\nFINAL G a.sub", "line 2: a DAG has one FINAL node at most"),
        ("JOB A {\nexecutable = a", "line 1: this description is never closed"),
        ("JOB A a.sub\nINCLUDE absent", "line 2: there is no file 'absent'"),
        ("INCLUDE x.dag", "deeper than the limit of 32"),
        ("SPLICE S x.dag", "deeper than the limit of 32"),
        ("# nothing", "there is no node"),
    ],
)
def test_a_wrong_dag_is_refused_with_its_line(read, text, message):
    with pytest.raises(BadInput, match=rf"^x\.dag.*{message}"):
        read(text, "x.dag")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('arguments = -m "two words"\nqueue', "line 2: arguments: .*group with single ones"),
        ("request_memory = 2GiB\nqueue", "line 2: request_memory: '2GiB' is not a size"),
        ("request_cpus = 2 # two\nqueue", "line 2: .* A # starts a comment only at the start of a line"),
        ("universe = vanila\nqueue", "line 2: universe: .*Did you mean 'vanilla'"),
        ("qeueu 3", "line 2: .*Did you mean 'queue'"),
        ("", "there is no queue statement"),
        ("a = $(b)\nb = $(a)\narguments = $(a)\nqueue", "defined by each other: a -> b -> a"),
        ("if defined x\nqueue", "line 2: this `if` has no `endif`"),
        ("queue x from absent", "line 2: there is no file 'absent'"),
        ("queue x from false |", "line 2: 'false ' exited with 1"),
        ("queue 10000001", "limit of 10,000,000 tasks"),
        ("include : x.sub", "deeper than the limit of 32"),
        ("a = 0123456789\n" + "a = $(a)$(a)\n" * 40 + "queue", "16 MiB"),
        ("".join(f"m{n} = $(m{n + 1})$(m{n + 1})x\n" for n in range(30)) + "args = $(m0)\nqueue", "16 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_submit_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(BadInput, match=rf"^x\.sub.*{message}"):
        read(ECHO + text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("universe = parallel", "the parallel universe cannot run here"),
        ("transfer_input_files = osdf:///a/b", "osdf:// URLs cannot be transferred"),
        ("output_destination = s3://bucket", "cannot be sent to a URL"),
        ("container_image = image.sif", "only docker:// images run here"),
        ("cron_hour = 3", "do not start by the clock"),
        ("executable = echo", "never on PATH"),
        ("initialdir = absent", "there is no folder"),
        ("arguments = $$(Machine)", "filled in by a pool's machine"),
    ],
)
def test_what_cannot_be_done_here_is_a_named_problem(read, line, message):
    (problem,) = read(f"{ECHO}{line}\nqueue").problems
    assert problem.startswith("x.sub, line 2: ")
    assert message in problem


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ouptut = a", "Did you mean 'output'?"),
        ("out = a", "Did you mean 'output'?"),
        ("request_memroy = 1000", "a quota named MEMROY. Did you mean 'request_memory'?"),
        ("request_memory = ifThenElse(A, B[0], 1)", "only a pool could work this out"),
        ("request_memory = Target.Room", "only a pool could work this out"),
        ('requirements = HasCVMFS\n+Project = "x"', "only a pool acts on them: requirements, +Project"),
        ("queue\nmax_retries = 2", "line 3: max_retries: tasks differ"),
        ("output = absent/out", "the task is held"),
        ("transfer_input_files = a.sub", "transfers nothing"),
        ("periodic_hold = JobStatus == 1 && NumJobStarts >= 1", "a launch limit of 1"),
    ],
)
def test_notes(read, line, message):
    submission = read(f"{ECHO}{line}\nqueue")
    assert not submission.problems
    (note,) = submission.notes
    assert message in note


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("request_memory = 1.5G", "needs", {"MEMORY_MIB": 1536}),
        ("RequestMemory = 2 GB\n+RequestCpus = 2", "needs", {"MEMORY_MIB": 2048, "CPUS": 2}),
        ("request_memory = ifThenElse(NumJobStarts < 1, 100, 200)", "needs", {"MEMORY_MIB": 100}),
        ("request_memory = max({2048, MemoryUsage * 3/2})", "needs", {"MEMORY_MIB": 2048}),
        ("request_disk = 1000000", "disk_gb", 1.024),
        ("request_gpus = 1\nconcurrency_limits = db:2", "needs", {"GPUS": 1, "DB": 2}),
        ("periodic_remove = JobStatus == 1 && NumJobStarts > 0", "max_launches", 1),
        ("requirements = NumJobStarts < 3", "max_launches", 3),
        ("periodic_release = NumJobStarts < 3", "max_launches", None),
        ("priority = -5", "priority", -5),
        ("max_materialize = 3", "parallelism", 3),
        ("allowed_execute_duration = 60 * 60", "timeout", 3600),
        ('batch_name = "my batch"', "name", "my batch"),
    ],
)
def test_what_commands_become(read, line, field, value):
    assert getattr(read(f"{ECHO}{line}\nqueue").spec, field) == value


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\t" + text.replace("\n", " \n\n\t").replace(" \\ \n\n", " \\\n"),
        lambda text: text.replace(" = ", "\t=\t").replace("JOB ", "job\t").replace("queue", "QUEUE"),
        lambda text: "# café\n".encode("latin-1") + text.encode(),
    ],
    ids=["bom", "crlf", "cr", "spaces", "tabs and case", "latin-1"],
)
def test_a_file_as_people_save_it(read, saved, tmp_path):
    job = read(saved(f"{ECHO}arguments = $(x) \\\n  b\nqueue x in (1, 2)\n"))
    assert [proc.arguments for proc in dry_runs.procs(job, tmp_path)] == [["1", "b"], ["2", "b"]]
    dag = read(saved('JOB A a.sub\nJOB B a.sub\nPARENT A CHILD B\nVARS B x = "1"\n'), "x.dag")
    assert [(node.name, node.parents, node.variables) for node in dag.nodes] == [
        ("A", [], {}),
        ("B", [0], {"x": "1"}),
    ]
    assert not dag.problems


def test_utf_16_is_refused_by_name(read):
    with pytest.raises(BadInput, match="save the file as UTF-8"):
        read(f"{ECHO}queue".encode("utf-16"))


@pytest.mark.parametrize("name", ["x.cmd", "x.jdl", "stdin"])
def test_other_names_are_told_apart_by_content(read, name):
    assert read(f"{ECHO}queue 2", name).spec.task_count == 2
    assert read("JOB A a.sub", name).spec.dag


def test_the_files_of_nodes_are_checked_before_anything_runs(read, tmp_path):
    (tmp_path / "bad.sub").write_text(f'{ECHO}arguments = a "b"\nqueue\n')
    dag = read("JOB A absent.sub\nJOB B bad.sub\nJOB C later.sub\nPARENT A CHILD B C", "x.dag")
    assert [problem.split(": ")[:2] for problem in dag.problems] == [
        ["x.dag, line 1", "node A"],
        ["x.dag, line 2", "node B"],
    ]
    assert "bad.sub, line 2: arguments" in dag.problems[1]
    assert dag.notes[0].startswith("Node C is held if")


def test_too_many_nodes_or_edges(read):
    with pytest.raises(BadInput, match=r"line 200001: .*limit of 200,000 nodes"):
        read("".join(f"JOB {n} a.sub\n" for n in range(200_001)), "x.dag")
    nodes = "".join(f"JOB {n} a.sub\n" for n in range(20_000))
    halves = [" ".join(map(str, range(start, start + 10_000))) for start in (0, 10_000)]
    with pytest.raises(BadInput, match="put a NOOP node between"):
        read(nodes + "PARENT {} CHILD {}".format(*halves), "x.dag")


def test_a_rescue_file_that_is_wrong_or_out_of_date(read, tmp_path):
    (tmp_path / "x.dag.rescue001").write_text("DONE A\nDONE gone\nRETRY A 3\n")
    assert "x.dag.rescue001, line 2: the DAG has no such node any more" in read("JOB A a.sub", "x.dag").notes
    (tmp_path / "x.dag.rescue002").write_text("DNOE A\n")
    with pytest.raises(BadInput, match=r"x.dag.rescue002, line 1: .*--force"):
        read("JOB A a.sub", "x.dag")
    assert not read("JOB A a.sub", "x.dag", force=True).nodes[0].done
