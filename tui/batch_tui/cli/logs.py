"""This module holds the `logs` command."""

import click

from batch_backend.model.plain import JsonObject
from batch_backend.model.states import Level, Stream
from batch_backend.options.values import parse_pattern
from batch_backend.plain_client import PlainClient
from batch_tui.cli import grep, output
from batch_tui.cli.options import (
    INDEX,
    ParsedType,
    complete_job,
    open_client,
    where_option,
    with_plain_client,
)

_CONFLICTS = {
    "--raw": ("--grep", "--tag", "--json", "--level", "--tail", "--stream system"),
    "--grep": ("--follow", "--tail"),
    "--all-attempts": ("--attempt",),
}
_MAX_PATTERN_LENGTH = 10_000


def _check_options(ref: str | None, given: dict[str, object]) -> None:
    """Refuse options that do not go together. `given` has the value of each by its flag."""
    for flag, others in _CONFLICTS.items():
        for other in others:
            if given[flag] and given[other]:
                raise click.UsageError(f"{flag} does not go with {other}.")
    if given["--grep"]:
        return
    if ref is None:
        raise click.UsageError("give a JOB, or --grep REGEX to search every job.")
    for flag in ("--ignore-case", "--all-attempts"):
        if given[flag]:
            raise click.UsageError(f"{flag} is for --grep.")


@click.command()
@click.argument("ref", metavar="[JOB[.TASK]]", required=False, shell_complete=complete_job)
@where_option
@click.option(
    "--attempt", type=INDEX, metavar="N", help="Which attempt, counting from 0.  [default: the last]"
)
@click.option(
    "--stream",
    type=click.Choice([stream.value for stream in Stream], case_sensitive=False),
    help="Only this stream. system holds the scheduler's own notes on the task.",
)
@click.option(
    "--level",
    type=click.Choice([level.value for level in Level], case_sensitive=False),
    default="debug",
    help="Only lines this severe or worse.",
)
@click.option("--tail", type=INDEX, metavar="N", help="Only the last N lines.")
@click.option(
    "-f", "--follow", is_flag=True, help="Keep printing until the task has finished, through any retries."
)
@click.option(
    "--grep",
    "pattern",
    type=ParsedType("regex", parse_pattern),
    help="Only the lines that match, each with its task; exit 1 if none does. With no JOB, search all jobs.",
)
@click.option("-i", "--ignore-case", is_flag=True, help="With --grep, take upper and lower case as the same.")
@click.option(
    "--all-attempts", is_flag=True, help="With --grep, search every attempt, and not only the last."
)
@click.option("--tag", is_flag=True, help="Put the task, its parameters and a tab before each line.")
@click.option(
    "--raw", is_flag=True, help="Print the exact bytes of one stream: stdout, unless --stream says."
)
@with_plain_client
def logs(
    client: PlainClient,
    as_json: bool,
    ref: str | None,
    where: tuple[str, ...],
    attempt: int | None,
    stream: str | None,
    level: str,
    tail: int | None,
    follow: bool,
    pattern: str | None,
    ignore_case: bool,
    all_attempts: bool,
    tag: bool,
    raw: bool,
) -> int | None:
    """Show or search the output of a job or a task.

    Lines of stdout and stderr are shown in the order in which they came, and several tasks one after
    another. A line's level is judged from its text, never from its stream. --json prints one object
    for each line.

    \b
      batch-tui logs 41.7 --follow
      batch-tui logs sweep --where seed=3 --tag --tail 1
      batch-tui logs sweep -i --grep 'nan|out of memory'
      batch-tui logs 41.7 --raw > part7.gz
    """
    given: dict[str, object] = {
        "--raw": raw,
        "--grep": pattern is not None,
        "--tag": tag,
        "--json": as_json,
        "--level": level != Level.DEBUG,
        "--tail": tail is not None,
        "--stream system": stream == Stream.SYSTEM,
        "--follow": follow,
        "--attempt": attempt is not None,
        "--all-attempts": all_attempts,
        "--ignore-case": ignore_case,
    }
    _check_options(ref, given)
    query: JsonObject = {"attempt": attempt, "level": level} | ({"streams": [stream]} if stream else {})
    if pattern is not None:
        if len(pattern) > _MAX_PATTERN_LENGTH:
            raise click.UsageError(f"the pattern is longer than {_MAX_PATTERN_LENGTH:,} characters.")
        query |= {"pattern": pattern, "ignore_case": ignore_case, "all_attempts": all_attempts}
        query |= {"job": ref, "where": where}
        return None if grep.print_matches(client, query, as_json=as_json) else 1
    assert ref is not None
    with open_client(client.engine) as reader:
        from batch_backend.model.logs import RawQuery, ReadQuery
        from batch_tui.cli import log_printing

        target = reader.resolve(ref)
        if follow:
            output.exit_when_reader_leaves()
        if raw:
            wanted = {"stream": stream or Stream.STDOUT, "attempt": attempt, "wait": follow}
            log_printing.print_raw(reader, target, where, RawQuery.model_validate(wanted))
        else:
            lines = ReadQuery(tail=tail, wait=follow, **query)
            log_printing.print_text(reader, target, where, lines, as_json=as_json, tagged=tag)
    return None
