"""This package runs Python functions as jobs, behind the interface of `concurrent.futures`.

with Executor(retries=1) as executor:
    print(list(executor.map(lambda x: x * x, range(10))))
"""

from batch_backend.futures.executor import Executor
from batch_backend.futures.future import RemoteTraceback, TaskFailed, TaskFuture

__all__ = ["Executor", "RemoteTraceback", "TaskFailed", "TaskFuture"]
