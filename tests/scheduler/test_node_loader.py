"""These tests cover the node loader's background tasks."""

import asyncio

import pytest

from batch_backend.engines.local.htcondor import node_loader
from batch_backend.formats.htcondor.source import CommandNotRun
from tests.scheduler.dag_rig import DagRig


@pytest.mark.parametrize("slow", [False, True], ids=["quick read", "slow read"])
def test_an_error_in_a_read_is_logged_and_the_node_is_read_again(slow, tmp_path, monkeypatch, caplog):
    (tmp_path / "one.sub").write_text("executable = a\nqueue")
    rig = DagRig()
    rig.submit_dag("JOB A one.sub", tmp_path)
    errors = [RuntimeError("a bug in the reader")]
    real_read = node_loader._read

    def read(load, *, run_commands):
        if slow and not run_commands:
            raise CommandNotRun
        if errors:
            raise errors.pop()
        return real_read(load, run_commands=run_commands)

    async def load_every_node():
        rig.dispatcher.nodes_waiting = asyncio.Event()
        rig.dispatcher.nodes_waiting.set()
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            loading = tasks.create_task(node_loader.NodeLoader(rig.dispatcher).run())
            while rig.state.to_prepare:
                await asyncio.sleep(0.001)
            loading.cancel()

    monkeypatch.setattr(node_loader, "_read", read)
    monkeypatch.setattr(node_loader, "_RETRY_SECONDS", 0)
    asyncio.run(load_every_node())
    assert "nodes could not be prepared" in caplog.text
    assert "a bug in the reader" in caplog.text
    assert rig.job_state(1) == "SCHEDULED"
