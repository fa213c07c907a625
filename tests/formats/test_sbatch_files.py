"""These tests read sbatch scripts for the local engine."""

import pytest

from batch_backend.formats.jobfile import read_job
from batch_backend.model.errors import BadInput


def read(directives, body="true"):
    lines = ["#!/bin/bash", *(f"#SBATCH {line}" for line in directives.splitlines()), body, ""]
    return read_job("\n".join(lines).encode(), "x.sbatch", "/work")


@pytest.mark.parametrize(
    ("directive", "needs"),
    [
        ("-c 4 --mem 2gb", {"CPUS": 4, "MEMORY_MIB": 2048}),
        ("--ntasks=2 -c 3 --mem-per-cpu=100", {"CPUS": 6, "MEMORY_MIB": 600}),
        ("--gres=gpu:a100:2 --mem=0", {"CPUS": 1, "GPUS": 2}),
        ("-G v100:2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"CPUS": 6, "GPUS": 2, "MEMORY_MIB": 2048}),
        ("-L matlab:2,stata", {"CPUS": 1, "MATLAB": 2, "STATA": 1}),
    ],
)
def test_needs(directive, needs):
    assert read(directive).spec.needs == needs


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("30", 30),
        ("1:30", 2),
        ("2:00:00", 120),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("0", None),
        ("unlimited", None),
    ],
)
def test_time_limits(text, minutes):
    assert read(f"-t {text}").spec.timeout == (minutes and minutes * 60)


def test_a_large_array_is_not_listed():
    submission = read("--array=1-5000000%10")
    assert submission.spec.task_count == 5_000_000
    assert submission.spec.parallelism == 10
    assert submission.param_values == {}


def test_what_means_nothing_here_is_noted():
    submission = read("-p gpu -A lab\n--mail-type=END", body="true\n#SBATCH -c 8")
    assert submission.problems == []
    assert submission.spec.needs == {"CPUS": 1}
    assert "line 5: sbatch ignores a directive after the first command" in submission.notes[0]
    assert "no effect here: --partition, --account, --mail-type" in submission.notes[1]


@pytest.mark.parametrize(
    ("directive", "problem"),
    [
        ("-N 2", "--nodes: this is one machine"),
        ("-n 4", "--ntasks: srun runs only one task"),
        ("--gres=fpga:1", "and not fpga"),
        ("-d singleton", "only afterok"),
        ("hetjob", "heterogeneous"),
    ],
)
def test_what_cannot_be_honoured_is_a_problem(directive, problem):
    (found,) = read(directive, body="srun ./solve").problems
    assert found.startswith("x.sbatch, line 2: ")
    assert problem in found


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("--cpus-per-tasks=2", "Did you mean 'cpus-per-task'"),
        ("--mem=1.5G", "write it like 500M"),
        ("--time = 30", "'30' is no option"),
        ("--array=5-1", "write it like 0-15"),
        ("--array=0-99999999", "limit of 10,000,000"),
        ("-J 'open", "quote is not closed"),
        ("-c 0", "from 1 up"),
    ],
)
def test_a_slip_is_refused_with_its_line(directive, cause):
    with pytest.raises(BadInput, match=f"line 2: .*{cause}"):
        read(directive)


def test_a_script_from_windows_runs_with_a_note():
    submission = read_job(b"\xef\xbb\xbf#!/bin/bash\r\n#SBATCH -c 2\r\ntrue\r\n", "x.sbatch", "/work")
    assert submission.spec == read("-c 2").spec
    assert "sbatch refuses Windows line ends" in submission.notes[0]


def test_only_an_sbatch_script_takes_arguments():
    with pytest.raises(BadInput, match="only an sbatch script takes arguments"):
        read_job(b"shell = true\nqueue\n", "x.sub", "/work", arguments=["a"])
