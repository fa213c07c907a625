"""This module speeds up start-up by pausing the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Collect no garbage inside the block, and never scan the objects that exist at its end.

    Importing, like reading a large file, makes many objects and drops few, so collecting is time wasted.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
