"""A container's processes are not under the runner's, and are measured, guarded and paused all the same."""

from tests.containers.test_containers import is_up, shell, submit
from tests.sandbox import until


def status(podman):
    return podman("inspect", "--format", "{{.State.Status}}", *podman.containers()).strip()


def test_a_container_is_measured_and_can_be_paused_resumed_and_cancelled(box, podman):
    submit(box, shell(podman, "echo up; while :; do :; done"))
    is_up(box)
    until(lambda: box.client.usage("1").cpu_seconds > 0.2, "the container's CPU time")
    box.client.pause("1")
    until(lambda: status(podman) == "paused")
    box.client.resume("1")
    until(lambda: status(podman) == "running")
    box.client.pause("1")
    until(lambda: status(podman) == "paused")
    box.client.act("cancel", "1")
    box.ends("1", "CANCELLED")


def test_a_container_over_its_memory_is_killed(box, podman):
    box.settings("enforce_memory = true")
    hoard = "hoard=$(busybox yes | busybox head -c 60000000); sleep 600; echo ${#hoard}"
    submit(box, shell(podman, hoard), computeResource={"memoryMib": 50})
    assert box.ends("1", "FAILED").reason == "OUT_OF_MEMORY"
