"""These tests run tasks that fail, and check the cause that is given for each and how they are grouped."""

import random
import tarfile


def why_it_failed(box, shell):
    return box.ends(box.run(shell), "FAILED").why


def failure_groups(box, shell, items):
    job = box.run(shell, items=items, task_count=len(items))
    box.ends(job, "FAILED")
    return box.client.describe_job(job).failures


def test_a_missing_and_a_truncated_archive_are_two_groups(box):
    (box.folder / "reads").write_bytes(random.Random(0).randbytes(100_000))
    with tarfile.open(box.folder / "whole.tgz", "w:gz") as archive:
        archive.add(box.folder / "reads", "copy")
    (box.folder / "cut.tgz").write_bytes((box.folder / "whole.tgz").read_bytes()[:50_000])
    groups = failure_groups(box, "LC_ALL=C tar xzf {}", ["absent.tgz", "cut.tgz"])
    assert {group.line for group in groups} == {
        "tar (child): absent.tgz: Cannot open: No such file or directory",
        "gzip: stdin: unexpected end of file",
    }


def test_a_launchers_closing_line_is_not_the_cause(box):
    (box.folder / "launch.py").write_text(
        "import subprocess, sys\nsubprocess.run([sys.executable, '-c', '1 / 0'], check=True)\n"
    )
    closing = "ERROR conda.cli.main_run:execute(148): `conda run python` failed. (See above for error)"
    why = why_it_failed(box, f"python launch.py || {{ echo '{closing}' >&2; exit 1; }}")
    assert "exit 1: ZeroDivisionError: division by zero" in why


def test_a_progress_bar_is_not_the_cause(box):
    why = why_it_failed(box, r"printf '\r 40%%|####      | 40/100 [00:01<00:02, 31.0it/s]' >&2; exit 3")
    assert "exit 3, no error printed" in why


def test_a_small_task_that_is_killed_is_not_said_to_be_out_of_memory(box):
    why = why_it_failed(box, "kill -9 $$")
    assert "SIGKILL" in why
    assert "memory" not in why


def test_a_task_that_asks_for_input_is_told_that_there_is_none(box):
    why = why_it_failed(box, "python -c 'input(\"Overwrite? \")'")
    assert "EOFError" in why
    assert "tasks have no stdin" in why


def test_errors_that_differ_only_by_the_item_are_one_group(box):
    shell = 'echo "Error: sample {} has no reads" >&2; exit 1'
    groups = failure_groups(box, shell, ["liver", "lung", "a", "1"])
    assert [group.count for group in groups] == [4]


def test_a_command_that_cannot_be_run_gets_the_likely_cause(box):
    script = box.folder / "windows.sh"
    script.write_bytes(b"#!/bin/sh\r\necho hello\r\n")
    script.chmod(0o755)
    assert "Windows line ends" in box.cli("run", "--wait", "--", "./windows.sh", status=1).stderr
    script.write_bytes(b"#!/usr/bin/env bash\r\necho hello\r\n")
    assert "Windows line ends" in why_it_failed(box, "./windows.sh")
    said = box.cli("run", "--wait", "--", "echo a | wc -l", status=1).stderr
    assert said.count("note:") == 1
    assert said.endswith("Did you mean --shell?\n")


def test_the_why_line_says_what_sets_the_failed_tasks_apart(box):
    grid = ["--param", "model=mlp,cnn", "--param", "seed=1..6"]
    box.cli("run", *grid, "--wait", "--", "test", "{model}", "=", "mlp", status=1)
    assert "ll have model=cnn" in box.client.why("1").text
