"""This module drives other local queues.

Each runs N x `sh -c true`, two at a time, and keeps every task's output.
"""

import importlib.util
import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

_HYPERQUEUE = """
import sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client, job = cluster.client(), Job()
    for _ in range(int(sys.argv[1])):
        job.program(["sh", "-c", "true"])
    assert client.wait_for_jobs([client.submit(job)])
"""
_PUEUE = """
export HOME=$PWD XDG_CONFIG_HOME=$PWD XDG_DATA_HOME=$PWD XDG_RUNTIME_DIR=$PWD
pueued & trap 'pueue shutdown; wait' EXIT
until pueue parallel 2; do sleep 0.01; done
for i in $(seq $1); do pueue add -- true; done
while pueue status --json | grep -qE '"(Queued|Running)":'; do sleep 0.05; done
"""
_SPOOLER = """
export TS_SOCKET=$PWD/socket TMPDIR=$PWD
tsp -S 2; trap 'tsp -K' EXIT
for i in $(seq $1); do tsp sh -c true; done
tsp -w
"""


class Peer(NamedTuple):
    """A `Peer` is another queue, with a script that runs the tasks on it."""

    name: str
    script: str
    """`sh` runs it in an empty folder, with the number of tasks as `$1`."""
    max_tasks: int = 10**9
    """A slow peer gets fewer tasks, as its rate is what counts."""

    def command(self, tasks: int) -> list[str]:
        script = f"set -e; cd $(mktemp -d -p $PWD); exec >said 2>&1\n{self.script}"
        return ["sh", "-c", script, self.name, str(tasks), sys.executable, _HYPERQUEUE]


XARGS = Peer("xargs", "seq $1 | xargs -P2 -n1 sh -c 'exec >$0.0 2>$0.1; true'")
_BY_PROGRAM = {
    "tsp": Peer("task-spooler", _SPOOLER, 2000),
    "parallel": Peer("GNU parallel", "seq $1 | parallel -j2 --joblog log --results 'r/{}' 'true #{}'", 1000),
    "pueue": Peer("pueue", _PUEUE, 40),
}


def installed() -> Iterator[Peer]:
    yield from (peer for program, peer in _BY_PROGRAM.items() if shutil.which(program))
    if importlib.util.find_spec("hyperqueue"):
        yield Peer("HyperQueue (embedded, not durable)", '"$2" -c "$3" $1', 2000)
