"""These tests check that a spec written as YAML reads back the same, and that edits to it are understood."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch_backend.formats.jobfile import read_job_file
from batch_backend.formats.specfile import read_spec, write_spec
from batch_backend.model.errors import BadInput
from batch_backend.model.plain import to_json
from batch_backend.model.spec import JobSpec, Runnable

SAMPLES = sorted((Path(__file__).parents[1] / "data" / "jobs").iterdir())
MINIMAL_SPEC = "name: a\nfolder: /work\nrunnables:\n- shell: ls\n"


def round_trip(spec: JobSpec) -> JobSpec:
    return read_spec(write_spec(spec).encode(), "spec.yaml")


def test_it_is_written_for_a_person() -> None:
    spec = JobSpec(
        name="a", folder="/work", runnables=[Runnable(script="if x; then \n\ty\nfi\n")], task_count=2
    )
    comment, _, body = write_spec(spec).partition("\nname:")
    assert (
        body == " a\nrunnables:\n- script: |\n    if x; then \n    \ty\n    fi\nfolder: /work\ntaskCount: 2\n"
    )
    assert all(line.startswith("# ") for line in comment.splitlines())
    assert "retryDelay" in comment
    assert "taskCount" not in comment


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_job_files_come_back_the_same(path: Path) -> None:
    spec = read_job_file(path, "/work").spec
    assert round_trip(spec) == spec


_AWKWARD = ["null", "~", "1e5", "007", "no", "<<", "timeout", "\n", " ", "\t", "\r", "#", ": ", "\x85", "---"]
_WORDS = st.lists(st.sampled_from(_AWKWARD) | st.characters(codec="utf-8", min_codepoint=1), max_size=5).map(
    "".join
)
_ARGUMENTS = _WORDS | st.just("caf\udce9")
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200)
@given(
    st.builds(
        JobSpec,
        name=st.sampled_from(["a", "null", "1e5"]),
        folder=st.just("/work"),
        runnables=st.lists(
            st.builds(Runnable, script=_WORDS)
            | st.builds(Runnable, barrier=_WORDS)
            | st.builds(Runnable, command=st.lists(_ARGUMENTS, min_size=1, max_size=3)),
            min_size=1,
            max_size=2,
        ),
        timeout=st.none() | st.floats(1e-9, 1e9),
        only_exit=st.none() | st.lists(st.integers(0, 255), max_size=2),
        variables=st.dictionaries(st.sampled_from(["timeout", "<<", "on"]), _ARGUMENTS),
        labels=st.dictionaries(_WORDS, _WORDS, max_size=2),
        kept=st.dictionaries(_WORDS, _JSON, max_size=2),
    )
)
def test_any_spec_comes_back_the_same(spec: JobSpec) -> None:
    assert to_json(round_trip(spec)) == to_json(spec)


def test_edits_are_read_as_meant() -> None:
    spec = read_spec(
        f"{MINIMAL_SPEC}timeout: 5m\nparallelism:\nvariables: {{A: 007, timeout: no}}".encode(), "s"
    )
    assert spec.timeout == 300
    assert spec.parallelism is None
    assert spec.variables == {"A": "007", "timeout": "no"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("retrys: 1", "spec.yaml, line 5: retrys: unknown field. Did you mean 'retries'?"),
        ("retries: -1", "line 5: retries: should be greater than or equal to 0"),
        ("retries: few", "line 5: retries: should be a whole number"),
        ("  timeout: soon", "line 5: runnables[0].timeout: 'soon' is not a duration"),
        ("  script: ls", "line 4: runnables[0]: give exactly one of"),
        ("taskCount: 0", "a job has 1 to 10,000,000 tasks"),
        ('labels: {a: "\\UFFFFFFFF"}', "not valid YAML"),
        ('"\\uDCE9": 1', "spec.yaml"),
    ],
)
def test_faults(edit: str, message: str) -> None:
    with pytest.raises(BadInput) as caught:
        read_spec(f"{MINIMAL_SPEC}{edit}\n".encode(), "spec.yaml")
    assert message in str(caught.value)
