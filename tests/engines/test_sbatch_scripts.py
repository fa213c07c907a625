"""The same sbatch script must leave the same files on this machine as under real sbatch.

The expected files are stated once, so that the local engine is checked even where there is no Slurm.
"""

from typing import NamedTuple

import pytest

from tests.engines.rig import On

NAMES = """JOB_NAME CPUS_PER_TASK CPUS_ON_NODE NTASKS NNODES JOB_NUM_NODES PROCID LOCALID MEM_PER_NODE
ARRAY_TASK_ID ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP"""
VARIABLES = "echo " + " ".join(f"${{SLURM_{name}+{name}=$SLURM_{name}}}" for name in NAMES.split())
USUAL = "NNODES=1 JOB_NUM_NODES=1 PROCID=0 LOCALID=0"


class Case(NamedTuple):
    directives: str
    body: str
    files: dict
    """The content of each file that it leaves. ID stands for the job's id."""
    arguments: tuple = ()
    state: str = "SUCCEEDED"
    interpreter: str = "/bin/bash"


def in_array(index, count, lowest, highest, step):
    words = f"ID={index} COUNT={count} MIN={lowest} MAX={highest} STEP={step}".split()
    return f"JOB_NAME=x.sbatch CPUS_ON_NODE=1 {USUAL} {' '.join(f'ARRAY_TASK_{word}' for word in words)}\n"


CASES = {
    "defaults": Case("", VARIABLES, {"slurm-ID.out": f"JOB_NAME=x.sbatch CPUS_ON_NODE=1 {USUAL}\n"}),
    "resources": Case(
        "-J 'a job' -c 2\n--mem=1G --time=0-0:10 # a comment\n-n1 -o %x.log",
        VARIABLES,
        {"a job.log": f"JOB_NAME=a job CPUS_PER_TASK=2 CPUS_ON_NODE=2 NTASKS=1 {USUAL} MEM_PER_NODE=1024\n"},
    ),
    "steps": Case(
        "--array=1-5:2%1",
        VARIABLES,
        {f"slurm-ID_{index}.out": in_array(index, 3, 1, 5, 2) for index in (1, 3, 5)},
    ),
    "list": Case(
        "-a 7,2-3\n--output=out-%3a", VARIABLES, {f"out-00{i}": in_array(i, 3, 2, 7, 1) for i in (2, 3, 7)}
    ),
    "two files": Case("-o %j.o\n-e %A.e", "echo a; echo b >&2", {"ID.o": "a\n", "ID.e": "b\n"}),
    "one file": Case("-o 100%%", "echo a; echo b >&2; echo c; exit 3", {"100%": "a\nb\nc\n"}, state="FAILED"),
    "arguments": Case("-o out", 'printf "<%s>" "$@"', {"out": "<a b><-n><$HOME>"}, ("a b", "-n", "$HOME")),
    "folder": Case("--chdir=sub\n--out=out", 'echo "${PWD#$SLURM_SUBMIT_DIR}"', {"sub/out": "/sub\n"}),
    "append and input": Case("-o old --open-mode=append -i data", "cat", {"old": "earlier\n1 2 3\n"}),
    "truncate": Case("-o old", "echo new", {"old": "new\n"}),
    "srun": Case(
        "-o out", "srun -u --cpus-per-task 1 sh -c 'echo $SLURM_PROCID $SLURM_NTASKS'", {"out": "0 1\n"}
    ),
    "late directive": Case("-o out\n--export=ALL,X=1", 'echo "$X"\n#SBATCH -o other', {"out": "1\n"}),
    "gpu": Case("--gres=gpu:1 -o out", 'echo "$CUDA_VISIBLE_DEVICES"', {"out": "0\n"}),
    "perl": Case(
        "-a 4 -o out",
        'print "{index} $ENV{SLURM_ARRAY_TASK_ID}";',
        {"out": "{index} 4"},
        interpreter="/usr/bin/perl",
    ),
}
INPUTS = {"old": "earlier\n", "data": "1 2 3\n"}


@pytest.fixture(params=["local", "slurm"])
def on(request, box):
    if request.param == "slurm":
        return request.getfixturevalue("on_slurm")
    box.settings('gpus = ["0"]')
    return On(box, "local")


def submit(on, folder, case):
    """Submit the script as a user of that engine would, and return the job's id."""
    (folder / "sub").mkdir(parents=True)
    for name, text in INPUTS.items():
        (folder / name).write_text(text)
    directives = [f"#SBATCH {line}" for line in case.directives.splitlines()]
    (folder / "x.sbatch").write_text("\n".join([f"#!{case.interpreter}", *directives, case.body, ""]))
    if on.engine == "slurm":
        return on.listed(
            on.cluster.run("sbatch", "--parsable", "x.sbatch", *case.arguments, cwd=folder).strip()
        ).id
    return on.cli("submit", "x.sbatch", "--", *case.arguments, cwd=folder).stdout.strip()


def test_scripts_leave_the_same_files(on):
    jobs = {name: submit(on, on.folder / name, case) for name, case in CASES.items()}
    for name, case in CASES.items():
        on.ends(jobs[name], case.state)
        folder = on.folder / name
        left = {
            str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()
        }
        del left["x.sbatch"]
        expected = {path.replace("ID", jobs[name]): text for path, text in case.files.items()}
        assert left == INPUTS | expected, name


def test_submit_passes_arguments_and_a_dependency_is_kept(on):
    first = on.start("--shell", f"{on.gate()}; echo first > order")
    on.write("x.sbatch", f'#!/bin/sh\n#SBATCH -d afterok:{first}\necho "$1" | tee -a order\n')
    second = on.cli("submit", "x.sbatch", "then this").stdout.strip()
    on.open()
    on.ends(second)
    assert (on.folder / "order").read_text() == "first\nthen this\n"
    on.prints(second, "then this")
