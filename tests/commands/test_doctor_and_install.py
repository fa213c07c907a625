"""These tests give `doctor` and `daemon install` a PATH with only stand-ins for the system's programs."""

import configparser
import os
import shlex
import subprocess

import pytest

from batch_backend.doctor import run_checks
from tests.sandbox import alive, until


@pytest.fixture
def program(box, tmp_path, monkeypatch):
    """Return a function that puts a shell script on an otherwise empty PATH. Each logs how it was called."""
    folder = tmp_path / "bin 100%"
    folder.mkdir()
    for name, value in {"PATH": str(folder), "XDG_CONFIG_HOME": str(tmp_path / "config")}.items():
        box.environment[name] = value
        monkeypatch.setenv(name, value)

    def write(name, script=""):
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {box.folder}/calls\n{script}\n')
        (folder / name).chmod(0o755)

    return write


def findings(box, status):
    return {check["name"]: check for check in box.json("doctor", status=status, prepare=False)}


def test_a_new_machine_has_no_problem_and_gets_no_daemon(box, program):
    checks = findings(box, 0)
    assert checks["daemon"]["status"] == "ok"
    assert "daemon install" in checks["boot"]["remedy"]
    assert not box.processes()


def test_each_problem_has_its_cause_and_a_remedy(box, program):
    box.settings('min_free_disk = "900T"\n[engines.slurm]\n')
    program("nvidia-smi", "echo Driver/library version mismatch; exit 18")
    program("podman", "echo no runtime >&2; exit 125")
    checks = findings(box, 1)
    causes = {
        "disk": "no task starts",
        "GPUs": "mismatch",
        "containers": "no runtime",
        "cluster tools": "squeue",
    }
    for name, cause in causes.items():
        assert cause in checks[name]["text"]
        assert checks[name]["remedy"]
    box.settings("\nkill_grace = 'soon'")
    assert "line 2" in findings(box, 1)["settings"]["text"]


def test_a_file_that_blocks_does_not_hang_the_doctor(box, program):
    settings = box.home / "config.toml"
    settings.unlink()
    os.mkfifo(settings)
    checks = {check.name: check for check in run_checks(box.home, seconds=1)}
    os.close(os.open(settings, os.O_RDWR))  # lets the threads that wait for it end
    assert checks["settings"].text == "no answer in 1s"
    assert checks["settings"].status == "problem"


def test_without_systemd_install_gives_a_crontab_line_that_starts_the_daemon(box, program):
    line = box.cli("daemon", "install", status=1, prepare=False).stderr.splitlines()[-1]
    command = line.removeprefix("@reboot ").replace("\\%", "%")  # as cron reads it
    subprocess.run(["/bin/sh", "-c", command], env={"PATH": os.defpath}, check=True)
    assert box.json("daemon", "status", prepare=False)["running"]


def test_the_installed_unit_starts_the_daemon_until_it_is_removed(box, program):
    program("systemctl")
    program("loginctl", "echo Access denied >&2; exit 1")
    printed = box.cli("daemon", "install", "--print", prepare=False).stdout
    assert not (box.folder / "calls").exists()
    installed = box.json("daemon", "install", prepare=False)
    assert "Access denied" in installed["notes"][0]
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(installed["unit"])
    assert unit["Service"]["KillMode"] == "process"
    assert "bin 100%%" in printed
    name = os.path.basename(installed["unit"])
    assert f"systemctl --user enable --now {name}" in (box.folder / "calls").read_text()

    subprocess.run(shlex.split(unit["Service"]["ExecStart"]), check=True)
    pid = box.json("daemon", "status", prepare=False)["pid"]
    box.cli("daemon", "stop", prepare=False)
    until(lambda: not alive(pid))
    box.cli("jobs", prepare=False)
    assert f"reload-or-restart {name}" in (box.folder / "calls").read_text()

    assert box.json("daemon", "uninstall", prepare=False)["removed"]
    assert not os.path.exists(installed["unit"])
    assert box.json("daemon", "status", prepare=False)["running"]
