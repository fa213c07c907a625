"""This test takes the steps of the page "The morning after", on a Slurm cluster with real accounts."""

import re
import shlex
import subprocess
from contextlib import closing

import pytest

from tests.dashboard.driving import dashboard, fill
from tests.engines.rig import On
from tests.sandbox import TIMEOUT, until
from tests.test_transcripts import ROOT, steps

PAGE = ROOT / "docs" / "how-to" / "morning-after.md"
FIT = """#!/bin/sh
echo "fitting $1, seed $2"
case $2 in
    2|5|7) [ "$SLURM_MEM_PER_NODE" = 200 ] || { echo "MemoryError: cannot allocate the batch" >&2; exit 1; };;
    4) [ -e seed-4.csv ] || { echo "FileNotFoundError: seed-4.csv" >&2; exit 2; };;
esac
echo "$1 $2" >> done
"""


@pytest.fixture
def on(box, accounted_slurm):
    with closing(On(box, "slurm", accounted_slurm)) as on:
        yield on


def take(on, step):
    """Run a command of the page, which must print what is shown. There, `...` stands for any text."""
    command, shown = step
    done = subprocess.run(
        ["bash", "-c", f"{command} 2>&1"],
        cwd=on.folder,
        env=on.environment,
        stdout=subprocess.PIPE,
        text=True,
        timeout=TIMEOUT,
    )
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.match(pattern, " ".join(done.stdout.split())), (command, done.stdout)


async def look_in_the_dashboard(on):
    async with dashboard(on.box, engine="slurm") as person:
        await person.sees("sweep +✗ failed", "large +✗ failed", within="jobs")
        assert "pause" not in person.text
        await person.press("/", *"sweep", "enter")
        await person.is_on("sweep")
        await person.press("enter")
        await person.is_on("×3 ✗ MemoryError", "tasks")
        await person.sees("fitting small, seed 2", "same file as stdout")
        await person.press("r")
        await person.sees("Tasks +2, 5, 7", "--array=2,5,7")
        await person.press("escape", "escape", "S")
        await person.sees("Memory as in its file", "Site +such as partition", "Starts now|Would wait")
        await person.press("escape", "escape")
        await person.sees("large", within="jobs")
        await person.press("/", *"large", "enter")
        await person.is_on("large")
        await person.sees("no output was found")
        await person.press("C")
        await person.sees("Error log")
        await fill(person, log="run/%j.log")
        await person.press("enter")
        await person.sees("no task has such a log")
        await person.press("escape", "r")
        await person.sees("could not be recovered", "Command .*--output=run 2/")
        await fill(person, command="sbatch -o 'run 2/%j.log' sweep.sbatch large")
        await person.sees("Reruns 1 task", "--array=4")


@pytest.mark.anyio
@pytest.mark.cluster_settings("FirstJobId=4710")
async def test_the_page_can_be_followed(on):
    script, other_command = re.findall(r"```bash\n(.*?)```", PAGE.read_text(), re.DOTALL)
    submit, during_outage, *morning = steps(PAGE)
    on.write("sweep.sbatch", script)
    on.write("fit", FIT)
    for folder in ("logs", "run 2"):
        (on.folder / folder).mkdir()

    # The first job is held, or its tasks would take the id that the page gives to the second.
    on.tool("sbatch", "--hold", *shlex.split(other_command)[1:])
    take(on, submit)
    on.tool("scontrol", "release", "4710")
    on.cluster.forget()
    on.cluster.stop_accounts()
    take(on, during_outage)
    on.cluster.start_accounts()
    until(lambda: [job.counts.get("FAILED") for job in on.client.jobs()] in ([4, 1], [1, 4]))
    until(lambda: all(group.line for group in on.client.describe_job("4711").failures))

    await look_in_the_dashboard(on)
    for step in morning:
        take(on, step)
    assert sorted(on.lines("done")) == ["large 3", "large 4", *(f"small {seed}" for seed in range(1, 9))]
    assert {job.id: job.state for job in on.client.jobs()} == {"4710": "SUCCEEDED", "4711": "SUCCEEDED"}
