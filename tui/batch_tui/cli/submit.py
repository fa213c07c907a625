"""`run`, `submit` and `resubmit`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import click

from batch_backend.client import Client
from batch_backend.model.errors import BadInput
from batch_backend.model.limits import MAX_FILE_BYTES, MAX_ITEMS_BYTES
from batch_backend.model.quotas import CPUS, GPUS, MEMORY
from batch_backend.model.spec import Dependency, JobSpec, Runnable, Submission
from batch_backend.model.states import Verdict
from batch_backend.model.text import one_line
from batch_backend.model.units import MIB, format_number, parse_amount, parse_duration, plural
from batch_backend.model.views import DryRun
from batch_tui import drafts
from batch_tui.cli import output
from batch_tui.cli.options import DURATION, SIZE, Parsed, complete_job, job_argument, whole_job, with_client
from batch_tui.cli.wait import wait_for
from batch_tui.gc_pause import gc_paused

_COUNT = click.IntRange(min=1)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError("write it as NAME=VALUE")
    return name, value


def _time_limit(text: str) -> float:
    if seconds := parse_duration(text):
        return seconds
    raise ValueError("a time limit must be more than 0; leave it out to have none")


def _after(flag: str, when: str) -> Callable[[Any], Any]:
    text = f"Start only when JOB has {when}. Repeatable."
    return click.option(flag, multiple=True, metavar="JOB", shell_complete=complete_job, help=text)


def _mount(text: str) -> tuple[str, str]:
    remote, equals, folder = text.partition("=")
    if not (remote and equals and folder):
        raise ValueError("write it as REMOTE=DIR, such as gs://my-bucket=./data")
    return remote, drafts.working_folder(folder)


def stand_in_options(command: Callable[..., Any]) -> Callable[..., Any]:
    mount = click.option(
        "--mount",
        type=Parsed("remote=dir", _mount),
        multiple=True,
        help="The local folder for a bucket, NFS export or disk. Repeatable.",
    )
    secret = click.option(
        "--secret",
        type=Parsed("secret=variable", _variable),
        multiple=True,
        help="Which of your variables holds a secret.  [default: the one that the job sets from it]",
    )
    return mount(secret(command))


def _submit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(
        [
            click.option("--name", help="What to call the job."),
            click.option("--priority", type=int, metavar="N", help="Higher goes first.  [default: 0]"),
            _after("--after", "succeeded"),
            _after("--after-any", "ended, however"),
            _after("--after-failure", "failed"),
            click.option("--hold", is_flag=True, help="Submit it held, until `release`."),
            click.option(
                "--site",
                type=Parsed("k=v", _variable),
                multiple=True,
                help="For a cluster: an option of sbatch or a submit file, such as partition=short.",
            ),
            click.option("--fit", is_flag=True, help="Shrink the job's needs to this machine."),
            click.option("--wait", is_flag=True, help="Wait until it ends; exit 1 unless it succeeded."),
            click.option("--dry-run", is_flag=True, help="Say whether it would start, and submit nothing."),
        ]
    ):
        command = option(command)
    return command


def _send(
    client: Client,
    submission: Submission,
    as_json: bool,
    *,
    name: str | None,
    priority: int | None,
    after: tuple[str, ...],
    after_any: tuple[str, ...],
    after_failure: tuple[str, ...],
    hold: bool,
    site: tuple[tuple[str, str], ...],
    fit: bool,
    wait: bool,
    dry_run: bool,
    mount: tuple[tuple[str, str], ...] = (),
    secret: tuple[tuple[str, str], ...] = (),
) -> int:
    spec = submission.spec
    dependencies = [
        *(Dependency(job=job, when="success") for job in after),
        *(Dependency(job=job, when="any") for job in after_any),
        *(Dependency(job=job, when="failure") for job in after_failure),
    ]
    spec = drafts.revised(
        spec,
        name=spec.name if name is None else name,
        priority=spec.priority if priority is None else priority,
        after=spec.after + dependencies,
        site=spec.site | dict(site),
    )
    submission = submission.model_copy(update={"spec": spec, "hold": hold or submission.hold, "fit": fit})
    submission.mounts, submission.secret_sources = dict(mount), dict(secret)
    if dry_run:
        return _report(client.dry_run(submission), spec, as_json)
    job = client.submit(submission)
    if as_json:
        output.print_json(job)
    else:
        click.echo(job.id)
    for note in job.notes:
        output.note(f"note: {note}")
    return wait_for(client, job.id, None)[0] if wait else 0


def _report(forecast: DryRun, spec: JobSpec, as_json: bool) -> int:
    if as_json:
        output.print_json(forecast)
    else:
        needs = ", ".join(f"{format_number(amount)} {name}" for name, amount in forecast.needs.items())
        verdict = forecast.verdict.replace("_", " ").capitalize()
        noun, each = ("node", "none needing more than") if spec.dag else ("task", "each needing")
        click.echo(f"{verdict}: {plural(forecast.task_count, noun)}, {each} {needs or 'nothing'}.")
        if (description := spec.submit_file) and not spec.dag and not forecast.problems:
            click.echo(f"Task 0 runs: {one_line(description.summary)}")
        if forecast.why:
            click.echo(forecast.why.text)
        for label, lines in (("problem", forecast.problems), ("note", forecast.notes)):
            for line in lines:
                click.echo(f"{label}: {line}")
        if forecast.script:
            click.echo(f"\n{forecast.script}", nl=False)
    return int(forecast.verdict == Verdict.CANNOT_RUN)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option("--shell", metavar="TEXT", help="Run a shell line, with bash -c, in place of COMMAND.")
@click.option("--tasks", type=_COUNT, metavar="N", help="Run it N times, told apart by BATCH_TASK_INDEX.")
@click.option(
    "--each", type=click.File("rb"), help="A task for each line of the file; {} stands for the line."
)
@click.option("--parallel", type=_COUNT, metavar="N", help="At most N tasks at a time.")
@click.option("--in-order", is_flag=True, help="One task at a time, by rising index.")
@click.option("--gang", is_flag=True, help="Start all tasks together, or none.")
@click.option("--fail-fast", is_flag=True, help="Cancel the other tasks when one has failed.")
@click.option(
    "--retries", type=click.IntRange(min=0), default=0, metavar="N", help="Retry a failed task N times."
)
@click.option(
    "--retry-delay", type=DURATION, default=0, help="Wait before a retry; doubles, up to 8 times this."
)
@click.option(
    "--unless-exit",
    type=Parsed("code", drafts.parse_exit_codes),
    multiple=True,
    help="Never retry this exit code.",
)
@click.option(
    "--timeout", type=Parsed("duration", _time_limit), help="Stop an attempt after this long: exit 50005."
)
@click.option(
    "--max-launches", type=_COUNT, metavar="N", help="Hold a task sooner than launch it over N times."
)
@click.option(
    "--checkpoint-exit",
    type=click.IntRange(1, 255),
    metavar="CODE",
    help="Restart in place on this exit code.",
)
@click.option(
    "--on-stockout",
    type=click.Choice(["wait", "fail"], case_sensitive=False),
    default="wait",
    help="When the machine lacks what quota allows.",
)
@click.option(
    "--cpus",
    type=Parsed("x", lambda text: parse_amount(CPUS, text)),
    help="CPUs for each task.  [default: 1]",
)
@click.option("--memory", type=SIZE, help="Memory for each task, such as 4G.")
@click.option(
    "--gpus",
    type=Parsed("x", lambda text: parse_amount(GPUS, text)),
    help="GPUs for each task, or a fraction of one.",
)
@click.option(
    "--need",
    type=Parsed("name=n", drafts.parse_need),
    multiple=True,
    help="An amount of a named quota for each task.",
)
@click.option(
    "--env", type=Parsed("k=v", _variable), multiple=True, help="Set a variable; its value is never shown."
)
@click.option("--label", type=Parsed("k=v", _variable), multiple=True, help="Label the job.")
@click.option("--folder", type=click.Path(), help="Run there.  [default: the current folder]")
@_submit_options
@with_client
def run(
    client: Client,
    as_json: bool,
    command: tuple[str, ...],
    shell: str | None,
    tasks: int | None,
    each: BinaryIO | None,
    unless_exit: tuple[list[int], ...],
    cpus: float | None,
    memory: int | None,
    gpus: float | None,
    need: tuple[tuple[str, float], ...],
    env: tuple[tuple[str, str], ...],
    label: tuple[tuple[str, str], ...],
    folder: str | None,
    **options: Any,
) -> int:
    """Submit a command, and print the new job's id.

    It runs with your present folder and environment, and with its arguments exactly as given.

    \b
      batch-tui run -- make test
      batch-tui run --tasks 100 --retries 2 --shell 'python score.py $BATCH_TASK_INDEX'
      batch-tui run --each files.txt --parallel 4 -- gzip -k {}
    """
    if bool(command) == bool(shell and shell.strip()):
        raise click.UsageError("give either a command after --, or --shell 'TEXT'.")
    if each and tasks:
        raise click.UsageError("--each makes a task for each line, so it does not go with --tasks.")
    items, notes = None, []
    if each:
        from batch_backend.formats.items import notes_on, read_items

        items = read_items(each.read(MAX_ITEMS_BYTES + 1), each.name)
        notes = notes_on(items)
    runnable = Runnable(command=list(command)) if command else Runnable(shell=shell)
    stated = {CPUS: cpus, MEMORY: None if memory is None else memory / MIB, GPUS: gpus}
    fields = {
        "name": drafts.default_name(runnable),
        "runnables": [runnable],
        "folder": drafts.working_folder(folder),
        "task_count": len(items) if items else tasks or 1,
        "parallelism": options.pop("parallel"),
        "unless_exit": [code for codes in unless_exit for code in codes],
        "needs": {name: amount for name, amount in stated.items() if amount is not None} | dict(need),
        "labels": dict(label),
    }
    fields |= {key: options.pop(key) for key in list(options) if key in _SAME_AS_IN_THE_SPEC}
    submission = drafts.checked(
        lambda: Submission(spec=JobSpec.model_validate(fields), items=items, notes=notes)
    )
    return _send(client, drafts.captured(submission, dict(env)), as_json, **options)


_SAME_AS_IN_THE_SPEC = JobSpec.model_fields.keys() - {"name", "priority", "after", "site"}


@click.command()
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--force", is_flag=True, help="Start a DAG over, whatever rescue files it has.")
@stand_in_options
@_submit_options
@with_client
def submit(client: Client, as_json: bool, file: str, force: bool, **options: Any) -> int:
    """Submit a job file, and print the new job's id.

    FILE is a Google Batch job in JSON or YAML, an HTCondor submit file, a DAG or, for Slurm, an sbatch
    script; - is standard input. It runs with your present folder and environment;
    HTCondor's files follow its rules for both.
    """
    from batch_backend.formats.jobfile import read_job, read_job_file

    folder, on = drafts.working_folder(), client.kind()
    if file == "-":
        submission = read_job(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "stdin", folder, force=force, on=on)
    else:
        with gc_paused():
            submission = read_job_file(Path(file), folder, force=force, on=on)
    return _send(client, drafts.captured(submission), as_json, **options)


@click.command()
@job_argument("job", "JOB")
@click.option("--edit", is_flag=True, help="Change its spec in your editor first.")
@stand_in_options
@_submit_options
@with_client
def resubmit(client: Client, as_json: bool, job: str, edit: bool, **options: Any) -> int:
    """Submit a new job from an old one.

    The copy has the old job's folder, environment and items, and does not wait for what that came after.
    """
    original = client.describe_job(whole_job(client, job).job)
    spec = drafts.revised(original.spec, after=[])
    submission = Submission(spec=_edited(spec) if edit else spec, copy_of=original.id)
    return _send(client, submission, as_json, **options)


def _edited(spec: JobSpec) -> JobSpec:
    """Until it reads, or the editor is left with nothing changed; so a slip loses no typing."""
    from batch_backend.formats.specfile import read_spec, write_spec

    text, complaint = write_spec(spec).encode(), None
    while True:
        edited = click.edit(text, extension=".yaml", require_save=False)
        assert isinstance(edited, bytes)
        if complaint and edited == text:
            raise complaint
        try:
            return read_spec(edited, "the edited job")
        except BadInput as error:
            if not sys.stdin.isatty():
                raise
            output.note(str(error))
            click.pause("Press a key to edit it again; leave it unchanged to give up.", err=True)
            text, complaint = edited, error
