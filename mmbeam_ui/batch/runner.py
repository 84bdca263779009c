"""Keeps the engine full of jobs, and lets a bad one fail alone."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from engine import EngineError, Refusal
from engine.errors import short_cause
from mmbeam_ui.batch.jobs import Job
from mmbeam_ui.batch.store import Entry

if TYPE_CHECKING:
    from engine import Decoder, Result

# Of the files being decoded at once. An hour of MP3 takes several times its size as samples.
BYTES_AT_ONCE = 128 * 1024**2
# So many rows in a row that each break the engine alone mean that the fault is not theirs.
FAILURES_IN_A_ROW = 5

Record = Callable[[Job, Entry, float], None]


async def run_jobs(
    decoder: "Decoder", jobs: Sequence[Job], concurrency: int, record: Record
) -> None:
    """`record` gets each job's outcome as it ends, and its part of the wall-clock time."""
    waiting = deque(jobs)
    running: dict[asyncio.Task[Result], tuple[Job, int]] = {}
    # Jobs run one at a time until the engine has proved itself, and when retried after its fault.
    proven, suspects, failures = False, 0, 0
    last_end = time.perf_counter()
    try:
        while waiting or running:
            if not running:
                alone = not proven or suspects > 0
                suspects = max(0, suspects - 1)
            room = 1 if alone else 0 if suspects else concurrency
            while waiting and len(running) < room:
                size = waiting[0].size()
                if running and size + sum(held for _, held in running.values()) > BYTES_AT_ONCE:
                    break
                job = waiting.popleft()
                running[asyncio.create_task(_decode(decoder, job))] = job, size

            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in running if task.done()]:
                job, error = running.pop(task)[0], task.exception()
                if error is None:
                    result, now = task.result(), time.perf_counter()
                    seconds = min(now - last_end, result.timing.total - result.timing.load)
                    record(job, {"result": result.to_dict()}, seconds)
                    proven, failures, last_end = True, 0, now
                elif isinstance(error, Refusal):
                    record(job, {"error": str(error)}, 0)
                elif alone:
                    record(job, {"error": _message(error)}, 0)
                    if (failures := failures + 1) == FAILURES_IN_A_ROW:
                        raise EngineError(
                            f"The batch stopped, as row after row failed: {_message(error)}"
                        )
                else:
                    waiting.insert(suspects, job)
                    suspects += 1
    finally:
        for task in running:
            task.cancel()


async def _decode(decoder: "Decoder", job: Job) -> "Result":
    if job.problem:
        raise Refusal(job.problem)
    return await decoder.decode(job.files, **job.options)


def _message(error: BaseException) -> str:
    kind = "" if isinstance(error, EngineError) else f"{type(error).__name__}: "
    return f"{kind}{short_cause(error)}."
