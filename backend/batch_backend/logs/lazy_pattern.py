"""This module puts off compiling regular expressions until they are used.

Those that judge output are slow to compile, which the daemon and each log worker would do as they start.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)  # so that the next use costs nothing more
        return value


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return what has the methods of `re.compile(source, flags)`. The functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))
