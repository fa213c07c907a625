"""Copy an attempt's output to a job's `logsPath`, in the files and lines of Google Batch.

`python -m batch_backend.logs.export PATH UID STEM TASK ATTEMPT STEP=POSITION...`, where each step
began when POSITION bytes had been printed.
"""

import os
import sys
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack

from batch_backend.logs.attempt_log import AttemptLog, JudgedLine
from batch_backend.logs.browse import STRETCH
from batch_backend.logs.layout import STREAMS, LogPaths


def _lines(log: AttemptLog) -> Iterator[JudgedLine]:
    position = 0
    while (position := log.next_output(position, (0, 1))) < log.size:
        span = range(position, position := min(log.size, position + STRETCH))
        blocks = [(stream, block) for stream in (0, 1) for block in log.blocks(stream, span)]
        yield from sorted(line for stream, block in blocks for line in log.lines(stream, block))


def export(path: str, uid: str, paths: LogPaths, task: str, attempt: str, steps: list[list[int]]) -> None:
    """Files are appended to, a line at a time, as attempts and even tasks share them."""
    name = f"{uid}-group0-{task}"
    in_folder = path.endswith("/") or os.path.isdir(path)
    targets = [f"{path}/{kind}-{name}.log" for kind in ("output", *STREAMS)] if in_folder else [path]
    os.makedirs(os.path.dirname(targets[0]), exist_ok=True)
    with ExitStack() as cleanup:
        both, *apart = [cleanup.enter_context(open(target, "ab", buffering=0)) for target in targets]
        for line in _lines(cleanup.enter_context(AttemptLog(paths))):
            step = steps[max(0, bisect_right(steps, line.position, key=lambda it: it[1]) - 1)][0]
            stamp = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(line.time))
            source = f"[task_id:task/{name}/{attempt}/0,runnable_index:{step}]"
            text = f"[batch_task_logs]{stamp} {line.judged.level.upper()}: {source} {line.cleaned.text}\n"
            for file in (both, *apart[line.stream : line.stream + 1]):
                file.write(text.encode(errors="replace"))


def main() -> None:
    path, uid, stem, task, attempt, *steps = sys.argv[1:]
    try:
        export(path, uid, LogPaths(stem), task, attempt, [list(map(int, it.split("="))) for it in steps])
    except OSError as error:
        sys.exit(f"error: the output cannot be copied to {path}: {error.strerror}")


if __name__ == "__main__":
    main()
