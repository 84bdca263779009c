"""Turns a request's many events into a few updates for a client."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from engine import Result
from engine.events import Progress

Event = Progress | Result


async def paced(events: AsyncGenerator[Event], seconds: float) -> AsyncGenerator[Event | None]:
    """The latest event every `seconds`, or None before the first; then the result, at once.

    Gradio notices that a client has gone only when its handler yields, so this yields even when
    nothing has happened.
    """
    latest: Event | None = None

    async def follow() -> None:
        nonlocal latest
        async with aclosing(events):
            async for event in events:
                latest = event

    follower = asyncio.create_task(follow())
    try:
        while not (await asyncio.wait([follower], timeout=seconds))[0]:
            if not isinstance(latest, Result):
                yield latest
        await follower
        yield latest
    finally:
        follower.cancel()
