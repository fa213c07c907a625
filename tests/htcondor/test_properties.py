"""These tests give the readers of submit files, DAGs and expressions generated text."""

import os
from codecs import BOM_UTF8
from graphlib import TopologicalSorter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batch_backend.formats.htcondor import commands, dag, expressions, words
from batch_backend.formats.htcondor.source import Sources
from tests.formats.checks import read_or_refuse

EXAMPLES = settings(max_examples=int(os.environ.get("READER_EXAMPLES", "300")))
CHARACTERS = "$()[]{}\"'\\,;:=#@+-*/%!?<>. \t01ab²é\x1b\x1f\x85"
FRAGMENTS = """
    $( $$( $$([ $(a) $(b: $(Process) $INT( $REAL( $CHOICE( $SUBSTR( $ENV( $Fpnxq( $STRING( $EVAL(
    $RANDOM_INTEGER( $RANDOM_CHOICE( %d %s 99999999999999999999 1e999 nan inf 2GB -1
    true undefined pow( max({ strcat( substr( quantize( sum( size(
    NumJobStarts ExitCode RequestMemory == && docker:// a.sub / YES
"""
PIECES = st.sampled_from([*CHARACTERS, *FRAGMENTS.split()])
VALUE = st.lists(PIECES, max_size=7).map("".join)
NAMES = st.sampled_from([*sorted(commands.FOLLOWED), "a", "b", "+A", "request_x", "periodic_hold"])
STARTS = ("queue", "queue a in", "queue 2 a,b from", "queue matching", "if", "if defined", "else", "endif")
SUBMIT_LINE = st.builds("{} = {}".format, NAMES, VALUE) | st.builds(
    "{} {}".format, st.sampled_from([*STARTS, "elif", "include :", "a @=", ")"]), VALUE
)
DAG_WORDS = """
    A B S ALL_NODES CHILD PRE POST DEFER DIR NOOP DONE EXTERNAL a.sub part.dag { } 0 1 -1
    UNLESS-EXIT RETURN SET APPEND a="1"
"""
WORD = st.sampled_from(DAG_WORDS.split())
DAG_LINE = st.builds(
    lambda keyword, rest: " ".join([keyword, *rest]),
    st.sampled_from(dag.KEYWORDS),
    st.lists(WORD | WORD | VALUE, max_size=5),
) | st.builds('VARS A APPEND {}="{}"'.format, NAMES, VALUE)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Return `read_or_refuse` for a folder with a few files. A command that a file names is never run."""
    folder = tmp_path_factory.mktemp("texts")
    (folder / "a.sub").write_text("executable = /bin/true\narguments = $(a)\nqueue\n")
    (folder / "part.dag").write_text("JOB X a.sub\n")

    def refuse_to_run(_sources, _command, _folder, line):
        raise line.refusal("this test runs no command")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sources, "output", refuse_to_run)
        yield lambda data, name: read_or_refuse(data, name, str(folder))


@EXAMPLES
@given(lines=st.lists(SUBMIT_LINE, max_size=3))
def test_any_submit_file_has_consistent_tasks_whatever_its_line_ends(read, lines):
    lines = ["executable = /bin/true", *lines, "queue 2"]
    result = read("\n".join(lines).encode(), "x.sub")
    assert read("\r\n".join(lines).encode(), "x.sub") == result
    if not isinstance(result, str) and not result.problems:
        queues = result.spec.submit_file.queues
        assert result.spec.task_count == sum(queue.tasks for queue in queues)
        assert (result.items is not None) == any(queue.variables for queue in queues)


@EXAMPLES
@given(lines=st.lists(DAG_LINE, max_size=3))
def test_any_dag_is_a_graph_without_cycles_whatever_its_line_ends(read, lines):
    lines = ["JOB A a.sub", "JOB B a.sub", "SPLICE S part.dag", *lines]
    result = read("\n".join(lines).encode(), "x.dag")
    assert read("\r\n".join(lines).encode(), "x.dag") == result
    if not isinstance(result, str):
        names = [node.name for node in result.nodes]
        assert names[:3] == ["A", "B", "S+X"]
        assert len(set(names)) == result.spec.task_count
        parents = {index: node.parents for index, node in enumerate(result.nodes)}
        assert sorted(TopologicalSorter(parents).static_order()) == list(parents)


@given(
    data=st.binary(max_size=60) | st.text(max_size=60).map(str.encode), kind=st.sampled_from(["sub", "dag"])
)
def test_any_bytes_are_read_alike_with_a_byte_order_mark(read, data, kind):
    assume(not data.startswith(BOM_UTF8))
    assert read(BOM_UTF8 + data, f"x.{kind}") == read(data, f"x.{kind}")


@EXAMPLES
@given(VALUE)
def test_any_expression_keeps_its_value_in_brackets_and_in_a_condition(text):
    try:
        value = expressions.evaluate(text)
    except words.Fault as fault:
        value = fault
    if isinstance(value, words.Fault):
        assert str(value).endswith("cannot be worked out as an expression")
        return
    assert isinstance(value, expressions.Value)
    for wrapped in (f"( {text} )", f"true ? {text} : 0", f"ifThenElse(false, 0, {text})"):
        assert repr(expressions.evaluate(wrapped)) == repr(value)


@given(
    st.integers(-999, 999), st.lists(st.tuples(st.sampled_from("+-*"), st.integers(-999, 999)), max_size=4)
)
def test_multiplication_binds_before_addition(first, rest):
    terms = [first]
    for symbol, number in rest:
        if symbol == "*":
            terms[-1] *= number
        else:
            terms.append(number if symbol == "+" else -number)
    text = str(first) + "".join(f" {symbol} {number}" for symbol, number in rest)
    assert expressions.evaluate(text) == sum(terms)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ["$(", "(", '"', "'", " ", ",", "\\", "a ", "[", "$$(", "1", "-", "*", ";"])
@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "arguments = {}",
        'arguments = "{}"',
        "request_memory = {}",
        "getenv = {}",
        "if {}",
        "environment = {}",
        "transfer_output_remaps = {}",
        "queue {}",
        "queue a,b from (\n{}x\n)",
        "JOB C {}",
        "VARS A {}",
        'VARS A a="{}"',
        "PARENT {}",
        "SCRIPT {}",
    ],
)
def test_a_long_run_of_one_piece_is_read_or_refused_without_hanging(read, line, piece):
    text = line.format(f"a{piece * 100_000}b")
    if line[0].isupper():
        read(f"JOB A a.sub\n{text}".encode(), "x.dag")
    else:
        read(f"executable = /bin/true\n{text}\nqueue".encode(), "x.sub")


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), max_size=8), max_size=5))
def test_quoted_arguments_come_back(arguments):
    quoted = " ".join("'{}'".format(argument.replace("'", "''")) for argument in arguments)
    assert words.arguments('"{}"'.format(quoted.replace('"', '""'))) == arguments
