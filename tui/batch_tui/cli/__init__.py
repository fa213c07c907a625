"""This package is the `batch-tui` command line. A command's module is imported only when it is used."""

import importlib
import os
import sys

import click

from batch_backend import __version__
from batch_backend.model.errors import BadInput, BatchError
from batch_backend.model.text import inert
from batch_tui.gc_pause import gc_paused

_MODULES_BY_COMMAND = {
    "run": "cli.submit",
    "submit": "cli.submit",
    "resubmit": "cli.submit",
    "jobs": "cli.tables",
    "tasks": "cli.tables",
    "describe": "cli.describe",
    "why": "cli.describe",
    "logs": "cli.logs",
    "results": "cli.results",
    "usage": "cli.usage",
    "reproduce": "cli.reproduce",
    "wait": "cli.wait",
    "cancel": "cli.actions",
    "retry": "cli.actions",
    "hold": "cli.actions",
    "release": "cli.actions",
    "edit": "cli.steering",
    "pause": "cli.steering",
    "resume": "cli.steering",
    "delete": "cli.actions",
    "prune": "cli.actions",
    "quota": "cli.quotas",
    "daemon": "cli.daemon",
    "doctor": "cli.doctor",
    "serve": "cli.serve",
    "demo": "demo",
    "completion": "cli.completion",
}
_OTHER_WORDS = {
    "jobs": "ls list status ps queue squeue condor_q",
    "run": "add exec srun",
    "submit": "sbatch qsub condor_submit",
    "cancel": "kill stop abort scancel qdel condor_rm",
    "delete": "rm remove",
    "prune": "clean",
    "retry": "restart rerun requeue",
    "logs": "tail follow cat output grep",
    "describe": "show info inspect",
    "edit": "update set modify parallel rename",
    "pause": "suspend freeze",
    "resume": "start continue unpause",
    "hold": "stash",
    "usage": "top stats seff",
}
"""These are what other tools call each command. They are only suggested, and never taken for it."""
_INTERRUPTED = 130

engine_option = click.option(
    "--on",
    "engine",
    default="local",
    metavar="ENGINE",
    help="Where the jobs run: local, slurm, htcondor or an engine in config.toml.  [default: local]",
)


def _suggest_command(typed: str) -> str:
    from batch_backend.model.base import suggest

    meant = [command for command, words in _OTHER_WORDS.items() if typed.lower() in words.split()]
    return suggest(meant[0] if meant else typed, _MODULES_BY_COMMAND)


class _LazyGroup(click.Group):
    """This group finds each command as the function of that name in its module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES_BY_COMMAND:
            return None
        with gc_paused():
            module = importlib.import_module(f"batch_tui.{_MODULES_BY_COMMAND[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:  # as under `| head`; click would exit 1, which says that a job failed
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        return status

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES_BY_COMMAND and not ctx.resilient_parsing:
            raise click.UsageError(f"there is no command '{args[0]}'.{_suggest_command(args[0])}", ctx)
        return super().resolve_command(ctx, args)


@click.group(
    "batch-tui",
    cls=_LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 for success; 1 if the job did not succeed, or the action did not apply; "
    "2 for bad input; 3 if the daemon or the engine cannot be reached; 124 if `wait` timed out.",
)
@click.option("--read-only", is_flag=True, help="Open the dashboard with every action turned off.")
@engine_option
@click.version_option(__version__, message="batch-tui %(version)s")
@click.pass_context
def cli(ctx: click.Context, read_only: bool, engine: str) -> None:
    """Run batch jobs and watch them. With no command, open the dashboard.

    \b
      batch-tui run --tasks 8 --retries 2 -- ./work.sh
      batch-tui run --name sweep --param seed=1..5 -- ./train.py {seed}
      batch-tui submit job.yaml
      batch-tui why 41
      batch-tui results sweep

    JOB is an id, such as 41, or a name, which means the newest job of that name. JOB.TASK is one task,
    such as 41.7, or several, such as 41.3-9.

    Jobs keep running when you quit. They are kept in the state folder, which `daemon status` shows
    and BATCH_TUI_HOME sets.
    """
    if ctx.invoked_subcommand is None:
        importlib.import_module("batch_tui.launch").open_dashboard(engine, read_only=read_only)
    elif read_only:
        raise click.UsageError("--read-only is for the dashboard; give it with no command.")


def _fail(message: str, status: int) -> int:
    click.echo(f"batch-tui: {inert(message)}", err=True)
    return status


def main() -> int:
    """Run the command line, print any error as one message, and return the exit status."""
    try:
        status = cli.main(prog_name="batch-tui", standalone_mode=False)
    except BatchError as error:
        return _fail(str(error), error.exit_status)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BadInput.exit_status
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        return _fail(error.format_message() + hint, BadInput.exit_status)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    return status if isinstance(status, int) else 0
