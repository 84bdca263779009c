"""Timing, isolation and tables."""

import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar, TypeVarTuple

import psutil

T = TypeVar("T")
Args = TypeVarTuple("Args")


@dataclass(frozen=True)
class Timed:
    seconds: float
    tokens: int  # in each request's best output, summed


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(
            [f"### {self.title}", "", *(f"| {' | '.join(row)} |" for row in lines), ""]
        )


def isolated(function: Callable[[*Args], T], *args: *Args) -> T:
    """Run in a fresh process, so that no contender inherits another's threads or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *args).result()


Turn = Callable[[], AbstractContextManager[object]]


def side_by_side(jobs: Sequence[Callable[[Turn], T]]) -> list[T]:
    """Each in a fresh process. All start up together; then each does its `with turn()` alone."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as executor:
        ready = manager.Barrier(len(jobs))
        turn = partial(_turn, ready, manager.Lock())
        futures = [executor.submit(job, turn) for job in jobs]
        for future in as_completed(futures):
            if future.exception():
                ready.abort()
                future.result()
        return [future.result() for future in futures]


@contextmanager
def _turn(ready: threading.Barrier, lock: AbstractContextManager[object]) -> Iterator[None]:
    with suppress(threading.BrokenBarrierError):  # another has failed; these times still print
        ready.wait()
    with lock:
        yield


def timed(run: Callable[[], int], repeats: int, reset: Callable[[], object] = list) -> Timed:
    """The median time of `run`, which returns its token count. `reset` is not timed."""
    seconds, tokens = [], 0
    for _ in range(repeats):
        reset()
        started = time.perf_counter()
        tokens = run()
        seconds.append(time.perf_counter() - started)
    return Timed(statistics.median(seconds), tokens)


def peak_memory(run: Callable[[], object]) -> int:
    """The most bytes that this process held while `run` ran."""
    process, peak = psutil.Process(), 0
    thread = threading.Thread(target=run)
    thread.start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        thread.join(0.005)
    return peak


def require_same_tokens(work: str, runs: Iterable[Timed], tolerance: float = 0) -> None:
    counts = [run.tokens for run in runs]
    if max(counts) > min(counts) * (1 + tolerance):
        raise SystemExit(f"{work}: the contenders generated different numbers of tokens: {counts}")


def seconds(run: Timed | None) -> str:
    return f"{run.seconds:.2f} s" if run else "-"


def ratio(numerator: Timed | None, denominator: Timed | None) -> str:
    return f"{numerator.seconds / denominator.seconds:.2f}" if numerator and denominator else "-"
