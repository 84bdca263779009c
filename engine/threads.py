"""Runs blocking work off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


async def off_loop[*Args, T](function: Callable[[*Args], T], *args: *Args) -> T:
    """Like `asyncio.to_thread`, but the thread ends with its work, and Ctrl-C does not wait for it.

    Each thread that has used torch keeps a team of OpenMP threads. Once there are more of those
    than cores, all of them sleep between operations, which slows the model's many small ones.
    """
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

    thread = threading.Thread(target=work, name="mmbeam-work", daemon=True)
    thread.start()
    try:
        return await asyncio.wrap_future(future)
    finally:
        if future.done() and not future.cancelled():
            thread.join()  # a thread that still frees tensors as Python exits aborts the process
