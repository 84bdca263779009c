"""Runs blocking work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def off_loop(function: Callable[[*Args], T], *args: *Args) -> T:
    """Like `asyncio.to_thread`, but the thread ends with its work.

    Each thread that has used torch keeps a team of OpenMP threads. Once there are more of those
    than cores, all of them sleep between operations, which slows the model's many small ones.
    """
    executor = ThreadPoolExecutor(1, "mmbeam-work")
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, function, *args)
    finally:
        executor.shutdown(wait=False)
