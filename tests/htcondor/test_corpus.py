"""These tests compare how we read files from public repositories with what `condor_submit -dry-run` made of
them.

None of the files is ever run.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from batch_backend.formats.htcondor.procs import Cluster
from batch_backend.formats.jobfile import read_job_file
from tests.sandbox import Sandbox

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "htcondor"
if not CORPUS.is_dir():
    pytest.skip("no corpus at ../shared/corpus/htcondor", allow_module_level=True)

RECORDS = [json.loads(line) for line in (CORPUS / "expected.jsonl").read_text().splitlines()]
DAGS = sorted(str(path.relative_to(CORPUS)) for path in CORPUS.glob("**/*.dag"))
CAUSES = {
    "not a supported universe": "the standard universe cannot run here",
    "Can't access executable": "executable: there is no file",
    "No such directory": "initialdir: there is no folder",
}
"""Our words for each of condor_submit's errors."""
LACKING = (
    "there is no (such )?file|URLs cannot|only docker://|standard universe|at once, but the limit"
    "|neither docker nor podman|DAGParentNodeNames"
)
"""Problems that come of what the corpus or this machine lacks, not of how a file is read."""


@pytest.fixture(scope="module")
def shared_box(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("corpus"))
    yield box
    box.close()


@pytest.fixture
def prepared(record, tmp_path, monkeypatch):
    """Copy the file's folder, and add the inputs that the record was made with. Return both paths."""
    monkeypatch.setenv("HOME", "/home/user")
    folder = shutil.copytree(
        (CORPUS / record["file"]).parent, tmp_path / "copy", copy_function=shutil.copyfile
    )
    for name, text in record.get("fixtures", {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name in record.get("fixture_dirs", ()):
        (folder / name).mkdir()
    monkeypatch.chdir(folder)
    return Path(Path(record["file"]).name), str(folder)


def _as_recorded(proc):
    return {
        "argv": proc.arguments,
        "executable": proc.executable,
        "iwd": proc.folder,
        **{name: proc.text(name) or os.devnull for name in ("input", "output", "error")},
        "log": proc.path("log"),
        "request_cpus": proc.request("cpus") or 1,
        "request_memory_mb": proc.request("memory"),
        "request_disk_kb": proc.request("disk"),
        "request_gpus": proc.request("gpus"),
        "transfer_input_files": ",".join(proc.inputs),
        "should_transfer_files": proc.transfer_mode.upper(),
    }


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["file"])
def test_a_submit_file_is_read_as_htcondor_reads_it(record, prepared):
    file, folder = prepared
    submission = read_job_file(file, folder)
    if not record["ok"]:
        (cause,) = (cause for error, cause in CAUSES.items() if error in record["error"])
        assert any(cause in problem for problem in submission.problems), submission.problems
        return
    assert submission.spec.task_count == record["procs"]
    if "$$(" in json.dumps(record):  # condor_submit leaves these to the pool
        return
    cluster = Cluster(submission.spec.submit_file.queues, 1, folder, os.environ)
    for job in json.loads(json.dumps(record["jobs"]).replace("{dir}", folder)):
        index = job.pop("proc")
        item = submission.items[index] if submission.items else None
        as_read = _as_recorded(cluster.proc(index, item))
        job["executable"] = job["executable"].replace("/./", "/")
        assert {name: as_read[name] for name in job} == job


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["file"])
def test_a_dry_run_agrees(record, prepared, shared_box):
    report = shared_box.client.dry_run(read_job_file(*prepared))
    if not record["ok"]:
        assert report.verdict == "CANNOT_RUN"
        return
    names = {"CPUS": "request_cpus", "MEMORY_MIB": "request_memory_mb", "GPUS": "request_gpus"}
    needs = {name: max(job.get(key) or 0 for job in record["jobs"]) for name, key in names.items()}
    assert report.task_count == record["procs"]
    assert {name: report.needs.get(name, 0) for name in needs} == needs
    assert [problem for problem in report.problems if not re.search(LACKING, problem)] == []


@pytest.mark.parametrize("name", DAGS)
def test_a_dag_is_understood(name):
    path = CORPUS / name
    submission = read_job_file(path, str(path.parent))
    text = path.read_text()
    declared = re.findall(r"(?im)^\s*(?:JOB|FINAL|SERVICE|SUBDAG\s+EXTERNAL)\s+(\S+)", text)
    assert declared
    assert [node.name for node in submission.nodes if node.name in declared] == declared
    assert [problem for problem in submission.problems if not re.search(LACKING, problem)] == []
