"""These tests hold `Executor` to the contract of `concurrent.futures`, with real tasks.

A function that a task runs is defined inside its test, so that it is pickled whole.
"""

import asyncio
import concurrent.futures as cf
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import urllib.error
from functools import partial
from pathlib import Path

import pytest

from batch_backend.futures import Executor, RemoteTraceback, TaskFailed
from batch_backend.model.errors import BadInput, NotFound
from batch_backend.model.states import Action
from tests.sandbox import TIMEOUT, until


@pytest.fixture
def executor(box):
    """Yield a function that makes executors. Whatever they still run at the end is stopped."""
    made = []

    def make(*arguments, **options):
        box.prepare()
        made.append(Executor(*arguments, **options))
        return made[-1]

    yield make
    box.open()
    for each in made:
        each.shutdown(cancel_futures=True)


def gated():
    """Return a function that returns its argument once the file `go` exists."""

    def wait_for_go(value=None):
        while not os.path.exists("go"):
            time.sleep(0.02)
        return value

    return wait_for_go


def test_calls_maps_errors_and_kills_on_every_engine(on, executor):
    if on.engine == "gcp":
        with pytest.raises(BadInput, match="cannot run on gcp"):
            executor(on.engine)
        return
    pool = executor(on=on.engine)
    factor = 3

    def work(n):
        if n == 1:
            raise KeyError(n)
        if n == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return n * factor, sys.executable, os.getcwd()

    futures = pool.submit_array(work, [5, 1, 2])
    assert futures[0].result(TIMEOUT) == (15, sys.executable, str(on.folder))
    assert repr(futures[1].exception(TIMEOUT)) == "KeyError(1)"
    killed = futures[2].exception(TIMEOUT)
    assert isinstance(killed, TaskFailed)
    assert "SIGKILL" in str(killed)
    assert f"{futures[2].job}.2" in str(killed)
    assert [task.params for task in on.client.tasks(futures[0].job)] == [{"n": "5"}, {"n": "1"}, {"n": "2"}]

    (calls,) = on.home.rglob("calls")
    assert {path.stat().st_mode & 0o077 for path in [calls.parent, calls, *calls.rglob("*")]} == {0}
    on.ends(futures[0].job, "FAILED")
    assert on.client.act(Action.DELETE, futures[0].job)[0].applied
    until(lambda: not calls.parent.exists())
    until(lambda: not any("calls" in folders for _, folders, _ in os.walk(on.home)))


def test_a_map_is_one_job_whose_values_come_in_order(box, executor):
    pool = executor(label={"team": "a"})
    assert isinstance(pool, cf.Executor)
    assert list(pool.map(lambda base, exponent: base**exponent, [2, 3, 4], iter([3, 2, 1, 0]))) == [8, 9, 4]
    assert list(pool.map(abs, [])) == []
    (job,) = box.client.jobs()
    assert job.name == "lambda"
    assert job.task_count == 3
    assert box.task(job.id, 1).params == {"base": "3", "exponent": "2"}
    assert box.client.describe_job(job).spec.labels["team"] == "a"


def test_a_chunk_shares_a_task(box, executor):
    assert list(executor().map(divmod, range(7), [2] * 7, chunksize=3)) == [divmod(n, 2) for n in range(7)]
    assert [task.params["calls"] for task in box.client.tasks("divmod")] == ["0-2", "3-5", "6-6"]


def test_any_arguments_become_parameters_with_no_note(box, executor, caplog):
    pool = executor()

    def train(data, /, rate, *more, X=0, **rest):  # noqa: N803
        return data, rate, more, X, rest

    odd = "a\0b\n$(touch hacked) {rate}"
    cases = [
        (partial(train, odd), (0.5,), {}, {"rate": "0.5"}),
        (
            train,
            (odd, Path("/a b"), None),
            {"X": 1},
            {"data": r"a\x00b\n$(touch hacked) {rate}", "rate": "/a b", "arg2": "None", "X": "1"},
        ),
        (train, (1, 2), {"X": 3, "x": 4}, {"arg0": "1", "arg1": "2", "arg2": "3", "arg3": "4"}),
        (train, (1, 2), {"a=b": 3}, {"arg0": "1", "arg1": "2", "arg2": "3"}),
        (max, (list(range(10**5)),), {}, {"arg0": "[0, 1, 2, 3, 4, 5, ...]"}),
        (dict, (), {}, {}),
    ]
    futures = [pool.submit(function, *args, **kwargs) for function, args, kwargs, _ in cases]
    for future, (function, args, kwargs, params) in zip(futures, cases, strict=True):
        assert future.result(TIMEOUT) == function(*args, **kwargs)
        assert box.task(future.job).params == params
    assert caplog.messages == []
    assert not (box.folder / "hacked").exists()


def test_an_exception_comes_back_as_itself_with_its_traceback(box, executor):
    class Diverged(ArithmeticError):
        def __init__(self, step, *, loss):
            super().__init__(f"loss {loss} at step {step}")
            self.step = step

    def train():
        raise Diverged(7, loss="nan")

    future = executor().submit(train)
    with pytest.raises(Diverged, match=r"^loss nan at step 7$") as caught:
        future.result(TIMEOUT)
    assert caught.value.step == 7
    assert isinstance(caught.value.__cause__, RemoteTraceback)
    shown = "".join(traceback.format_exception(caught.value))
    assert 'raise Diverged(7, loss="nan")' in shown
    assert "calls.py" not in shown
    assert "loss nan at step 7" in future.why()


def test_unusual_exceptions_keep_their_kind_and_their_words(executor):
    class Prefixed(Exception):
        def __init__(self, name):
            super().__init__(f"bad {name}")

    makers = [
        lambda: Prefixed("x"),
        lambda: FileNotFoundError(2, "No such file", "a.txt"),
        lambda: json.JSONDecodeError("Expecting value", "{", 1),
        lambda: subprocess.CalledProcessError(3, ["ls"]),
        lambda: urllib.error.URLError("refused"),
        lambda: ExceptionGroup("two", [KeyError(1), OSError()]),
        lambda: ValueError(object),
        lambda: SystemExit(3),
        lambda: SystemExit(0),
    ]

    def fail(make):
        raise make()

    for make, future in zip(makers, executor().submit_array(fail, makers), strict=True):
        error = future.exception(TIMEOUT)
        assert type(error) is type(make())
        assert str(error) == str(make())


def test_what_cannot_be_pickled_is_an_error_that_says_so(box, executor):
    pool = executor()
    with pytest.raises(TypeError, match="pickle"):
        pool.submit(print, threading.Lock())
    assert list(box.client.jobs()) == []
    assert list((box.home / "jobs").iterdir()) == []

    def fail():
        raise ValueError("locked", threading.Lock())

    with pytest.raises(TypeError, match="cannot pickle"):
        pool.submit(lambda: threading.Lock()).result(TIMEOUT)
    with pytest.raises(TaskFailed, match=r"cannot be pickled: ValueError: \('locked'"):
        pool.submit(fail).result(TIMEOUT)


def test_a_task_that_is_stopped_says_why(box, executor):
    def eat():
        held = b"x" * 200_000_000
        time.sleep(600)
        return held

    late = executor(timeout=0.3).submit(time.sleep, 600)
    greedy = executor(memory="60M", enforce_memory=True).submit(eat)
    silent = executor().submit(os._exit, 0)
    cancelled = executor().submit(time.sleep, 600)
    until(cancelled.running)
    box.cli("cancel", cancelled.job)
    assert "time limit" in str(late.exception(TIMEOUT))
    assert greedy.exception(TIMEOUT).reason == "OUT_OF_MEMORY"
    assert "exited with 0 before the call returned" in str(silent.exception(TIMEOUT))
    assert "Cancelled by request" in str(cancelled.exception(TIMEOUT))


def test_a_retry_replaces_the_result_of_the_attempt_before(executor):
    def flaky(ending):
        if os.environ["BATCH_TASK_RETRY_ATTEMPT"] == "0":
            raise ValueError("first")
        return ending()

    recovers, dies = executor(retries=1).submit_array(flaky, [lambda: "second", lambda: os._exit(1)])
    assert recovers.result(TIMEOUT) == "second"
    assert isinstance(dies.exception(TIMEOUT), TaskFailed)


def test_wait_and_as_completed_see_ends_and_cancels(box, executor):
    pool = executor(parallel=1)
    running, waiting, last = pool.submit_array(gated(), "abc")
    quick = pool.submit(abs, -1)
    assert cf.wait([running, quick], TIMEOUT, cf.FIRST_COMPLETED).done == {quick}
    until(running.running)
    assert not running.cancel()
    assert not waiting.running()
    assert waiting.cancel()
    assert waiting.cancel()
    assert box.task(waiting.job, 1).state == "CANCELLED"
    completed = cf.as_completed([last, waiting, running], TIMEOUT)
    assert next(completed) is waiting
    box.open()
    assert {future.result() for future in completed} == {"a", "c"}


def test_stop_ends_a_running_task(executor):
    future = executor().submit(gated())
    until(future.running)
    future.stop()
    assert future.exception(TIMEOUT).reason == "CANCELLED"


def test_a_map_that_times_out_cancels_what_has_not_started(box, executor):
    with pytest.raises(TimeoutError):
        next(executor(hold=True).map(abs, range(1000), timeout=0.01))
    assert box.client.job("abs").counts == {"CANCELLED": 1000}


def test_shutdown_waits_or_cancels_and_then_refuses(box, executor):
    pool = executor(parallel=1)
    running, waiting = pool.submit_array(gated(), "ab")
    told = []
    running.add_done_callback(told.append)
    until(running.running)
    pool.shutdown(wait=False, cancel_futures=True)
    assert waiting.cancelled()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    box.open()
    pool.shutdown()
    assert told == [running]
    assert running.result(0) == "a"


def test_asyncio_runs_calls_in_it(executor):
    async def main(pool):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, 2, n) for n in range(3)))

    assert asyncio.run(main(executor())) == [1, 2, 4]


def test_futures_outlast_the_daemon(box, executor):
    future = executor().submit(gated(), "kept")
    until(future.running)
    box.kill("daemon")
    box.open()
    assert future.result(TIMEOUT) == "kept"


def test_a_held_task_is_reported_and_a_deleted_job_ends_its_futures(box, executor, caplog):
    pool = executor(hold=True)
    future = pool.submit(abs, -1)
    until(lambda: any(f"job {future.job} has held tasks" in message for message in caplog.messages))
    looking = threading.Event()
    gone = threading.Event()
    other = pool.submit(abs, -2)
    other.add_done_callback(lambda _: (looking.set(), gone.wait(TIMEOUT)))  # this holds up the watcher
    box.client.act(Action.RELEASE, other.job)
    assert looking.wait(TIMEOUT)
    box.client.act(Action.CANCEL, future.job)
    box.client.act(Action.DELETE, future.job)
    gone.set()
    assert str(future.exception(TIMEOUT)) == f"job {future.job} was deleted"


def test_a_task_whose_files_exist_is_not_called(box, executor):
    (box.folder / "1.txt").write_text("old")

    def write(seed):
        return Path(f"{seed}.txt").write_text("new")

    assert list(executor(creates="{seed}.txt").map(write, [1, 2])) == [None, 3]
    assert (box.folder / "1.txt").read_text() == "old"


def test_wrong_options_are_refused_and_leave_nothing(box, executor):
    with pytest.raises(BadInput, match=r"no option 'retires'\. Did you mean 'retries'"):
        executor(retires=1)
    with pytest.raises(BadInput, match="give the values to `map`"):
        executor(tasks=3)
    with pytest.raises(NotFound, match="no engine 'slrum'"):
        executor("slrum")
    with pytest.raises(BadInput, match="the limit is 4"):
        executor(cpus=5).submit(abs, 1)
    assert list((box.home / "jobs").iterdir()) == []


SCRIPT = """
import dataclasses, os, sys, time
import neighbour
from batch_backend.futures import Executor

@dataclasses.dataclass
class Score:
    value: int

def score(n):
    while n == 2 and not os.path.exists("go"):
        time.sleep(0.02)
    return Score(neighbour.double(n))

with Executor() as executor:
    first, second = executor.submit_array(score, [1, 2])
    print(first.result() == Score(2), flush=True)
    second.result()
"""


def test_a_script_needs_no_guard_and_its_job_outlives_ctrl_c(box, executor):
    code = box.folder / "code"
    code.mkdir()
    (code / "neighbour.py").write_text("def double(n): return 2 * n")
    (code / "main.py").write_text(SCRIPT)
    box.prepare()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "code/main.py"], **pipes) as script:
        assert script.stdout.readline() == "True\n"
        script.send_signal(signal.SIGINT)
        assert "The tasks go on. `batch-tui cancel 1` ends them." in script.communicate(timeout=TIMEOUT)[1]
    box.open()
    assert [future.result(TIMEOUT).value for future in executor().attach("score")] == [2, 4]
    with pytest.raises(BadInput, match="not submitted by an Executor"):
        executor().attach(box.run("true"))
