"""Docker and podman differ in what a name and a user mean. The runtime here is a script that answers."""

import os

import pytest

from batch_backend.runner import containers
from batch_backend.runner.protocol import MARKER, ContainerStep


def command(tmp_path, answers, image, **fields):
    program = tmp_path / "runtime"
    program.write_text(f"#!/bin/sh\n{answers}")
    program.chmod(0o755)
    plain = ContainerStep(
        runtime=str(program),
        podman=False,
        environment={},
        flags=[],
        variables={},
        secrets=[],
        gpus="",
        in_folder=False,
    )
    return containers.arguments(plain | fields, 0, [image], {MARKER: "marker"})


@pytest.mark.parametrize(
    ("image", "given"),
    [
        ("pytorch/pytorch", "docker.io/pytorch/pytorch"),
        ("ubuntu:22.04", "docker.io/ubuntu:22.04"),
        ("mine", "mine"),
        ("quay.io/org/image", "quay.io/org/image"),
        ("localhost/image", "localhost/image"),
        ("registry:5000/image", "registry:5000/image"),
        ("oci-archive:image.tar", "oci-archive:image.tar"),
    ],
)
def test_for_podman_a_name_with_no_registry_is_on_docker_hub_unless_it_is_here(tmp_path, image, given):
    only_mine_exists = '[ "$*" = "image exists mine" ]'
    assert command(tmp_path, only_mine_exists, image, podman=True)[-1] == given
    assert command(tmp_path, only_mine_exists, image)[-1] == image


@pytest.mark.parametrize(("options", "is_kept"), [("[name=seccomp]", True), ("[name=rootless]", False)])
def test_only_a_docker_with_a_privileged_daemon_is_told_our_user(tmp_path, options, is_kept):
    flag = f"--user={os.getuid()}:{os.getgid()}"
    assert (flag in command(tmp_path, f"echo '{options}'", "app", in_folder=True, flags=[flag])) == is_kept
