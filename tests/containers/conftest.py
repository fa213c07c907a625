"""Real podman, with a store of its own and an image that is built on the spot."""

import os
import shutil
import subprocess
import tarfile

import pytest

from tests.sandbox import skip_or_fail

IMAGE = "localhost/batch-tui-test"
_SETTINGS = """
[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
pull_policy = "never"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{root}/tmp"
"""
_STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = "{root}/graph"\nrunroot = "{root}/run"\n'


def pytest_itemcollected(item):
    if "podman" in item.fixturenames:
        item.add_marker("container")


class Podman:
    image = IMAGE

    def __init__(self, root):
        self.variables = {}
        for name, text in (("CONTAINERS_CONF", _SETTINGS), ("CONTAINERS_STORAGE_CONF", _STORAGE)):
            (root / name).write_text(text.format(root=root))
            self.variables[name] = str(root / name)

    def __call__(self, *arguments):
        command = ["podman", *map(str, arguments)]
        environment = os.environ | self.variables
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    def containers(self):
        return self("ps", "--all", "--quiet").split()


@pytest.fixture(scope="session")
def _podman(tmp_path_factory):
    if missing := [name for name in ("podman", "runc", "busybox") if not shutil.which(name)]:
        skip_or_fail(f"not installed: {', '.join(missing)}")
    root = tmp_path_factory.mktemp("p")
    with tarfile.open(root / "image.tar", "w", dereference=True) as archive:
        archive.add(shutil.which("busybox"), "bin/busybox")
        for name in ("sh", "echo", "cat", "env", "sleep", "touch", "ls"):
            link = tarfile.TarInfo(f"bin/{name}")
            link.type = tarfile.SYMTYPE
            link.linkname = "busybox"
            archive.addfile(link)
    podman = Podman(root)
    podman("import", "--quiet", "--change", 'CMD ["/bin/echo", "the default"]', root / "image.tar", IMAGE)
    return podman


@pytest.fixture
def podman(_podman, box):
    box.environment |= _podman.variables
    box.settings('kill_grace = "0.3s"')
    yield _podman
    left = _podman.containers()
    _podman("rm", "--all", "--force", "--time=0")
    assert not left
