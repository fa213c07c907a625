"""A grid is worked with by arithmetic, and gives what listing every combination would."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batch_backend.formats import sources
from batch_backend.model.errors import BadInput
from batch_backend.model.slips import notes_on_shell_syntax, notes_on_slips
from batch_backend.model.spec import JobSpec, Runnable, Submission
from batch_backend.model.text import format_params


def submission(*given_sources, shell=None, command=None, **spec):
    runnable = Runnable(shell=shell, command=command) if shell or command else Runnable(shell="true")
    plain = Submission(spec=JobSpec(name="job", folder="/work", runnables=[runnable], **spec))
    parsed = [sources.parse_param(source) if isinstance(source, str) else source for source in given_sources]
    return sources.with_sources(plain, parsed) if parsed else plain


@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc")), max_size=4),
)
def test_a_selection_agrees_with_listing_every_task(columns, conditions):
    names = [f"p{position}" for position in range(len(columns))]
    params = submission(*map(sources.values, names, columns)).task_params
    tasks = [dict(zip(names, values, strict=True)) for values in itertools.product(*columns)]
    assert [params.of(task) for task in range(params.task_count)] == tasks

    wanted = {}
    for position, value in conditions:
        wanted.setdefault(names[position % len(names)], set()).add(value)
    expected = [
        index for index, task in enumerate(tasks) if all(task[name] in wanted[name] for name in wanted)
    ]
    matches = params.select(f"{name}={value}" for name in wanted for value in wanted[name])
    assert list(matches) == expected
    assert [matches.nth(position) for position in range(len(matches))] == expected
    for index in range(len(tasks) + 1):
        assert matches.count_below(index) == sum(task < index for task in expected)
        assert (index in matches) == (index in expected)


def test_ten_million_combinations_are_stored_as_their_axes():
    grid = submission("a=1..1000", "b=001..100", "c=0..495..5")
    assert grid.spec.task_count == 10_000_000
    assert len(grid.model_dump_json()) < 2000
    assert grid.task_params.of(9_999_999) == {"a": "1000", "b": "100", "c": "495"}
    assert len(grid.task_params.select(["b=7", "c=10"])) == 1000


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(BadInput, match=r"no parameter 'sede'\. Did you mean 'seed'"):
        submission("seed=1,2").task_params.select(["sede=1"])


def test_parameters_are_shown_on_one_safe_line():
    assert (
        format_params({"a": "1", "b": "x y", "c": "", "d": "\x1b[2J\n"}) == "a=1 b='x y' c='' d=\\x1b[2J\\n"
    )


@pytest.mark.parametrize(
    ("job", "note"),
    [
        (
            {"shell": "align {smaple} {sample}"},
            "{smaple} is not a parameter, and stays as it is. Did you mean 'sample'?",
        ),
        ({"shell": "align {sample.base} {sample}"}, "The parts of a value are name, stem, suffix, parent"),
        (
            {"shell": "gzip -dc {sample} > mid/{/.}"},
            "{/.} is GNU parallel's, and stays as it is. Write {sample.stem}.",
        ),
        ({"shell": "echo {sample} {1}"}, "Placeholders here have names: {sample}."),
        ({"shell": "echo {sample} {}"}, "Did you mean {sample}?"),
        ({"shell": "echo {sample} ::: a b"}, "write --param"),
        ({"shell": "align"}, "The command does not use {sample}."),
        ({"shell": "align {sample}", "creates": ["out.bam"]}, "Tasks 0 and 1 both create out.bam"),
        ({"shell": "align {sample}", "creates": ["{sample.name}"]}, "Tasks 0 and 1 both create x"),
        ({"command": ["python3", "-c", "print('{sample}')"]}, "is put into code that python runs"),
        ({"command": ["echo {sample} | wc -l"]}, "Did you mean --shell 'echo {sample} | wc -l'?"),
        ({"command": ["echo", "{sample}", "|", "wc"]}, "'|' is passed on as an argument"),
    ],
)
def test_a_likely_slip_gets_one_note(job, note):
    slip = submission("sample=a/x,b/x", **job)
    (found,) = notes_on_shell_syntax(slip.spec) + notes_on_slips(slip.spec, slip.task_params)
    assert note in found


@pytest.mark.parametrize(
    "line",
    [
        "awk '{print $1}' data | grep -E 'a{2}' > {sample}.txt; echo ${HOME} {a,b}",
        "find {sample} -exec ls {} +",
        "align $BATCH_PARAM_SAMPLE",
    ],
)
def test_ordinary_braces_get_no_note(line):
    job = submission("sample=a,b", shell=line, creates=["{sample}.txt"])
    assert notes_on_slips(job.spec, job.task_params) == []


def test_a_clash_is_found_in_an_axis_that_varies_slowly():
    job = submission("model=a,b", "seed=1..100000", shell="train {model} {seed}", creates=["{seed}.pt"])
    (note,) = notes_on_slips(job.spec, job.task_params)
    assert note.startswith("Tasks 0 and 100000 both create 1.pt")
