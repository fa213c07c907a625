"""This module opens the dashboard. It imports Textual only at that moment."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from batch_backend.model.errors import BadInput
from batch_tui.gc_pause import gc_paused


def require_terminal() -> None:
    """Raise `BadInput` unless both standard input and standard output are a terminal."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("the dashboard needs a terminal. In a script, use `batch-tui jobs`; see --help.")


def _hang_up_with_the_terminal() -> None:
    """See that this process gets SIGHUP when its terminal goes, even under `nohup` or `disown`.

    Textual would otherwise go on reading the end of its input, at full speed.
    """

    def watch() -> None:
        terminal = select.poll()
        terminal.register(sys.stdin, select.POLLHUP)
        if any(event & select.POLLHUP for _, event in terminal.poll()):
            os.kill(os.getpid(), signal.SIGHUP)

    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _quit_on_sigterm(quit_dashboard: Callable[[], None]) -> None:
    """Let SIGTERM quit the dashboard from its event loop, which also puts the terminal back as it was.

    An exception raised from the handler, in the middle of Textual's own work, can leave it hanging.
    """
    import asyncio

    def on_sigterm(number: int, _: object) -> None:
        signal.signal(number, earlier_handler)  # a second SIGTERM does not wait for the loop
        try:
            asyncio.get_running_loop().call_soon_threadsafe(quit_dashboard)
        except RuntimeError:  # the loop has not begun, or is over
            sys.exit(128 + number)

    earlier_handler = signal.signal(signal.SIGTERM, on_sigterm)


def open_dashboard(engine: str, *, read_only: bool = False, home: Path | None = None) -> None:
    """Run the dashboard until the user quits. Raise the error that kept it from opening, if any."""
    require_terminal()
    _hang_up_with_the_terminal()
    with gc_paused():
        from batch_tui.first_jobs import FirstJobs

        first_jobs = FirstJobs(home, engine)
        from batch_tui.app import DashboardApp

    app = DashboardApp(home, engine, read_only=read_only, first_jobs=first_jobs)
    _quit_on_sigterm(lambda: app.exit(return_code=128 + signal.SIGTERM))
    if error := app.run():
        raise error
    if app.return_code:
        sys.exit(app.return_code)
