"""These tests run the same files here and on a real pool.

They compare the runs of each node, success, rescue files, events and outputs.
"""

import inspect
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from batch_backend.model.states import Action
from tests.htcondor import dag_cases, job_cases
from tests.htcondor.sites import Here, OnPool
from tests.sandbox import Sandbox

CASES = {
    name: case
    for module in (dag_cases, job_cases)
    for name, case in vars(module).items()
    if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
}


@pytest.fixture(scope="module")
def shared_box(tmp_path_factory):
    """Yield one daemon for all the cases, each of which has its own folder."""
    box = Sandbox(tmp_path_factory.mktemp("cases"))
    yield box
    box.close()


@pytest.mark.parametrize("name", CASES)
def test_here(name, shared_box):
    try:
        CASES[name](Here(shared_box, shared_box.folder / name))
    finally:  # what a failed case leaves running would take the CPUs of the next
        if unfinished := [job.id for job in shared_box.client.jobs() if not job.state.finished]:
            shared_box.client.act(Action.CANCEL, *unfinished)


def _observed(name, site):
    """Return what the case observed at the site, or the traceback of its failure."""
    try:
        CASES[name](site)
    except AssertionError:
        return f"{type(site).__name__}: {traceback.format_exc()}"
    return site.observations


@pytest.mark.timeout(900)
@pytest.mark.cluster_settings("NUM_CPUS = 48\nMEMORY = 49152\nJOB_DEFAULT_REQUESTDISK = 1024")
def test_a_pool_agrees(pool, box, tmp_path):
    """DAGMan mostly sleeps, so its cases run side by side."""
    with ThreadPoolExecutor(16) as threads:
        on_pool = {name: threads.submit(_observed, name, OnPool(pool, tmp_path / name)) for name in CASES}
        here = {name: _observed(name, Here(box, box.folder / name)) for name in CASES}
    differences = [
        f"{name}\nhere: {here[name]}\npool: {future.result()}"
        for name, future in on_pool.items()
        if future.result() != here[name]
    ]
    assert not differences, "\n\n".join(differences)
