"""This module holds the `completion` command."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's script for Tab completion.

    It completes commands, options and jobs. To turn it on, add one line to your shell's start-up file:

    \b
      bash, in ~/.bashrc:     eval "$(batch-tui completion bash)"
      zsh, in ~/.zshrc:       eval "$(batch-tui completion zsh)"
      fish, in config.fish:   batch-tui completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    root = click.get_current_context().find_root().command
    click.echo(completer(root, {}, "batch-tui", "_BATCH_TUI_COMPLETE").source())
