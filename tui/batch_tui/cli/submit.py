"""This module holds the commands that make a job: `run`, `submit` and `resubmit`.

Most of their options are rows of `options.table.JOB_OPTIONS`.
"""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.limits import MAX_FILE_BYTES
from batch_backend.model.plain import JsonObject
from batch_backend.model.states import Verdict
from batch_backend.model.text import one_line
from batch_backend.model.units import format_duration, format_number, plural
from batch_backend.options import drafts
from batch_backend.options.table import JOB_OPTIONS, JobOption, TypedSource
from batch_backend.options.values import parse_assignment
from batch_backend.plain_client import PlainClient
from batch_tui import formatting
from batch_tui.cli import output
from batch_tui.cli.options import (
    Callback,
    ParsedType,
    complete_job,
    job_argument,
    open_client,
    whole_job,
    with_client,
    with_plain_client,
)
from batch_tui.cli.wait import exit_status, wait_for
from batch_tui.gc_pause import gc_paused

if TYPE_CHECKING:
    from batch_backend.client import Client
    from batch_backend.model.spec import JobSpec, Submission
    from batch_backend.model.views import DryRun, Submitted


def _click_option(option: JobOption) -> Callable[[Callback], Callback]:
    if not option.parse:
        return click.option(option.flag, is_flag=True, help=option.help)
    kind: Any = ParsedType(option.name, option.parse)
    if option.completes == "path":
        kind = click.Path(readable=False)
    elif option.choices:
        kind = click.Choice(option.choices, case_sensitive=False)
    return click.option(
        option.flag,
        type=kind,
        metavar=option.metavar,
        multiple=option.repeatable or option.is_source,
        shell_complete=complete_job if option.completes == "job" else None,
        help=f"{option.help} Repeatable." if option.repeatable else option.help,
    )


def _job_options(*, for_files: bool) -> Callable[[Callback], Callback]:
    """Return a decorator that adds the job options, or only those for job files, and how to send the job."""
    decorators = [
        *(_click_option(option) for option in JOB_OPTIONS.values() if option.for_files or not for_files),
        click.option("--wait", is_flag=True, help="Wait until the job ends; exit 1 unless it succeeded."),
        click.option("--dry-run", is_flag=True, help="Show what would run, and submit nothing."),
    ]

    def add_options(callback: Callback) -> Callback:
        for decorate in reversed(decorators):
            callback = decorate(callback)
        return callback

    return add_options


def _parse_mount(text: str) -> dict[str, str]:
    remote, _, folder = text.partition("=")
    if not remote or not folder:
        raise ValueError("write it as REMOTE=DIR, such as gs://my-bucket=./data")
    return {remote: drafts.working_folder(folder)}


def mount_and_secret_options(callback: Callback) -> Callback:
    """Add the options that give a job's volumes a local folder, and its secrets a local variable."""
    mount = click.option(
        "--mount",
        type=ParsedType("remote=dir", _parse_mount),
        multiple=True,
        help="Use a local folder in place of a job's bucket, NFS export or disk. Repeatable.",
    )
    secret = click.option(
        "--secret",
        type=ParsedType("secret=variable", parse_assignment),
        multiple=True,
        help="Read a job's secret from one of your environment variables. Repeatable.  "
        "[default: the variable that the job puts the secret in]",
    )
    return mount(secret(callback))


def _send(client: Client, submission: Submission, values: drafts.OptionValues, as_json: bool) -> int:
    """Submit the job, or with --dry-run only ask about it. Return the exit status."""
    submission.mounts = values.get("mount", {})
    submission.secret_sources = values.get("secret", {})
    if "dry_run" in values:
        forecast = client.dry_run(submission)
        if as_json:
            output.print_json(forecast)
        else:
            _print_dry_run(forecast, submission.spec)
        return 1 if forecast.verdict == Verdict.CANNOT_RUN else 0
    return _see_off(client, client.submit(submission), submission.spec.not_before, values, as_json)


def _submit_draft(client: PlainClient, draft: JsonObject) -> Submitted:
    """Submit a draft, which the daemon checks. If that fails, check it here, to word a fault as is usual."""
    try:
        return client.plain_submit(draft)
    except BatchError:
        from batch_backend.options import submissions

        submissions.checked(draft)
        raise


def _see_off(
    client: PlainClient,
    job: Submitted,
    not_before: datetime | None,
    values: drafts.OptionValues,
    as_json: bool,
) -> int:
    """Print the id of a new job and any notes, and wait for it if asked to. Return the exit status."""
    if as_json:
        output.print_json(job)
    else:
        click.echo(job.id, err="follow" in values)
    for note in (*job.notes, *_start_notes(not_before)):
        output.note(f"note: {note}")
    if "follow" in values:
        with open_client(client.engine) as reader:
            from batch_tui.cli.follow import follow_job

            return follow_job(reader, job.id)
    return exit_status(wait_for(client, [job.id])) if "wait" in values else 0


def _start_notes(not_before: datetime | None) -> Iterator[str]:
    """Yield how `--at` was understood, so that a slip shows now and not tomorrow."""
    if not_before:
        seconds = not_before.timestamp() - time.time()
        when = formatting.local_time(not_before)
        if seconds > 0:
            yield f"it starts no sooner than {when}, in {format_duration(seconds)}."
        else:
            yield f"{when} has passed, so it may start at once."


def _print_dry_run(forecast: DryRun, spec: JobSpec) -> None:
    needs = ", ".join(f"{format_number(amount)} {name}" for name, amount in forecast.needs.items())
    verdict = forecast.verdict.replace("_", " ").capitalize()
    if spec.dag:
        size = f"{plural(forecast.task_count, 'node')}, none needing more than"
    else:
        size = f"{plural(forecast.task_count, 'task')}, each needing"
    click.echo(f"{verdict}: {size} {needs or 'nothing'}.")
    if spec.submit_file and not spec.dag and not forecast.problems:
        click.echo(f"Task 0 runs: {one_line(spec.submit_file.summary)}")
    for index, command in enumerate(forecast.commands):
        click.echo(f"Task {index} runs: {command}")
    if forecast.why:
        click.echo(forecast.why.text)
    for problem in forecast.problems:
        click.echo(f"problem: {problem}")
    for note in forecast.notes:
        click.echo(f"note: {note}")
    if forecast.script:
        click.echo(f"\n{forecast.script}", nl=False)


class _RunCommand(click.Command):
    """This command gathers its source options into `typed_sources`, in the order in which they were typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)  # the parser empties the list that it is given
        rest = super().parse_args(ctx, args)
        if ctx.resilient_parsing:
            return rest
        texts = {name: list(ctx.params.pop(name)) for name, option in JOB_OPTIONS.items() if option.is_source}
        typed = []
        if any(texts.values()):
            _, _, uses = self.make_parser(ctx).parse_args(list(words))
            typed = [TypedSource(use.name, texts[use.name].pop(0)) for use in uses if use.name in texts]
            _refuse_expanded_pattern(typed[-1], words, ctx.params["command"])
        ctx.params["typed_sources"] = typed
        return rest


def _refuse_expanded_pattern(last: TypedSource, words: list[str], command: tuple[str, ...]) -> None:
    """Refuse a source that the shell has made into several words, all but one of which became the command."""
    if not command or not words[-len(command) - 1].endswith(last.text):
        return
    flag = JOB_OPTIONS[last.option].flag
    name, equals, _ = last.text.partition("=")
    stray = one_line(f"{flag} takes one word, but '{last.text}' is followed by '{command[0]}'.")
    if equals and command[0].startswith(f"{name}="):
        raise BadInput(f"{stray} Your shell may have expanded braces; write it like --param x=1..3 or x=a,b.")
    if os.path.exists(command[0]) and not shutil.which(command[0]) and {"--", "--shell"} & set(command):
        raise BadInput(f"{stray} Your shell may have expanded a pattern; write it like --glob f='*.csv'.")


def _command_fields(command: tuple[str, ...], shell: str | None, typed: list[TypedSource]) -> dict[str, Any]:
    listed = [source.text for source in typed if source.option == "commands"]
    if listed and (command or shell):
        raise click.UsageError("--commands gives each task its command, so leave out COMMAND and --shell.")
    if listed:
        return drafts.listed_commands_fields(listed[0])
    if bool(command) == bool(shell and shell.strip()):
        raise click.UsageError("give either a command after --, or --shell 'TEXT'.")
    return drafts.command_fields(command=list(command)) if command else drafts.command_fields(shell=shell)


@click.command(cls=_RunCommand, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option("--shell", metavar="TEXT", help="Run a shell line, with bash -c, in place of COMMAND.")
@_job_options(for_files=False)
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Wait, and print the output as it comes; the id goes to stderr. The lines of several tasks are "
    "tagged. With one task, exit as it does.",
)
@with_plain_client
def run(
    client: PlainClient,
    as_json: bool,
    command: tuple[str, ...],
    shell: str | None,
    typed_sources: list[TypedSource],
    **options: Any,
) -> int:
    """Submit a command, and print the new job's id.

    The command runs in your current folder, with your environment, and with its arguments exactly
    as given. For pipes, redirections and $VARIABLES, use --shell.

    \b
      batch-tui run -- make test
      batch-tui run --param lr=0.1,0.01 --param seed=1..5 -- ./train.py {lr} {seed}
      batch-tui run --table samples.csv -- ./align.sh {sample} {reads}
      batch-tui run --name zip --glob f='*.log' --creates {f}.gz -- gzip -k {f}
      batch-tui run --after-each zip --shell 'md5sum {f}.gz > {f.stem}.md5'

    There is a task for each combination of --param, --glob, --table, --each, --commands and
    --after-each, and the last one given varies fastest. --dry-run shows the first commands.

    {NAME} stands for a parameter's value in the command, --creates and --folder. {NAME.name},
    {NAME.stem}, {NAME.suffix} and {NAME.parent} are the parts of a path. A value needs no quotes,
    and the shell never takes it for code.
    """
    values = drafts.given_values(options)
    if as_json and "follow" in values:
        raise click.UsageError(
            "--follow does not go with --json; `logs --follow --json` prints lines as JSON."
        )
    fields = _command_fields(command, shell, typed_sources)
    if not (typed_sources or "null" in values or "dry_run" in values):
        job = _submit_draft(client, drafts.run_draft(fields, values))
        return _see_off(client, job, values.get("at"), values, as_json)
    with open_client(client.engine) as full_client:
        with gc_paused():
            from batch_backend.options import submissions

            submission = submissions.run_submission(fields, values, typed_sources)
        return _send(full_client, submission, values, as_json)


@click.command()
@click.argument("file", type=click.Path(allow_dash=True))
@click.argument("arguments", nargs=-1, metavar="[ARGS]...")
@click.option("--force", is_flag=True, help="Run a DAG from the start, and ignore its rescue files.")
@mount_and_secret_options
@_job_options(for_files=True)
@with_client
def submit(
    client: Client, as_json: bool, file: str, arguments: tuple[str, ...], force: bool, **options: Any
) -> int:
    """Submit a job file, and print the new job's id.

    FILE is a Google Batch job in JSON or YAML, an HTCondor submit file or DAG, or an sbatch script.
    Give - to read it from standard input. ARGS are for an sbatch script; put -- before any with a dash.

    The job runs in your current folder, with your environment. An HTCondor file follows HTCondor's
    rules for both instead.

    \b
      batch-tui submit job.yaml --dry-run
      batch-tui submit workflow.dag --wait
      batch-tui submit --fit train.sbatch -- --epochs 3
    """
    from batch_backend.formats.jobfile import read_job, read_job_file
    from batch_backend.options import submissions

    values = drafts.given_values(options)
    folder = drafts.working_folder()
    engine_kind = client.kind()
    if file == "-":
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        submission = read_job(data, "stdin", folder, force=force, on=engine_kind, arguments=arguments)
    else:
        with gc_paused():
            submission = read_job_file(Path(file), folder, force=force, on=engine_kind, arguments=arguments)
    submission = submissions.with_environment(submissions.with_options(submission, values))
    return _send(client, submission, values, as_json)


@click.command()
@job_argument("job", "JOB")
@click.option("--edit", is_flag=True, help="Open the job's spec in your editor first.")
@mount_and_secret_options
@_job_options(for_files=True)
@with_client
def resubmit(client: Client, as_json: bool, job: str, edit: bool, **options: Any) -> int:
    """Submit a copy of a job, and print the new job's id.

    The copy has the original's folder, environment and parameters, but not its dependencies.

    \b
      batch-tui resubmit 41
      batch-tui resubmit sweep --edit
    """
    from batch_backend.options import submissions

    values = drafts.given_values(options)
    original = client.describe_job(whole_job(client, job).job)
    spec = submissions.revised(original.spec, **submissions.copy_fields(original.spec))
    if edit:
        spec = _edit_spec(spec)
    return _send(client, submissions.new_submission(dict(spec), values, copy_of=original.id), values, as_json)


def _edit_spec(spec: JobSpec) -> JobSpec:
    """Return the spec as the user has edited it.

    After a mistake the editor opens again, so that no typing is lost. Leaving it unchanged then gives up.
    """
    from batch_backend.formats.specfile import read_spec, write_spec

    text = write_spec(spec).encode()
    last_error: BadInput | None = None
    while True:
        edited = click.edit(text, extension=".yaml", require_save=False)
        assert isinstance(edited, bytes)
        if last_error and edited == text:
            raise last_error
        try:
            return read_spec(edited, "the edited job")
        except BadInput as error:
            if not sys.stdin.isatty():
                raise
            output.note(str(error))
            click.pause("Press a key to edit it again; leave it unchanged to give up.", err=True)
            text = edited
            last_error = error
