"""This module tells the log server about the logs of local tasks."""

from batch_backend.engines.common.log_server import TaskLog
from batch_backend.engines.local.context import Context
from batch_backend.engines.local.views.tasks import TaskViews, task_events
from batch_backend.logs import tail
from batch_backend.logs.layout import LogPaths
from batch_backend.model.logs import LogLine
from batch_backend.model.states import Level, Stream
from batch_backend.model.views import AttemptRow
from batch_backend.scheduler.entities import Job


class LocalTaskLog(TaskLog):
    """This is the log of a local task. Its `system` stream comes from the database, and not from a file."""

    knows_every_attempt = True

    def __init__(self, context: Context, job: Job, task: int) -> None:
        self._context = context
        self._job_id = job.id
        self._task = task
        self.name = f"{job.id}.{task}"
        self.attempt_count = context.state.peek_task(job, task).attempts

    def paths(self, attempt: int) -> LogPaths:
        return self._context.log_paths(self._job_id, self._task, attempt)

    def is_live(self, attempt: int | None) -> bool:
        if attempt is None:
            return True
        job = self._context.state.jobs.get(self._job_id)
        running = self._context.live_attempt(job, self._task) if job else None
        return running is not None and running.index == attempt

    def attempts(self, numbers: range) -> list[AttemptRow]:
        job = self._context.job(str(self._job_id))  # it may have changed while a read waited
        return TaskViews(self._context).attempts(job, self._task, numbers)

    async def system_lines(self, attempt: int | None) -> list[LogLine]:
        lines = self._event_lines(attempt, name_attempts=True)
        if lines and attempt is not None and self.had_output(attempt) and not tail.size(self.paths(attempt)):
            text = f"Attempt {attempt}: it printed something, but its log has been removed or cannot be read."
            lines.append(
                lines[-1].model_copy(update={"level": Level.WARNING, "text": text, "position": len(lines)})
            )
        return lines

    async def notes(self, attempt: int | None) -> list[LogLine]:
        return self._event_lines(attempt, name_attempts=False)

    def had_output(self, attempt: int) -> bool:
        past = self._context.store.history.attempts(self._job_id, self._task, range(attempt, attempt + 1))
        return bool(past and past[0].result.log_bytes)

    def _event_lines(self, attempt: int | None, *, name_attempts: bool) -> list[LogLine]:
        rows = [] if attempt is None else self.attempts(range(attempt, attempt + 1))
        if not rows:
            return []
        history = self._context.store.history
        stored = [event for event in history.events(self._job_id, self._task) if event.attempt == attempt]
        return [
            LogLine(
                time=event.time,
                stream=Stream.SYSTEM,
                level=event.level,
                text=event.description + (f" ({event.count} times)" if event.count > 1 else ""),
                position=position,
            )
            for position, event in enumerate(task_events(stored, rows, name_attempts=name_attempts))
        ]
