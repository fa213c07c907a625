"""The manual's examples are tried: `sh` blocks are run, and `console` blocks are parsed."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from batch_backend.formats.settings import read_settings
from batch_tui.cli import cli
from batch_tui.keys import Keymap
from tests.test_transcripts import TRANSCRIPTS

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").rglob("*.md"))]
PAGES_NOT_TYPED = [page for page in PAGES if page not in TRANSCRIPTS]


def blocks(language, containing="", pages=PAGES):
    """Return the manual's code blocks in this language that contain some text, as test parameters."""
    found = []
    for page in pages:
        texts = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        for number, text in enumerate(texts):
            if containing in text:
                found.append(pytest.param(text, id=f"{page.stem}-{number}"))
    return found


def scripts(page):
    """Return the page's shell examples that use batch-tui, in order."""
    return [
        text for text in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL) if "batch-tui " in text
    ]


def parsed(line):
    """Return the parameters that the words after `batch-tui` give. Wrong words raise."""
    words = shlex.split(line, comments=True)
    command = cli.get_command(None, words[0])
    if not command:
        return cli.make_context("batch-tui", words).params
    arguments = words[1:]
    if arguments and arguments[0] in getattr(command, "commands", {}):
        command = command.commands[arguments.pop(0)]
    return command.make_context("batch-tui", arguments).params


@pytest.mark.parametrize("page", filter(scripts, PAGES), ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(box, page):
    shutil.copytree(ROOT / "examples", box.folder / "examples")
    box.prepare()
    environment = box.environment | {"TMPDIR": str(box.folder)}
    for script in scripts(page):
        jobs_before = {job.id for job in box.client.jobs()}
        done = subprocess.run(["bash", "-ec", script], cwd=box.folder, env=environment, capture_output=True)
        assert done.returncode == 0, (script, done.stderr)
        assert {job.id for job in box.client.jobs()} != jobs_before, script


@pytest.mark.parametrize("session", blocks("console", "$ batch-tui", PAGES_NOT_TYPED))
def test_the_options_in_a_console_example_exist(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "files.txt").touch()
    for line in re.findall(r"^\$ batch-tui (.*)", session, re.MULTILINE):
        assert parsed(line), line


def test_the_commands_and_options_for_users_of_other_tools_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "coming-from.md").read_text()
    our_cells = re.findall(r"^\| .* \| (.*) \|$", page.replace("\\|", ""), re.MULTILINE)
    lines = re.findall(r"batch-tui ([^`]+)`", "\n".join(our_cells))
    lines += [
        f"run {options} -- true" for options in re.findall(r"`(--[a-z-]+ [^`]+)`", "\n".join(our_cells))
    ]
    assert len(lines) > 50
    for line in lines:
        assert parsed(line), line


@pytest.mark.parametrize("text", blocks("toml"))
def test_example_settings_are_accepted(text, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    settings = read_settings(tmp_path)
    assert settings.model_fields_set
    assert Keymap(settings.dashboard.keys).key("help") == "?"


@pytest.mark.parametrize("text", blocks("yaml"))
def test_an_example_job_file_would_run(box, text):
    assert box.json("submit", "-", "--dry-run", input=text)["problems"] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md")]
    assert [page for page in pages if f"]({page})" not in readme] == []


def test_every_command_and_option_is_in_the_reference():
    reference = (ROOT / "docs" / "reference" / "commands.md").read_text()
    missing = []
    for verb in cli.list_commands(None):
        names = [parameter.opts[-1] for parameter in cli.get_command(None, verb).params]
        options = [name for name in names if name.startswith("--")]
        missing += [word for word in (verb, *options) if word not in reference]
    assert missing == []
