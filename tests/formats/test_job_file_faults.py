"""Whatever is wrong with a job file, the answer is one line that names the place and the fix."""

import json
import re
from pathlib import Path
from typing import Any

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from batch_backend.formats.jobfile import read_job, read_job_file
from batch_backend.formats.specfile import read_spec, write_spec
from batch_backend.model.errors import BadInput
from batch_backend.model.limits import MAX_FILE_BYTES
from tests.formats.checks import read_or_refuse

SAMPLES = sorted((Path(__file__).parents[1] / "data" / "jobs").iterdir())
EXAMPLES = settings(max_examples=300)


def refusal(text: str | bytes, source: str = "job.yaml") -> str:
    with pytest.raises(BadInput) as caught:
        read_job(text.encode() if isinstance(text, str) else text, source, "/work")
    assert str(caught.value).isprintable()
    return str(caught.value)


def job(task: str = "", group: str = "", top: str = "") -> str:
    """Return a job file with a line added to its task spec, its group and its top level: lines 4, 5 and 6."""
    return f"taskGroups:\n- taskSpec:\n    runnables: [script: {{text: x}}]\n    {task}\n  {group}\n{top}\n"


def test_the_place_is_spelled_as_in_the_file() -> None:
    text = "task_groups:\n  task_spec:\n    runnables:\n    - barrier: {}\n    - scirpt:\n        text: x"
    assert refusal(text) == (
        "job.yaml, line 5: task_groups.task_spec.runnables[1].scirpt: unknown field. Did you mean 'script'?"
    )


FAULTS = [
    ("", "job.yaml: the file is empty"),
    ("# nothing\n---\n", "the file is empty"),
    ("echo hello", "should be a mapping with fields such as taskGroups"),
    ("{}", "'taskGroups' is missing"),
    ("taskGroups: []", "line 1: taskGroups: is empty"),
    ("taskGroups: [{taskSpec: {runnables: [{}]}}]", "runnables[0]: give exactly one of script, container"),
    (
        "taskGroups: [{taskSpec: {runnables: [script: ls]}}]",
        "script: should be a mapping with fields such as text",
    ),
    (job(top="name: a: b"), "line 6: not valid YAML"),
    (job(top="\tname: x"), "line 6: not valid YAML: there is a tab here"),
    (job(top="---\nname: x"), "line 7: a second document"),
    (job(top="name: !Ref x"), "line 6: '!Ref' reads as a YAML tag"),
    (job(top="name: *x"), "line 6: '*x' names no finished anchor"),
    ("a: &a [*a]", "'*a' names no finished anchor"),
    ('{\n"name": "a"\n"priority": 1}', "line 3: not valid JSON"),
    ('/* é\n */{"name": "é",\n"priority": ${LEVEL}}', "line 3: '${LEVEL}' is an unfilled placeholder"),
    (job(top="name: a\nname: b"), "line 7: 'name' is given twice, first on line 6"),
    (
        job(group="taskCount: 1\n  task_count: 2"),
        "line 6: taskGroups[0].task_count: unknown field. Write it once",
    ),
    (
        job(task="taskCount: 2"),
        "line 4: taskGroups[0].taskSpec.taskCount: unknown field here. It belongs in taskGroups[].",
    ),
    (job(task="cpuMilli: 2"), "It belongs in taskGroups[].taskSpec.computeResource."),
    (job(top="zzz:"), "line 6: zzz: unknown field. The fields here are taskGroups, "),
    (job(top='"\\e[2J": 1'), "\\x1b[2J: unknown field"),
    (job(group="taskCount: -1"), "line 5: taskGroups[0].taskCount: -1 is too small; give 0 or more"),
    (job(group="taskCount: 1.5"), "'1.5' is not a whole number"),
    (job(group="taskCount: true"), "'true' is not a whole number"),
    (job(group="taskCount: [1]"), "should be a whole number, but is a list"),
    (job(group="taskCount: 10000001"), "more than the limit of 10,000,000"),
    (job(group="taskCount: $N"), "taskCount: '$N' is an unfilled placeholder"),
    (job(group="taskCount: <how many>"), "'<how many>' is an unfilled placeholder"),
    (job(group="taskCount: COUNT_PH"), "'COUNT_PH' is an unfilled placeholder"),
    (job(group="taskCount: {{ count }}"), "line 5: '{{count}}' is an unfilled placeholder"),
    (job(group="taskCount: {count}"), "line 5: taskGroups[0].taskCount: '{count}' is an unfilled"),
    (job(group="taskCount: '{count}'"), "line 5: taskGroups[0].taskCount: '{count}' is an unfilled"),
    (job(group="gang: maybe"), "gang: 'maybe' is not true or false"),
    (job(group="schedulingPolicy: INORDER"), "Did you mean 'IN_ORDER'?"),
    (job(group="schedulingPolicy: 3"), "'3' is not one of AS_SOON_AS_POSSIBLE, IN_ORDER"),
    (job(group="taskCount: 3\n  taskEnvironments: [{}]"), "line 5: taskGroups[0].taskCount: is 3, but"),
    (
        job(group="taskCount: 3\n  parallelism: 2\n  gang: true"),
        "taskGroups[0]: a gang or a barrier needs all 3",
    ),
    (job(task="maxRunDuration: 1 hour"), "maxRunDuration: '1 hour' is not a duration"),
    (job(task="needs: {seats: many}"), "needs: 'many' is not an amount of SEATS"),
    (job(task="needs: {a: 1, A: 2}"), "the same quota"),
    (job(task="environment: {A: b}"), "environment.A: unknown field. The fields here are variables"),
    (job(task="environments: {A: [b]}"), "environments.A: should be text, but is a list"),
    (job(task="environments: {A=B: c}"), "environments.A=B: a variable's name cannot"),
    (job(task='environments: {A: "\\0"}'), "environments.A: holds a NUL byte"),
    (job(top="after: {job: a, when: later}"), "after.when: 'later' is not one of success, any, failure"),
    (f"```yaml\n{job()}```", "line 1: remove this Markdown code fence"),
    (job(top="name:\xa0a\npriority: 1"), "line 6: retype this line's no-break spaces"),
    (job().encode("utf-16"), "line 1: this is not UTF-8 text"),
    (job(top="name: é").encode("latin-1"), "line 6: this is not UTF-8 text"),
    (job(top="name: \x07"), "line 6: holds the control character '\\x07'"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faults(text: str | bytes, message: str) -> None:
    assert message in refusal(text)


def test_a_second_task_group() -> None:
    text = job().rstrip() + "\n- taskSpec: {runnables: [barrier: {}]}"
    assert "line 4: taskGroups[1]: a job has one task group" in refusal(text)


def test_paths_that_are_not_job_files(tmp_path: Path) -> None:
    with pytest.raises(BadInput, match="there is no such file"):
        read_job_file(tmp_path / "absent.yaml", "/work")
    with pytest.raises(BadInput, match="this is a folder"):
        read_job_file(tmp_path, "/work")
    with pytest.raises(BadInput, match="larger than the limit of 16 MiB"):
        read_job_file(Path("/dev/zero"), "/work")


def test_the_limit_on_size() -> None:
    text = job().ljust(MAX_FILE_BYTES, "#")
    assert read_job(text.encode(), "job.yaml", "/work").spec.task_count == 1
    assert "larger than the limit of 16 MiB" in refusal(text + "#")
    levels = [f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]" for level in range(20)]
    assert "16 MiB once its aliases are expanded" in refusal("\n".join(["a0: &a0 x", *levels]))


def test_the_limit_on_nesting() -> None:
    assert read_job(job(top="status: " + "[" * 31 + "]" * 31).encode(), "job.yaml", "/work").notes
    chain = [f"a{level + 1}: &a{level + 1} [*a{level}]" for level in range(40)]
    for text in (job(top="status: " + "[" * 32 + "]" * 32), "[" * 10**6, "\n".join(["a0: &a0 x", *chain])):
        assert "deeper than the limit of 32" in refusal(text)


_NOISE = st.binary(max_size=6) | st.sampled_from([bytes([byte]) for byte in b"[]{}:,&*!|>'\"\\%#-?\n\t"])


@EXAMPLES
@given(
    st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 800), st.integers(0, 20), _NOISE), max_size=4)
)
def test_a_damaged_file_is_refused_by_name_or_gives_a_sound_spec(
    sample: Path, edits: list[tuple[int, int, bytes]]
) -> None:
    data = bytearray(sample.read_bytes())
    for start, length, noise in edits:
        data[start : start + length] = noise
    result = read_or_refuse(bytes(data), sample.name)
    if isinstance(result, str):
        assert result.startswith(sample.name)
        assert data != sample.read_bytes()
    else:
        assert read_spec(write_spec(result.spec).encode(), "spec.yaml") == result.spec


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


def _slots(value: Any) -> list[tuple[Any, Any]]:
    """Return every place inside a JSON value, as a container and a key or index in it."""
    if not isinstance(value, dict | list):
        return []
    slots = []
    for key in value if isinstance(value, dict) else range(len(value)):
        slots.append((value, key))
        slots += _slots(value[key])
    return slots


@EXAMPLES
@given(st.sampled_from(SAMPLES), st.integers(0, 100), _VALUES)
def test_any_value_in_any_field_is_read_alike_however_the_json_is_laid_out(
    sample: Path, position: int, value: object
) -> None:
    data = yaml.safe_load(sample.read_bytes())
    slots = _slots(data)
    owner, key = slots[position % len(slots)]
    owner[key] = value
    compact = read_or_refuse(json.dumps(data).encode(), sample.name)
    spread = read_or_refuse(json.dumps(data, indent="\t", ensure_ascii=False).encode(), sample.name)
    if isinstance(compact, str):
        assert compact.startswith(sample.name)
        assert re.sub(r", line \d+", "", spread) == re.sub(r", line \d+", "", compact)
    else:
        assert spread.spec == compact.spec


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"key{number}: value\n" for number in range(50_000)) + "}",
        "{" + "".join(f'"key{number}": "é",' for number in range(50_000)) + "]",
        "key0:\n" + "- value\n" * 50_000 + "}",
    ],
    ids=["yaml", "json", "nested"],
)
def test_a_large_file_is_refused_for_an_unknown_field_before_its_broken_end_is_read(text):
    with pytest.raises(BadInput, match="line 1: key0: unknown field"):
        read_job(text.encode(), "job.yaml", "/")


@pytest.mark.parametrize("padding", [0, 7, 14, 21])
def test_a_large_file_is_read_wherever_its_start_breaks_off(padding):
    runnables = "    - script: {text: 'true'}\n" * 5000
    text = f"#{'x' * padding}\ntaskGroups:\n- taskSpec:\n    runnables:\n{runnables}"
    assert len(read_job(text.encode(), "job.yaml", "/").spec.runnables) == 5000
