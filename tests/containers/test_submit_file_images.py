"""`container_image` and `docker_image`."""

from tests.htcondor.sites import Here


def test_the_executable_and_inputs_go_into_the_container(podman, box):
    site = Here(box)
    script = '#!/bin/sh\ncat data - > result\necho "$1 $A" $(ls /bin/busybox /etc/debian_version)\nexit 3\n'
    site.write({"work": script, "data": "data ", "in": "stdin"})
    assert not site.job(f"""
        container_image = docker://{podman.image}
        executable = work
        arguments = "'two words'"
        environment = A=1
        transfer_input_files = data
        input = in
        output = out
        queue
    """).succeeded
    assert site.read("out") == "two words 1 /bin/busybox\n"
    assert site.read("result") == "data stdin"
    assert box.task(site.id).exit_code == 3


def test_the_docker_universe_runs_the_images_own_programs(podman, box):
    site, head = Here(box), f"universe = docker\ndocker_image = {podman.image}\noutput = out\n"
    assert site.job(f"{head}queue").succeeded
    assert site.read("out") == "the default\n"
    assert site.job(f"{head}executable = /bin/echo\narguments = inside\nqueue").succeeded
    assert site.read("out") == "inside\n"


def test_cancelling_a_dag_removes_its_containers(podman, box):
    site = Here(box)
    site.write({"a.sub": f"container_image = docker://{podman.image}\nshell = echo up; sleep 300\nqueue\n"})
    site.start("JOB A a.sub\n")
    box.prints(box.client.describe_job(site.id).nodes[0].job, "up")
    site.cancel()
    box.ends(site.id, "CANCELLED")
    assert not podman.containers()
