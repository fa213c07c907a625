"""What is installed works away from the checkout, and loads no more than it needs."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def loaded_by(statement):
    listing = run(
        sys.executable,
        "-c",
        f"import sys\nbefore = {{*sys.modules}}\n{statement}\nprint(*{{*sys.modules}} - before)",
    )
    return {name.partition(".")[0] for name in listing.split()}


def test_no_command_loads_the_dashboard_or_the_server():
    every_verb = "from batch_tui.cli import cli\nfor v in cli.list_commands(None): cli.get_command(None, v)"
    assert not loaded_by(every_verb) & {"textual", "fastapi", "uvicorn", "sqlite3", "psutil", "yaml"}


def test_the_runner_loads_the_standard_library_alone():
    assert loaded_by("import batch_backend.runner.__main__") - sys.stdlib_module_names == {"batch_backend"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory, pytestconfig):
    """The sources as they are now, committed or not."""
    root, copy = pytestconfig.rootpath, tmp_path_factory.mktemp("repository")
    for folder in ("backend", "tui", "examples"):
        shutil.copytree(
            root / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / file, copy)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m sources"):
        run("git", *step.split(), cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, as a release is."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, repository)
    return next(dist.glob("*.whl"))


@pytest.mark.timeout(600)
def test_the_wheel_holds_every_file_of_both_packages(repository, wheel):
    expected = {
        os.path.relpath(f"{folder}/{name}", repository / source)
        for source in ("backend", "tui")
        for folder, _, names in os.walk(repository / source, followlinks=True)
        for name in names
    }
    assert "batch_tui/examples/gang.yaml" in expected
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.thorough
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pipx_installs_a_working_command(box, tmp_path, pytestconfig, repository, wheel, source):
    environment = box.environment | {
        "PIPX_BIN_DIR": str(tmp_path / "BIN_DIR"),
        "PIPX_MAN_DIR": str(tmp_path / "MAN_DIR"),
        "PIPX_HOME": str(repository.with_name("pipx")),
        "PIP_CONSTRAINT": str(pytestconfig.rootpath / "constraints.txt"),
    }
    what = wheel if source == "wheel" else f"git+file://{repository}"
    run(sys.executable, "-m", "pipx", "install", f"--suffix=-{source}", what, env=environment, cwd=box.folder)
    command = tmp_path / "BIN_DIR" / f"batch-tui-{source}"
    (example,) = repository.with_name("pipx").glob(f"venvs/*-{source}/lib/*/*/batch_tui/examples/fetch.yaml")
    run(command, "submit", "--wait", example, env=environment, cwd=box.folder)
    assert "done: 10 samples" in run(command, "logs", "fetch.7", env=environment, cwd=box.folder)
    assert all("pipx" in process.cmdline()[0] for process in box.processes())
