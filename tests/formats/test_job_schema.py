"""These tests check that the published schema agrees with the reader."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import BadInput
from tests.formats.test_google_corpus import FILES, REFUSED
from tests.formats.test_job_file_faults import job

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())


def faults(text):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(yaml.load(text, yaml.CSafeLoader))]


def test_it_is_current_and_well_formed():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/job_schema.py"])
    assert json.loads(generated) == SCHEMA, (
        "run: .venv/bin/python scripts/job_schema.py > docs/job.schema.json"
    )
    Draft7Validator.check_schema(SCHEMA)
    assert "start together" in SCHEMA["definitions"]["TaskGroup"]["properties"]["gang"]["description"]


@pytest.mark.parametrize("path", [*sorted(ROOT.glob("examples/*.yaml")), *FILES], ids=lambda path: path.name)
def test_it_takes_the_examples_and_the_real_files_that_the_reader_takes(path):
    assert bool(faults(path.read_bytes())) == (path.stem in REFUSED)


@pytest.mark.parametrize(
    "text",
    [
        "task_groups: {task_count: '3', task_spec: {runnables: {container: {image_uri: a, commands: 5}}}}",
        job("maxRunDuration: 1h30m", "schedulingPolicy: 2", "after: [41, fetch, {job: a, when: any}]"),
        job("needs: {SEATS: 1, MEMORY_MIB: 4G}", "gang: true", "logsPolicy: {destination: cloud_logging}"),
        job("environment: {variables: {N: 1, B: no}}", top="$schema: job.schema.json"),
    ],
)
def test_both_take_the_tolerant_spellings(text):
    assert read_job(text.encode(), "job.yaml", "/work").problems == faults(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "taskGroups: []",
        "taskGroups: [taskSpec: {runnables: [container: {}]}]",
        job(task="taskCount: 2"),
        job(task="maxRunDuration: 1 hour"),
        job(task="checkpointExitCode: 256"),
        job(task="environments: {A: [b]}"),
        job(group="taskCount: -1"),
        job(group="task_count: many"),
        job(group="gang: maybe"),
        job(group="schedulingPolicy: INORDER"),
        job(top="after: {job: a, when: later}"),
    ],
)
def test_both_refuse(text):
    assert faults(text)
    with pytest.raises(BadInput):
        read_job(text.encode(), "job.yaml", "/work")
