"""The one table of what the dashboard can do. Keys, footer, palette and help are all read from it."""

from collections.abc import Mapping
from typing import NamedTuple

from textual.events import Key
from textual.keys import Keys

from batch_backend.model.base import suggest
from batch_backend.model.errors import BadInput
from batch_backend.model.states import Action


class Command(NamedTuple):
    """A screen or pane does it in a method called `do_<name>`."""

    name: str
    keys: str
    """Separated by spaces. With none, it is only in the palette."""
    help: str
    shell_equivalent: str = ""
    """The same from a shell."""
    mutates: bool = False
    """Off in a read-only dashboard."""
    action: Action | None = None
    """What the engine must be able to do."""


GROUPS = {
    "Move": [
        Command("up", "up k", "Up a row"),
        Command("down", "down j", "Down a row"),
        Command("left", "left", "Scroll left"),
        Command("right", "right", "Scroll right"),
        Command("first", "g home", "Go to the top"),
        Command("last", "G end", "Go to the end; in a log, follow it"),
        Command("page_up", "pageup ctrl+u", "Up a page"),
        Command("page_down", "pagedown ctrl+d", "Down a page"),
        Command("next_pane", "tab", "Next pane"),
        Command("previous_pane", "shift+tab", "Previous pane"),
        Command("pane_1", "1", "Go to the jobs", "jobs"),
        Command("pane_2", "2", "Go to the tasks", "tasks JOB"),
        Command("pane_3", "3", "Go to the first log pane"),
        Command("pane_4", "4", "Go to the second log pane"),
        Command("zoom", "+", "Zoom the pane, or zoom out"),
        Command("open", "enter", "Go in: nodes, tasks, a group, logs"),
        Command("back", "escape", "Go back; clear marks or a filter"),
    ],
    "Act": [
        Command("submit", "s", "Submit a command or a job file", "run, submit", True),
        Command("submit_copy", "S", "Submit an edited copy", "resubmit --edit", True),
        Command("cancel", "c", "Cancel", "cancel", True, Action.CANCEL),
        Command("retry", "r", "Retry what failed", "retry", True, Action.RETRY),
        Command("hold", "p", "Hold or release", "hold, release", True, Action.HOLD),
        Command("delete", "X", "Delete finished jobs and their logs", "delete", True, Action.DELETE),
        Command("set_limit", "=", "Set a quota's limit", "quota set", True),
        Command("mark", "space", "Mark the row"),
        Command("mark_all", "*", "Mark all that the filter shows"),
        Command("sample", "", "Run the sample pipeline", "demo", True),
        Command("start_daemon", "", "Start the daemon", "daemon start"),
    ],
    "Find": [
        Command("find", "/", "Filter a table, or search a log"),
        Command("next_match", "n", "Next match"),
        Command("previous_match", "N", "Previous match"),
        Command("next_error", "e", "Next error", "logs --level error"),
        Command("previous_error", "E", "Previous error"),
        Command("problems", "!", "Show problems only", "jobs --problems"),
        Command("sort", "O", "Sort another way"),
    ],
    "Logs": [
        Command("logs", "l", "Go to the logs", "logs"),
        Command("pager", "L", "Open the log in the pager"),
        Command("follow", "f", "Follow the log, or pause", "logs --follow"),
        Command("wrap", "w", "Wrap long lines"),
        Command("times", "t", "Show when each line came", "logs --json"),
        Command("streams", "o", "Split, merged, stdout, stderr, system", "logs --stream"),
        Command("level", "v", "Change the lowest level shown", "logs --level"),
        Command("previous_attempt", "[", "Previous attempt", "logs --attempt"),
        Command("next_attempt", "]", "Next attempt"),
    ],
    "Views": [
        Command("details", "i", "Details and history", "describe, why"),
        Command("graph", "d", "Graph of dependencies"),
        Command("quotas", "u", "Quotas: who holds, who waits", "quota"),
        Command("engine", "@", "Switch to another engine", "--on ENGINE"),
        Command("copy", "y", "Copy the id, or the lines in view"),
        Command("palette", ":", "Command palette"),
        Command("theme", "", "Switch between the dark and light themes"),
        Command("ascii", "", "Draw with ASCII only, or stop"),
        Command("help", "?", "Help"),
        Command("quit", "q ctrl+c", "Quit; jobs go on"),
    ],
}
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}

_NAMED_KEYS = {key.value for key in Keys} | {"space"}
_SHOWN = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "escape": "Esc",
    "pageup": "PgUp",
    "pagedown": "PgDn",
}


def _shown(key: str) -> str:
    if key.startswith("ctrl+"):
        return f"^{key.removeprefix('ctrl+').upper()}"
    return _SHOWN.get(key, key if len(key) == 1 else key.title())


def _chosen(name: str, text: str) -> list[str]:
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
    """A key that the settings give to one command is taken away from the one that had it."""

    def __init__(self, remapped: Mapping[str, str]) -> None:
        self._commands: dict[str, Command] = {}
        for name, text in remapped.items():
            for key in _chosen(name, text):
                if (other := self._commands.setdefault(key, COMMANDS[name])).name != name:
                    raise BadInput(f"config.toml: dashboard.keys: {other.name} and {name} both have '{key}'")
        for command in COMMANDS.values():
            for key in command.keys.split() if command.name not in remapped else ():
                self._commands.setdefault(key, command)

    def command(self, event: Key) -> Command | None:
        typed = event.character if event.is_printable and event.key != "space" else None
        return self._commands.get(typed or event.key)

    def keys(self, name: str) -> list[str]:
        return [_shown(key) for key, command in self._commands.items() if command.name == name]

    def key(self, name: str) -> str:
        """The key to print in a hint. The palette stands in for a command that has none."""
        return next(iter(self.keys(name) or self.keys("palette")), "")
