"""Timing, isolation and tables."""

import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil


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


def isolated[*Args, T](function: Callable[[*Args], T], *args: *Args) -> T:
    """Run in a fresh process, so that no contender inherits another's threads or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *args).result()


class Remote:
    """An object that lives in a fresh process. It is built in the background, from `factory`."""

    def __init__(self, factory: Callable[[], object]) -> None:
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.built = self._executor.submit(_build, factory)

    def call(self, method: str, *args: object) -> Any:
        """Raises what the method raised, or what kept the object from being built."""
        self.built.result()
        return self._executor.submit(_call, method, *args).result()

    def close(self) -> None:
        with suppress(Exception):  # one that has failed holds nothing that outlives its process
            self.call("close")
        self._executor.shutdown()


_resident: object = None  # in a `Remote`'s process


def _build(factory: Callable[[], object]) -> None:
    global _resident
    _resident = factory()


def _call(method: str, *args: object) -> object:
    return getattr(_resident, method)(*args)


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


def free_gpu_gib() -> float:
    """Call it `isolated`, or the caller keeps a CUDA context."""
    import torch

    return torch.cuda.mem_get_info()[0] / 2**30


def require_same_tokens(work: str, runs: Iterable[Timed], tolerance: float = 0) -> None:
    counts = [run.tokens for run in runs]
    if max(counts) > min(counts) * (1 + tolerance):
        raise SystemExit(f"{work}: the contenders generated different numbers of tokens: {counts}")


def seconds(run: Timed | None) -> str:
    return f"{run.seconds:.2f} s" if run else "-"


def ratio(numerator: Timed | None, denominator: Timed | None) -> str:
    return f"{numerator.seconds / denominator.seconds:.2f}" if numerator and denominator else "-"
