"""These tests read job files from public repositories.

They are not ours to ship, and are only ever parsed.
"""

import re
from pathlib import Path

import pytest
import yaml

from batch_backend.formats.jobfile import read_job_file
from batch_backend.model.errors import BadInput

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "google-batch"
FILES = sorted(path for path in CORPUS.glob("*") if path.suffix in (".json", ".yaml"))

REFUSED = {
    "opentargets-config": "cpuMilli: 'VALUE_CPU_MILLI' is an unfilled placeholder",
    "parabricks-cb-parabricks": "policy.location: unknown field here. It belongs in allocationPolicy.",
    "scicomp-eval-batch": "maxRunDuration: .* is an unfilled placeholder",
    "scicomp-llm-eval-batch": "maxRunDuration: .* is an unfilled placeholder",
    "scicomp-nbody-eval-batch": "maxRunDuration: .* is an unfilled placeholder",
}


@pytest.mark.skipif(not FILES, reason="no corpus at ../shared/corpus/google-batch")
@pytest.mark.parametrize("path", FILES or [CORPUS], ids=lambda path: path.name)
def test_a_real_file_is_read_or_refused_for_the_right_cause(path: Path) -> None:
    if cause := REFUSED.get(path.stem):
        with pytest.raises(BadInput, match=rf"line \d+: .*{cause}"):
            read_job_file(path, "/work")
        return
    submission = read_job_file(path, "/work")
    group = yaml.load(path.read_bytes(), yaml.CSafeLoader)["taskGroups"][0]
    steps = group["taskSpec"]["runnables"]
    assert submission.spec.task_count == int(group.get("taskCount", 1))
    assert [step.script for step in submission.spec.runnables] == [
        step.get("script", {}).get("text") for step in steps
    ]
    for runnable, step in zip(submission.spec.runnables, steps, strict=True):
        if "container" in step:
            assert runnable.container.arguments == step["container"].get("commands", [])
        else:
            assert runnable.container is None
    assert len(submission.spec.volumes) == len(group["taskSpec"].get("volumes", []))
    assert all(re.search(r"line \d+: .* unfilled placeholder", problem) for problem in submission.problems)
