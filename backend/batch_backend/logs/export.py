"""This program copies an attempt's output to its job's `logsPath`, in the files and lines of Google Batch.

`python -m batch_backend.logs.export PATH UID STEM TASK ATTEMPT STEP=POSITION...`, where each step
began when POSITION bytes had been printed. Older runners run it too, so its path and arguments must stay.
"""

import os
import sys
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from batch_backend.logs.attempt_log import AttemptLog, JudgedLine
from batch_backend.logs.browse import STRETCH
from batch_backend.logs.layout import STREAMS, LogPaths


class _StepStart(NamedTuple):
    """A `_StepStart` is the position in the output at which a runnable began."""

    step: int
    position: int


def _lines(log: AttemptLog) -> Iterator[JudgedLine]:
    stop = 0
    while (start := log.next_output(stop, (0, 1))) < log.size:
        stop = min(log.size, start + STRETCH)
        lines = []
        for stream in (0, 1):
            for block in log.blocks(stream, range(start, stop)):
                lines += log.lines(stream, block)
        yield from sorted(lines)


def export(path: str, uid: str, paths: LogPaths, task: str, attempt: str, steps: list[_StepStart]) -> None:
    """Append the output to the file at `path`. In a folder, write one file in all and one for each stream.

    Each line is a write of its own, as attempts and even tasks share these files.
    """
    name = f"{uid}-group0-{task}"
    in_folder = path.endswith("/") or os.path.isdir(path)
    targets = [f"{path}/{kind}-{name}.log" for kind in ("output", *STREAMS)] if in_folder else [path]
    os.makedirs(os.path.dirname(targets[0]), exist_ok=True)
    with ExitStack() as cleanup:
        combined, *by_stream = [cleanup.enter_context(open(target, "ab", buffering=0)) for target in targets]
        for line in _lines(cleanup.enter_context(AttemptLog(paths))):
            steps_begun = bisect_right(steps, line.position, key=lambda start: start.position)
            step = steps[max(0, steps_begun - 1)].step
            stamp = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(line.time))
            source = f"[task_id:task/{name}/{attempt}/0,runnable_index:{step}]"
            text = f"[batch_task_logs]{stamp} {line.judged.level.upper()}: {source} {line.cleaned.text}\n"
            data = text.encode(errors="replace")
            combined.write(data)
            if by_stream:
                by_stream[line.stream].write(data)


def main() -> None:
    path, uid, stem, task, attempt, *step_arguments = sys.argv[1:]
    steps = []
    for argument in step_arguments:
        step, position = argument.split("=")
        steps.append(_StepStart(int(step), int(position)))
    try:
        export(path, uid, LogPaths(stem), task, attempt, steps)
    except OSError as error:
        sys.exit(f"error: the output cannot be copied to {path}: {error.strerror}")


if __name__ == "__main__":
    main()
