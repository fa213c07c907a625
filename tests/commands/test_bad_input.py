"""Bad input gets one message with the place and the fix, exits 2, and stores nothing."""

import pytest

from tests.commands.in_process import run_cli
from tests.sandbox import Sandbox

FILES = {
    "broken.yaml": "taskGroups:\n  - taskSpec: [\n",
    "typo.yaml": "taskGroups:\n  - taskCuont: 3\n    taskSpec: {runnables: [{script: {text: ls}}]}\n",
    "negative.yaml": "taskGroups:\n  - taskCount: -3\n    taskSpec: {runnables: [{script: {text: ls}}]}\n",
    "empty.txt": "",
}


@pytest.fixture(scope="module")
def one_job(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("bad"))
    for name, text in FILES.items():
        (box.folder / name).write_text(text)
    box.ends(box.run("true", "align", task_count=2))
    yield box
    box.close()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("submit broken.yaml", "broken.yaml"),
        ("submit typo.yaml", "taskCount"),
        ("submit negative.yaml", "taskCount"),
        ("submit absent.yaml", "absent.yaml"),
        ("submit --dry-run broken.yaml", "broken.yaml"),
        ("run", "give either a command"),
        ("run --shell ls -- ls", "give either a command"),
        ("run --folder absent -- ls", "absent does not exist"),
        ("run --tasks -3 -- ls", "--tasks"),
        ("run --tasks 10000001 -- ls", "10,000,000"),
        ("run --each empty.txt -- ls", "empty.txt"),
        ("run --timeout soon -- ls", "write it like 90, 90s"),
        ("run --memory lots -- ls", "write it like 512M"),
        ("run --cpus nan -- ls", "not an amount"),
        ("run --cpus 5 -- ls", "`batch-tui quota set CPUS 5`, or shrink the job with --fit"),
        ("run --gpus 1.5 -- ls", "whole number"),
        ("run --need LICENCES -- ls", "LICENCES=2"),
        ("run --env NAME -- ls", "NAME=VALUE"),
        ("run --name 7 -- ls", "taken for an id"),
        ("run --priority 99999999999 -- ls", "priority"),
        ("run --gang --tasks 4 --parallel 2 -- ls", "all 4 tasks at once"),
        ("run --after 99 -- ls", "no job '99'"),
        ("run --after 1.0 -- ls", "whole job"),
        ("describe aling", "Did you mean 'align'?"),
        ("describe 1.2", "its tasks are 0 to 1"),
        ("describe 99999999999999999999999", "no job"),
        ("cancel 1.1-0", "backwards"),
        ("delete 1.0", "whole job"),
        ("logs 1.0 --attempt 1", "its only attempt is 0"),
        ("logs 1 --attempt 1", "attempt 1"),
        ("jobs --state runing", "Did you mean 'RUNNING'?"),
        ("jobs --on elsewhere", "no engine 'elsewhere'"),
        ("quota set CPUS -1", "0 or more"),
        ("quota set a/b 1", "not a quota name"),
        ("jbos", "Did you mean 'jobs'?"),
    ],
)
def test_it_is_refused(one_job, command, message):
    done = run_cli(one_job, *command.split(), status=2)
    assert message in done.stderr
    assert done.stderr.startswith("batch-tui: ")
    assert done.stdout == ""
    assert [job.state for job in one_job.client.jobs()] == ["SUCCEEDED"]


def test_bad_settings_name_their_file_and_start_nothing(box):
    box.settings("kill_grase = 3")
    message = box.cli("jobs", prepare=False, status=2).stderr
    assert "config.toml" in message
    assert "kill_grace" in message


def test_a_name_may_have_a_joined_emoji(box):
    name = "\U0001f469\u200d\U0001f52c lab"
    assert box.client.job(box.run("true", name, hold=True)).name == name
