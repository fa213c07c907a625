"""This module prints lines of output with their tasks, for `logs --grep` and `logs --tag`."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from batch_backend.model.plain import JsonObject
from batch_backend.model.text import format_params
from batch_backend.plain_client import PlainClient
from batch_tui.cli import output

if TYPE_CHECKING:
    from batch_backend.model.results import GrepMatch


def tag(job: str, task: int, params: Mapping[str, str], attempt: int | None = None) -> str:
    """Return what stands before each line of a task, such as `41.7 seed=3` and a tab."""
    words = [f"{job}.{task}", "" if attempt is None else f"(attempt {attempt})", format_params(params)]
    return " ".join(word for word in words if word) + "\t"


def _json_line(match: GrepMatch) -> str:
    fields = {"time": match.time.isoformat().replace("+00:00", "Z")}
    fields |= {key: getattr(match, key) for key in ("stream", "level", "text", "job", "task", "attempt")}
    unclosed = output.compact_json(fields).removesuffix("}")
    return f'{unclosed},"params":{json.dumps(match.params)}}}\n'


def print_matches(client: PlainClient, query: JsonObject, *, as_json: bool) -> bool:
    """Print each line that matches, as it is found, and return whether any did. `query` is a `GrepQuery`."""
    has_colour = output.on_terminal() and not os.environ.get("NO_COLOR")
    pattern = re.compile(query["pattern"], re.IGNORECASE if query["ignore_case"] else 0)
    found = False
    last_attempt = None
    prefix = ""

    def highlight(part: re.Match[str]) -> str:
        return click.style(part[0], fg="red", bold=True) if part[0] else ""

    for page in client.plain_grep(**query):
        lines = []
        for match in page.matches:
            if as_json:
                lines.append(_json_line(match))
                continue
            if last_attempt != (match.job, match.task, match.attempt):
                last_attempt = (match.job, match.task, match.attempt)
                prefix = tag(
                    match.job, match.task, match.params, match.attempt if query["all_attempts"] else None
                )
                prefix = click.style(prefix, fg="cyan") if has_colour else prefix
            lines.append(f"{prefix}{pattern.sub(highlight, match.text) if has_colour else match.text}\n")
        found |= bool(lines)
        output.write("".join(lines))
        sys.stdout.flush()
        for warning in page.warnings:
            output.note(f"note: {warning}")
    return found
