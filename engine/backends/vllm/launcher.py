"""Starts the step's work on the device: one upload for a pass, then one launch for each job."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.utils.gpu_sync_debug import gpu_sync_allowed

from engine.search.step import upload

Array = NDArray[Any]

_MAX_JOBS = 2048  # of a pass; a search has at most one of its own
_MAX_GRAPHS = 512


class Launcher:
    """Runs each job as it stands. Arrays reach the device as int64.

    A pass calls `stage` and `job` for all that it needs, then `upload`, then what they returned.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._staged: list[Array] = []
        self._size = 0
        self._buffer = torch.empty(0)

    def size(self, needed: int) -> int:
        """What to pad a job's dimension to."""
        return needed

    def stage(self, array: Array) -> Callable[[], Tensor]:
        start, self._size = self._size, self._size + array.size
        self._staged.append(array.ravel())
        return lambda: self._buffer[start : start + array.size].view(array.shape)

    def job[T](self, key: Hashable, function: Callable[..., T], *arrays: Array) -> Callable[[], T]:
        """`function` takes the arrays as tensors. `key` stands for all else that can vary in it."""
        tensors = [self.stage(array) for array in arrays]
        return lambda: function(*(tensor() for tensor in tensors))

    def upload(self) -> None:
        self._buffer = upload(self._take_staged(), self._device)

    def _take_staged(self) -> Tensor:
        staged, self._staged, self._size = self._staged, [], 0
        return torch.from_numpy(np.concatenate(staged, dtype=np.int64))


class GraphLauncher(Launcher):
    """Captures a job in a CUDA graph when it first meets its key and shapes, and then replays it.

    The graphs share their memory, so the next job may overwrite what this one returned.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None
        self._start_pass()
        self._start_afresh(1 << 16)

    def size(self, needed: int) -> int:
        return 1 << (needed - 1).bit_length()

    def job[T](self, key: Hashable, function: Callable[..., T], *arrays: Array) -> Callable[[], T]:
        number, shapes = self._jobs, tuple(array.shape for array in arrays)
        self._jobs += 1
        self._starts[number] = self._size
        for array in arrays:
            self.stage(array)
        run = partial(self._run, function, number, shapes)
        return partial(self._launch, (key, number, shapes), run)

    def upload(self) -> None:
        flat = self._take_staged()
        self._start_pass()
        if len(flat) > len(self._buffer) or len(self._replays) > _MAX_GRAPHS:
            self._start_afresh(max(2 * len(flat), len(self._buffer)))
        self._buffer[: len(flat)].copy_(flat.pin_memory() if self._stream else flat, True)

    def _start_pass(self) -> None:
        # A job finds its arrays through this table, so its graph serves wherever they lie.
        self._jobs, self._starts = 0, np.zeros(_MAX_JOBS, np.int64)
        self.stage(self._starts)

    def _start_afresh(self, size: int) -> None:
        self._buffer = torch.zeros(size, dtype=torch.int64, device=self._device)
        self._replays: dict[Hashable, Callable[[], Any]] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._stream else None

    def _run[T](self, function: Callable[..., T], number: int, shapes: tuple[Any, ...]) -> T:
        sizes = [int(np.prod(shape)) for shape in shapes]
        places = self._buffer[number] + torch.arange(sum(sizes), device=self._device)
        parts = self._buffer[places].split(sizes)
        return function(*(part.view(shape) for part, shape in zip(parts, shapes, strict=True)))

    def _launch[T](self, key: Hashable, run: Callable[[], T]) -> T:
        if replay := self._replays.get(key):
            return replay()
        result = run()  # which also builds the kernels, as a capture must not
        try:
            self._replays[key] = self.capture(run)
        except torch.OutOfMemoryError:  # a capture cannot free torch's cache; the next pass retries
            torch.cuda.empty_cache()
        return result

    def capture[T](self, run: Callable[[], T]) -> Callable[[], T]:
        if self._stream is None:
            return run  # on a CPU: as in a graph, later passes get the first one's constants
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would first wait for the device and empty the allocator's cache.
        with torch.cuda.stream(self._stream), gpu_sync_allowed():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = run()
            finally:
                graph.capture_end()

        def replay(inputs: object = run) -> T:  # holds on to the tensors that the graph reads
            graph.replay()
            return result

        return replay
