"""These tests check that a bug in a background task is logged, and stops nothing else."""

import asyncio
import warnings

import pytest

from batch_backend.engines.common.background import Background
from batch_backend.engines.local import housekeeping
from batch_backend.engines.local.actions import LocalActions
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.dispatcher import Dispatcher
from batch_backend.engines.local.hooks import FinishHook
from batch_backend.engines.local.housekeeping import Housekeeper
from batch_backend.engines.local.intake import Intake
from batch_backend.engines.local.survey import Survey
from batch_backend.home import Home
from batch_backend.model.queries import ActionRequest
from batch_backend.model.settings import Settings
from batch_backend.model.spec import Submission
from batch_backend.model.states import Action
from tests.common.remote import eventually, spec

pytestmark = pytest.mark.anyio


@pytest.fixture
async def dispatcher(tmp_path):
    """Give a dispatcher with no runner, so that no task starts."""
    dispatcher = Dispatcher(Context(Home(tmp_path), Settings(on_finish="true", gpus=[])))
    yield dispatcher
    dispatcher.close()


async def fail():
    raise RuntimeError("a bug")


async def test_a_failure_is_logged_and_the_other_tasks_go_on(caplog):
    async with Background() as background:
        other = background.start("the other", asyncio.Event().wait())
        await background.start("the first", fail())
        assert "the first failed" in caplog.text
        assert not other.done()
    assert other.cancelled()


async def test_a_task_that_never_began_is_cancelled_without_a_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        async with Background() as background:
            background.start("the late one", fail())
    assert not caught


async def test_an_error_in_the_block_comes_out_as_it_is():
    with pytest.raises(RuntimeError, match="a bug"):
        async with Background():
            await fail()


async def test_the_housekeeper_goes_on_after_a_bug(dispatcher, monkeypatch, caplog):
    monkeypatch.setattr(housekeeping, "_SWEEP_INTERVAL", 0.01)
    housekeeper = Housekeeper(dispatcher)
    monkeypatch.setattr(dispatcher.context.store.submissions, "trash", lambda count: [1])
    monkeypatch.setattr(housekeeper, "_sweep", lambda jobs: fail())
    async with Background() as background:
        task = background.start("the housekeeper", housekeeper.run())
        await eventually(lambda: task.done() or len(caplog.records) > 1)
        assert not task.done()
    assert "RuntimeError: a bug" in caplog.text


async def test_the_finish_hook_goes_on_after_a_bug(dispatcher, caplog):
    surveys = [Survey(Submission(spec=spec(), hold=True), problems=[], notes=[]) for _ in range(2)]
    jobs = [Intake(dispatcher).submit(survey).id for survey in surveys]
    cancel = ActionRequest(action=Action.CANCEL, targets=jobs)
    await LocalActions(dispatcher, Housekeeper(dispatcher)).act(cancel, request_id=None)
    history = dispatcher.context.store.history
    dispatcher.configure(Settings(on_finish="no program takes \0", gpus=[]))
    async with Background() as background:
        task = background.start("the hook", FinishHook(dispatcher).run())
        await eventually(lambda: task.done() or not history.next_awaiting_hook())
        assert not task.done()
    assert caplog.text.count("ValueError: embedded null byte") == 2
    for job in jobs:
        assert "The on_finish command could not be run" in history.events(int(job))[-1].description
