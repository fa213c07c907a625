"""This module reads the level that a line states for itself, as logging libraries write it."""

import re
from typing import NamedTuple

from batch_backend.logs.lazy_pattern import lazy_pattern
from batch_backend.model.states import Level

_NAMES = {
    Level.DEBUG: "debug debu dbug dbg trace trac trce trc verbose verb vrb fine finer finest silly",
    Level.INFO: "info inf information informational notice note log success hint",
    Level.WARNING: "warning warn wrn warni deprecation deprecated caution",
    Level.ERROR: "error err erro eror fatal fata ftl critical crit criti crt severe panic dpanic alert "
    "emerg emergency fail",
}
_LEVELS = {name: level for level, names in _NAMES.items() for name in names.split()}
_LETTERS = {
    **dict.fromkeys("DTV", Level.DEBUG),
    **dict.fromkeys("IMN*", Level.INFO),
    **dict.fromkeys("W#", Level.WARNING),
    **dict.fromkeys("EFC", Level.ERROR),
}

CUES = (
    *_NAMES[Level.WARNING].split(),
    *["error", "fata", "ftl", "crit", "crt", "severe", "panic", "alert", "emerg", "fail", "eror", "erro"],
    *(f"{edge}err" for edge in "\n\t [(<|:\"'=/.*-"),
    *(form.format(letter) for letter in "wefc" for form in ("\n{} ", "[{}]", "[{} ", "[{}:", "\n{}, [")),
    *(form.format(letter) for letter in "wef" for form in ("\n{}:", "\n{}/", " {} ", " {}/", '"s":"{}"')),
    *["\n<>", 'level":,', 'level":}', 'level": ,', 'level": }', 'levelno":', 'priority":', ". # "],
    *['severitynumber":', 'severity_number":', "]:e ", "]:w ", "]:f "],
)
"""Every way to state a warning or an error leaves one of these in the line's outline."""


class LevelForm(NamedTuple):
    """A `LevelForm` is one way of writing a level in a line."""

    name: str
    pattern: re.Pattern[str]
    example: str
    """This is a line of this form that states a warning, which a test checks."""
    prose: int = 0
    """This is how many ordinary words may come before the level."""


class StatedLevel(NamedTuple):
    """A `StatedLevel` is the level that a line states, and the form in which it does."""

    level: Level
    form: LevelForm


def _form(name: str, pattern: str, example: str, prose: int = 0) -> LevelForm:
    return LevelForm(name=name, pattern=lazy_pattern(pattern), example=example, prose=prose)


_KEY = r"(?i:@?(?:log[._]?)?level(?:_?name|no)?|lvl|severity(?:_?text|_?number)?|priority|@l)"
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"

FIELD_FORMS = (
    _form(
        "JSON or a printed dictionary",
        rf"""[{{,] ?["'](?P<key>{_KEY}|s(?=":"[A-Z]\d?"))["'] ?: ?["']?(?P<level>\w{{1,13}})\b""",
        '{"msg": "upload failed", "level": 40}',
    ),
    _form(
        "logfmt",
        rf"""^(?:[^\s"]++\s++|[^\s"]*+"(?>[^"\\]|\\.)*+"\s++){{0,30}}?{_KEY}="?(?P<level>[A-Za-z]{{3,13}})\b""",
        'msg="was level=error" level=warn',
    ),
    _form("syslog priority", r"^<(?P<syslog>\d{1,3})>", "<28>Jan  5 10:00:00 node1 job: upload failed"),
    _form(
        "glog",
        rf"^(?:\[rank\d+\]:)?\[?(?P<level>[DIWEF])\d{{4,8}} {_TIME}",
        "W0105 10:00:00.123456 7 main.cc:3] upload failed",
    ),
    _form(
        "letter in brackets",
        r"^(?:[-\d:.,TZ+/ ]{8,40}+|\[[^\]]{1,40}+\] ?)?\[(?P<level>[DIMWEFC])(?:\]|::| \d)",
        "[W::hts_idx_load] the index is older than the data",
    ),
    _form(
        "letter first",
        r"^(?P<level>[DVIWEFN])(?:, \[\d|: (?![-\d.]+(?:\s|$))| \(\d+\) |/[\w.]+ ?(?:\( *\d+\))?: "
        r"| \d{4}-\d\d-)",
        "W, [2026-01-05T10:00:00 #7] upload failed",
    ),
    _form(
        "letter after the time",
        rf"^.{{0,24}}?{_TIME}Z?\]?:?(?: +\d+ +\d+| [-|])? +(?P<level>[DVIWEF]|(?<=\.\d\d\d )[*#])[ /]",
        "2026-01-05 10:00:00.123456: W tensorflow/loader.cc:64] could not load libcudart",
    ),
)
"""These forms are found by their own shape."""

_MESSAGE = (
    r"(?![-+]?[\d.]++(?:e[-+]?\d+)?%?(?:$|[,;)]| *[(|±]| +\S+[:=])|(?i:none|null|nil|false|0)\b(?! \w)"
    r"|(?:SUMMARY|COUNT): 0|RATE\b)"
)
"""This matches if what follows is a message, and not a measurement as in `error: 0.03`."""

WORD_FORMS = (
    _form(
        "in brackets",
        r"(?:(?<=[\[<(])(?<![a-z_][\[<(])|(?<=\[ )|(?<=\[  ))\w+ *[\]>)](?![.,]|$)|(?<=\w[:/])\w+ *\]"
        r"|(?<=^\[)\w+\]",
        "2026-01-05 10:00:00 [warning  ] upload failed",
        prose=2,
    ),
    _form(
        "between separators",
        r"(?:(?<=[|\t])|(?<=[-|] ))\w+(?: *\||\t| +- )(?! *\d+ *(?:\||\t|$))",
        "10:00:00 | loader | Warning | upload failed",
        prose=3,
    ),
    _form(
        "before a colon",
        r"(?:^|(?<=[\s:\]*]))(?<![A-Za-z,] )(?!(?i:log|trace|fine|fail)\b(?<![A-Z]{3})(?<!^fail))"
        rf"\w+(?: ?[\[(][^\])]{{1,60}}[\])]| [A-Z]{{0,4}}#?\d{{1,5}})? ?[:!]\s*+{_MESSAGE}",
        "sim.c:4:11: warning: 'failed' is unused",
        prose=2,
    ),
    _form(
        "capitals in the header",
        rf"(?<![=/'\"])(?<!\w-)[A-Z]+\d?(?:\s++(?![=:])|:\s*+|[\]*!,;]\s*+){_MESSAGE}\S",
        "2026-01-05 10:00:00,123 loader WARN upload failed",
        prose=1,
    ),
    _form(
        "capitals joined to other fields",
        r"(?<=\w-)[A-Z]+-|[A-Z]+(?:\[\d[^\]]*\] |/[\w-]+\])",
        "WARN[0003] upload failed",
    ),
    _form(
        "capitals before a colon",
        rf"(?<![=/'\"])[A-Z]+ ?:\s*+{_MESSAGE}\S",
        "Jan  5 10:00:00 node1 nightly import WARNING: upload failed",
        prose=3,
    ),
    _form(
        "after the time or a package manager's name",
        r"(?:(?<=:\d\d )|(?<=[.,]\d{3} )|(?<=\dZ )|(?<=^npm )|(?<=^yarn )|^(?=info |warn |warning |verbose ))"
        r"(?:info|debug|verbose|notice|warn|warning|error|fatal)(?: (?!rate|count|[=\d])|$)",
        "npm warn upload failed",
        prose=1,
    ),
)
"""These forms are tried at each name of a level in the first part of a line, from the left."""

_HEADER_LENGTH = 200
_NAME = lazy_pattern(rf"\b(?ai:({'|'.join(_LEVELS)}))[1-5]?\b")
_BRACKETED = lazy_pattern(r"\[[^\[\]]*+\]|\([^()]*+\)")
_PROSE = lazy_pattern(
    r"(?<!\S)(?!(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M|UTC|GMT"
    r"|[A-Z]{1,2}[SD]?T|line) )[A-Za-z]++(?= (?![-|] ))"
)
_SETTING = lazy_pattern(r"(?i)(?:level|verbosity|\bto|\bfor|\bno|\bof|\bon)[ :]+$|(?<!\S)0 $")
"""This matches the words before a level that is only spoken of, as in "set the level to ERROR"."""


def _syslog_level(number: int) -> Level:
    if number <= 3:
        return Level.ERROR
    if number == 4:
        return Level.WARNING
    return Level.INFO if number <= 6 else Level.DEBUG


def _numbered_level(number: int, key: str) -> Level:
    """Return the level that a number stands for. Its key and its size tell whose scale it is on."""
    if key.lower() == "levelno":  # Python's logging
        info, warning, error = 20, 30, 40
    elif key.lower().endswith("number"):  # OpenTelemetry
        info, warning, error = 9, 13, 17
    elif number < 8:
        return _syslog_level(number)
    elif number >= 100:  # Monolog and Cloud Logging
        info, warning, error = 200, 300, 400
    else:  # pino and bunyan
        info, warning, error = 30, 40, 50
    if number >= error:
        return Level.ERROR
    if number >= warning:
        return Level.WARNING
    return Level.INFO if number >= info else Level.DEBUG


def _field_level(found: re.Match[str]) -> Level | None:
    parts = found.groupdict()
    if "syslog" in parts:
        return _syslog_level(int(parts["syslog"]) % 8)
    value = parts["level"]
    if value.isdecimal():
        return _numbered_level(int(value), parts["key"])
    return _LEVELS.get(value.lower()) or _LETTERS.get(value)


def stated_level(text: str) -> StatedLevel | None:
    """Return the first level that the line states, if it states any."""
    text = text.removeprefix('{"text": "')  # loguru's JSON begins with the line as it would be printed
    in_words = None
    end = len(text)
    for word in _NAME.finditer(text, 0, _HEADER_LENGTH):
        before = text[: word.start()]
        prose = len(_PROSE.findall(_BRACKETED.sub("", before)))
        if prose > 3 or '{"' in before or before.count('"') % 2:
            break
        if _SETTING.search(before[-12:]):
            continue
        forms = (
            form for form in WORD_FORMS if prose <= form.prose and form.pattern.match(text, word.start())
        )
        if form := next(forms, None):
            in_words = StatedLevel(_LEVELS[word[1].lower()], form)
            end = word.start()
            break
    for form in FIELD_FORMS:
        found = form.pattern.search(text)
        if found and found.end() <= end + 2 and (level := _field_level(found)):
            return StatedLevel(level, form)
    return in_words
