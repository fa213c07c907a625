"""This module puts a line of shell before a runnable, and uses that to retry some of a job's tasks."""

import copy
import re
import shlex

from batch_backend.formats.google.wire import Json
from batch_backend.model.errors import BatchError
from batch_backend.model.inputs import TASK_COUNT, TASK_INDEX

_SHELL_FIRST_LINE = re.compile(r"#!\s*(/usr)?/bin/(env\s+)?(ba|da)?sh\b.*\n")
_RUN_FILE = """with=$(sed -n '1s/^#!//p' "$file")
[ -n "$with" ] || [ -x "$file" ] || with=/bin/sh
exec $with "$file"
"""
"""This shell text runs `$file` by its #! line, so that it needs no execute bit."""
_SET_BY_GOOGLE = ("name", "uid", "status", "createTime", "updateTime")


def with_prelude(runnable: Json, line: str) -> Json:
    """Return the runnable with this line of shell run before it. A barrier stays as it is."""
    if container := runnable.get("container"):
        entrypoint = container.get("entrypoint")
        if not entrypoint:
            raise BatchError(
                "a container with no entrypoint cannot be told its old index in a new job; "
                "state its entrypoint, or resubmit the whole job"
            )
        commands = ["-c", f'{line}\nexec "$@"', "sh", entrypoint, *container.get("commands", ())]
        return runnable | {"container": container | {"entrypoint": "/bin/sh", "commands": commands}}
    script = runnable.get("script")
    if not script:
        return runnable
    text = script.get("text")
    if not text:
        text = f"{line}\nfile={shlex.quote(script['path'])}\n{_RUN_FILE}"
    elif not text.startswith("#!"):
        text = f"{line}\n{text}"
    elif first := _SHELL_FIRST_LINE.match(text):
        text = f"{first[0]}{line}\n{text[first.end() :]}"
    else:  # it is in another language
        text = f'{line}\nfile=$(mktemp)\nprintf %s {shlex.quote(text)} > "$file"\n{_RUN_FILE}'
    return runnable | {"script": {"text": text}}


def retry_body(raw: Json, indexes: list[int] | None) -> Json:
    """Return the body of a new job that runs these tasks of the job `raw`, or all of them for None.

    Google numbers tasks from 0, so each is handed its old index and count.
    """
    body = copy.deepcopy({key: value for key, value in raw.items() if key not in _SET_BY_GOOGLE})
    body.pop("dependencies", None)
    body.get("allocationPolicy", {}).get("labels", {}).pop("batch-job-id", None)
    group = body["taskGroups"][0]
    group.pop("name", None)
    if indexes is None:
        return body
    listed = " ".join(map(str, indexes))
    count = int(group.get("taskCount", 1))
    old_index = f'"$(set -- {listed}; shift "${TASK_INDEX}"; echo "$1")"'
    line = f"export {TASK_COUNT}={count} {TASK_INDEX}={old_index}"
    group["taskSpec"]["runnables"] = [with_prelude(step, line) for step in group["taskSpec"]["runnables"]]
    group["taskCount"] = str(len(indexes))
    group["parallelism"] = str(min(int(group.get("parallelism", count)), len(indexes)))
    if environments := group.get("taskEnvironments"):
        group["taskEnvironments"] = [environments[index] for index in indexes]
    return body
