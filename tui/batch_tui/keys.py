"""This module holds the one table of the dashboard's commands.

The keymap, the key bar, the palette and the help are all made from it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from textual.events import Key
from textual.keys import Keys

from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput
from batch_backend.model.states import Action


class Command(NamedTuple):
    """A `Command` is one thing that the dashboard can do. A screen or a pane does it in `do_<name>`."""

    name: str
    """This is also its name under `[dashboard.keys]` in the settings."""
    keys: str
    """These are its default keys, separated by spaces. With none, it is only in the palette."""
    help: str
    shell: str = ""
    """This is the `batch-tui` command that does the same from a shell."""
    mutates: bool = False
    """Whether it changes anything, and so is turned off in a read-only dashboard."""
    action: Action | None = None
    """It is turned off on an engine that lacks this action."""


def _edit_command(name: str, keys: str, help_text: str, *, shell: str) -> Command:
    return Command(name, keys, help_text, shell=shell, mutates=True, action=Action.EDIT)


GROUPS = {
    "Move": [
        Command("up", "up k", "Up a row"),
        Command("down", "down j", "Down a row"),
        Command("left", "left", "Scroll left, or choose a column"),
        Command("right", "right", "Scroll right, or choose a column"),
        Command("first", "g home", "Go to the top"),
        Command("last", "G end", "Go to the end; in a log, follow it"),
        Command("page_up", "pageup ctrl+u", "Up a page"),
        Command("page_down", "pagedown ctrl+d", "Down a page"),
        Command("next_pane", "tab", "Next pane"),
        Command("previous_pane", "shift+tab", "Previous pane"),
        Command("pane_1", "1", "Go to the jobs", shell="jobs"),
        Command("pane_2", "2", "Go to the tasks", shell="tasks JOB"),
        Command("pane_3", "3", "Go to the first log pane"),
        Command("pane_4", "4", "Go to the second log pane"),
        Command("zoom", "+", "Zoom the pane, or zoom out"),
        Command("open", "enter", "Open the row: its nodes, tasks or logs"),
        Command("back", "escape", "Go back; clear marks or a filter"),
    ],
    "Act": [
        Command("submit", "s", "Submit a command or a job file", shell="run, submit", mutates=True),
        Command("submit_copy", "S", "Submit an edited copy", shell="resubmit --edit", mutates=True),
        Command("cancel", "c", "Cancel", shell="cancel", mutates=True, action=Action.CANCEL),
        Command("retry", "r", "Retry what failed", shell="retry", mutates=True, action=Action.RETRY),
        Command(
            "rerun",
            "ctrl+r",
            "Run again, even what succeeded",
            shell="retry --force",
            mutates=True,
            action=Action.RETRY,
        ),
        Command(
            "retry_with_more",
            "M",
            "Retry with more, or other variables",
            shell="retry --memory",
            mutates=True,
            action=Action.RETRY,
        ),
        Command("reproduce", "x", "Run the task on this terminal", shell="reproduce", mutates=True),
        Command("hold", "p", "Hold or release", shell="hold, release", mutates=True, action=Action.HOLD),
        Command(
            "delete",
            "X",
            "Delete finished jobs and their logs",
            shell="delete",
            mutates=True,
            action=Action.DELETE,
        ),
        Command("set_limit", "=", "Set a quota's limit", shell="quota set", mutates=True),
        Command("mark", "space", "Mark the row"),
        Command("mark_all", "*", "Mark every row that the filter shows"),
        Command("sample", "", "Run the sample pipeline", shell="demo", mutates=True),
        Command("start_daemon", "", "Start the daemon", shell="daemon start"),
    ],
    "Steer": [
        _edit_command("edit", "C", "Change the job's limits, needs or name", shell="edit"),
        _edit_command("more", ">", "Run one more task at a time", shell="edit --parallel +1"),
        _edit_command("fewer", "<", "Run one task fewer at a time", shell="edit --parallel -1"),
        _edit_command("to_front", "b", "Bring the job to the front of the queue", shell="edit --front"),
        _edit_command("advice", "a", "Apply the advice on what to ask for", shell="usage, edit"),
        Command("pause", "z", "Pause or resume", shell="pause, resume", mutates=True, action=Action.PAUSE),
        Command(
            "pause_all",
            "Z",
            "Pause or resume everything",
            shell="pause --all",
            mutates=True,
            action=Action.PAUSE,
        ),
    ],
    "Find": [
        Command("find", "/", "Filter a table, or search a log"),
        Command("search", "F", "Search the output of the job's tasks", shell="logs JOB --grep"),
        Command("search_all", "A", "Search the output of all jobs", shell="logs --grep"),
        Command("next_match", "n", "Next match"),
        Command("previous_match", "N", "Previous match"),
        Command("next_error", "e", "Next error", shell="logs --level error"),
        Command("previous_error", "E", "Previous error"),
        Command("problems", "!", "Show problems only", shell="jobs --problems"),
        Command("sort", "O", "Change the sort order"),
    ],
    "Logs": [
        Command("logs", "l", "Go to the logs", shell="logs"),
        Command("pager", "L", "Open the log in the pager"),
        Command("follow", "f", "Follow the log, or pause", shell="logs --follow"),
        Command("wrap", "w", "Wrap long lines"),
        Command("times", "t", "Show the time of each line", shell="logs --json"),
        Command("streams", "o", "Change which streams are shown", shell="logs --stream"),
        Command("level", "v", "Change the lowest level shown", shell="logs --level"),
        Command("previous_attempt", "[", "Previous attempt", shell="logs --attempt"),
        Command("next_attempt", "]", "Next attempt"),
    ],
    "Views": [
        Command("details", "i", "Details and history", shell="describe, why"),
        Command("results", "R", "Results: parameters and metrics", shell="results"),
        Command("metrics", "m", "Choose the metrics of the results", shell="results --metric"),
        Command("usage", "U", "Usage: CPU, memory and a timeline", shell="usage"),
        Command("graph", "d", "Graph of dependencies"),
        Command("quotas", "u", "Quotas: who uses them and who waits", shell="quota"),
        Command("engine", "@", "Switch to another engine", shell="--on ENGINE"),
        Command("copy", "y", "Copy the id, or the lines in view"),
        Command("palette", ":", "Command palette"),
        Command("dismiss_failures", "", "Stop counting the failures so far"),
        Command("doctor", "", "Check the daemon, the disk and the tools", shell="doctor"),
        Command("theme", "", "Switch between the dark and light themes"),
        Command("ascii", "", "Turn ASCII-only drawing on or off"),
        Command("help", "?", "Help"),
        Command("quit", "q ctrl+c", "Quit; jobs go on"),
    ],
}
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}

_NAMED_KEYS = {key.value for key in Keys} | {"space"}
_KEY_LABELS = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "escape": "Esc",
    "pageup": "PgUp",
    "pagedown": "PgDn",
}


def _key_label(key: str) -> str:
    if key.startswith("ctrl+"):
        return f"^{key.removeprefix('ctrl+').upper()}"
    return _KEY_LABELS.get(key, key if len(key) == 1 else key.title())


def _parse_keys(name: str, text: str) -> list[str]:
    """Return the keys that one line of the settings gives to the command `name`."""
    if name not in COMMANDS:
        hint = suggest(name, COMMANDS) or " The dashboard's help lists their names."
        raise BadInput(f"config.toml: dashboard.keys: there is no action '{name}'.{hint}")
    words = [text] if text == "," else [word.strip() for word in text.split(",") if word.strip()]
    keys = [word if len(word) == 1 else word.lower() for word in words]
    for key in keys:
        if len(key) > 1 and key not in _NAMED_KEYS:
            hint = suggest(key, _NAMED_KEYS) or " Write it like x, X, ctrl+x or f5."
            raise BadInput(f"config.toml: dashboard.keys.{name}: there is no key '{key}'.{hint}")
    return keys


class Keymap:
    """A `Keymap` says which command each key runs, once the settings are applied to the defaults.

    A key that the settings give to one command is taken away from the one that had it.
    """

    def __init__(self, remapped: Mapping[str, str]) -> None:
        self._commands: dict[str, Command] = {}
        for name, text in remapped.items():
            for key in _parse_keys(name, text):
                other = self._commands.setdefault(key, COMMANDS[name])
                if other.name != name:
                    raise BadInput(f"config.toml: dashboard.keys: {other.name} and {name} both have '{key}'")
        for command in COMMANDS.values():
            if command.name not in remapped:
                for key in command.keys.split():
                    self._commands.setdefault(key, command)

    def command(self, event: Key) -> Command | None:
        """Return the command that a key press runs, if any."""
        typed = event.character if event.is_printable and event.key != "space" else None
        return self._commands.get(typed or event.key)

    def keys(self, name: str) -> list[str]:
        """Return the keys of a command, as they are shown."""
        return [_key_label(key) for key, command in self._commands.items() if command.name == name]

    def key(self, name: str) -> str:
        """Return the key to show in a hint. For a command that has none, that is the palette's."""
        keys = self.keys(name) or self.keys("palette")
        return keys[0] if keys else ""
