"""These tests run real Snakemake with the profile in the examples."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from tests.sandbox import gate, skip_or_fail, until

pytestmark = pytest.mark.thorough


@pytest.fixture
def snakemake(box, pytestconfig):
    """Return a context manager that runs Snakemake in a copy of the example, perhaps on another Snakefile."""
    if not find_spec("snakemake"):
        skip_or_fail("Snakemake is not installed; run `scripts/setup interop`")
    shutil.copytree(pytestconfig.rootpath / "examples" / "snakemake", box.folder, dirs_exist_ok=True)
    box.prepare()

    @contextmanager
    def start(snakefile=None):
        if snakefile:
            (box.folder / "Snakefile").write_text(snakefile)
        with subprocess.Popen(
            [sys.executable, "-m", "snakemake", "--profile", "profile"],
            cwd=box.folder,
            env=box.environment | {"XDG_CACHE_HOME": str(box.folder / "cache")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def test_the_example_runs_as_jobs_with_the_needs_of_their_rules(box, snakemake):
    with snakemake() as process:
        printed, _ = process.communicate()
    assert process.returncode == 0, printed
    assert (box.folder / "total.txt").read_text() == "1010\n"
    states = {job.name: job.state for job in box.client.jobs()}
    assert states == dict.fromkeys(["numbers size=10", "numbers size=1000", "total"], "SUCCEEDED")
    spec = box.client.describe_job("numbers size=10").spec
    assert spec.needs == {"CPUS": 2, "MEMORY_MIB": 200}
    assert spec.timeout == 300


def test_the_cause_of_a_failure_is_among_snakemakes_messages(box, snakemake):
    with snakemake("rule bad:\n    output: 'out'\n    shell: 'cat missing.txt > {output}'\n") as process:
        printed, _ = process.communicate()
    assert process.returncode == 1
    assert "Failed with exit 1: cat: missing.txt: No such file or directory" in printed


def test_interrupting_snakemake_cancels_its_jobs(box, snakemake):
    with snakemake(f"rule stuck:\n    output: 'out'\n    shell: 'touch started; {gate()}'\n") as process:
        until((box.folder / "started").exists)
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate()
    assert box.ends("stuck", "CANCELLED"), printed
