"""This module lets long work on the event loop take turns with the requests of other clients."""

import asyncio

PAUSE = 0.002
"""A request takes several rounds of the event loop, which a sleep of 0 would not give it."""


async def let_others_in() -> None:
    await asyncio.sleep(PAUSE)
