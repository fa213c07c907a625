"""Importing sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Imports, like reading a large file, make much and drop little; looking for garbage is time wasted."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
