"""The torch backend on Hugging Face's ZeroGPU, which lends a GPU only to forks of this process.

The weights are loaded here, on the main thread and before Gradio launches, onto the GPU that
`spaces` feigns. It moves them to the real one in each fork, where the usual loop then runs.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

import spaces
import torch

from engine.backends.base import Emit
from engine.backends.probe import Attention, Probe
from engine.backends.torch.backend import MAX_SEARCHES, TorchBackend
from engine.errors import EngineError, Refusal, short_cause
from engine.models.base import Family
from engine.models.prompt import Prompt
from engine.models.steering import lexicon_for
from engine.search.record import Record
from engine.search.spec import SearchSpec

_GATHER_SECONDS = 0.05  # for a long recording's other segments to arrive

Message = tuple[int, Record | Attention | Exception | None]  # for the job with this index

_fork, _forking = os.fork, threading.Lock()


def _fork_in_turn() -> int:
    """filelock, which the Hub's client loads, refuses a fork while another thread is in one."""
    with _forking:
        return _fork()


os.fork = _fork_in_turn


@dataclass(eq=False)
class _Job:
    prompt: Prompt
    spec: SearchSpec | Probe
    emit: Callable[[Any], None]
    over: bool = False

    def abort(self) -> None:
        self.over = True


class ZeroGpuBackend(TorchBackend):
    """Each loan is charged to the visitor who is named in the request's context variables. So
    searches share a loan only if they share those, as one request's segments do."""

    def __init__(
        self, family: Family, dtype: str, memory_share: float, device: torch.device
    ) -> None:
        super().__init__(family, dtype, memory_share, device)
        self._on_gpu = spaces.GPU(self._in_fork, duration=lambda jobs, seconds: seconds)
        self._requests: list[tuple[Context, list[_Job]]] = []
        self._lock = threading.Lock()
        self._fork_loop: threading.Thread | None = None

    def submit(self, prompt: Prompt, spec: SearchSpec, emit: Emit) -> Callable[[], None]:
        lexicon_for(self._family, spec)  # made once here, for every fork to inherit
        return self._enqueue(_Job(prompt, spec, emit))

    def attend(self, prompt: Prompt, probe: Probe) -> Future[Attention]:
        future: Future[Attention] = Future()

        def settle(outcome: Attention | Exception) -> None:
            with suppress(InvalidStateError):  # it was cancelled
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

        abort = self._enqueue(_Job(prompt, probe, settle))
        future.add_done_callback(lambda _: abort())
        return future

    def _enqueue(self, job: _Job) -> Callable[[], None]:
        if not self.alive:
            raise EngineError("The model has been closed.")
        context = copy_context()
        with self._lock:
            if waiting := [jobs for other, jobs in self._requests if other == context]:
                waiting[0].append(job)
            else:
                self._requests.append((context, jobs := [job]))
                work = partial(context.copy().run, self._borrow_for, jobs)
                threading.Thread(target=work, name="mmbeam-zero-gpu", daemon=True).start()
        return job.abort

    def _serve(self) -> None:
        """No pass runs in this process."""

    def _borrow_for(self, waiting: list[_Job]) -> None:
        while True:
            time.sleep(_GATHER_SECONDS)
            with self._lock:
                waiting[:] = [job for job in waiting if not job.over]
                if not waiting:
                    self._requests = [each for each in self._requests if each[1] is not waiting]
                    return
                jobs = waiting[:MAX_SEARCHES]
            self._borrow(jobs)

    def _borrow(self, jobs: list[_Job]) -> None:
        # Visitors have a quota, and a call that asks for more than is left of it is turned away.
        steps = [job.spec.max_tokens for job in jobs if isinstance(job.spec, SearchSpec)]
        seconds = min(120, 20 + max(steps, default=0) // 20)
        try:
            # As bytes, or torch would send the tensors through shared memory.
            searches = pickle.dumps([(job.prompt, job.spec) for job in jobs])
            with closing(self._on_gpu(searches, seconds)) as messages:
                for index, message in messages:
                    jobs[index].emit(message)
                    if not isinstance(message, Record):
                        jobs[index].over = True
                    elif not self.alive or all(job.over for job in jobs):
                        break
            failure = EngineError("The model has been closed.")
        except Exception as error:  # no quota, no free GPU, or the time ran out
            reason = str(getattr(error, "message", "")).strip(". ") or short_cause(error)
            failure = EngineError(f"ZeroGPU did not finish the search: {reason}.")
        for job in jobs:
            if not job.over:
                job.over = True
                job.emit(failure)

    def _in_fork(self, searches: bytes, seconds: int) -> Generator[Message]:
        if self._fork_loop is None:  # a fork has none of its parent's threads, and may be reused
            self._fork_loop = threading.Thread(target=super()._serve, daemon=True)
            self._fork_loop.start()
        inbox: SimpleQueue[Message] = SimpleQueue()

        def emit(index: int, message: Record | Exception | None) -> None:
            inbox.put((index, message))

        def report(index: int, future: Future[Attention]) -> None:
            if not future.cancelled():
                error = future.exception()
                inbox.put((index, error if isinstance(error, Exception) else future.result()))

        aborts: list[Callable[[], object]] = []
        unfinished = set()
        try:
            for index, (prompt, spec) in enumerate(pickle.loads(searches)):
                unfinished.add(index)
                if isinstance(spec, Probe):
                    future = super().attend(prompt, spec)
                    future.add_done_callback(partial(report, index))
                    aborts.append(future.cancel)
                    continue
                try:
                    aborts.append(super().submit(prompt, spec, partial(emit, index)))
                except Refusal as refusal:
                    emit(index, refusal)
            while unfinished:
                index, message = inbox.get()
                if not isinstance(message, Record):
                    unfinished.discard(index)
                yield index, message
        finally:
            for abort in aborts:
                abort()
