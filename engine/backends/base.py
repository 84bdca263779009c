"""What the rest of the engine sees of a backend."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, Literal

from engine.backends.probe import Attention, Probe
from engine.models.prompt import Prompt
from engine.search.record import Record
from engine.search.schedule import MAX_WIDTH
from engine.search.spec import SearchSpec

# Rows of one forward pass: the widest search with its greedy row, and room for others beside it.
MAX_ROWS = MAX_WIDTH + 128

# A search sends its records in order, then None; or an exception, at any point.
Emit = Callable[[Record | Exception | None], None]


@dataclass(frozen=True)
class TunedPath:
    """Whether a faster way to do part of a pass is in use, and if not, why."""

    on: bool
    detail: str
    failed: bool = False  # its check at start, so the plain way is in use


class Backend(ABC):
    """Runs in its own thread, so a slow reader never slows it and any event loop can use it."""

    name: ClassVar[Literal["vllm", "torch"]]
    device: str
    dtype: str
    tuned: Mapping[str, TunedPath] = MappingProxyType({})

    async def search(self, prompt: Prompt, spec: SearchSpec) -> AsyncGenerator[Record]:
        """Each step's record. Closing the generator aborts the search."""
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[Record | Exception | None] = asyncio.Queue()

        def emit(message: Record | Exception | None) -> None:
            with contextlib.suppress(RuntimeError):  # the reader's loop has closed
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        abort = self.submit(prompt, spec, emit)
        try:
            while (message := await inbox.get()) is not None:
                if isinstance(message, Exception):
                    raise message
                yield message
        finally:
            abort()

    @abstractmethod
    def submit(self, prompt: Prompt, spec: SearchSpec, emit: Emit) -> Callable[[], object]:
        """Queue a search, or refuse one that could never fit. Returns a function that aborts it."""

    @abstractmethod
    def attend(self, prompt: Prompt, probe: Probe) -> Future[Attention]:
        """Queue one pass of Whisper's decoder over a whole text. Cancelling the future drops it."""

    @property
    @abstractmethod
    def alive(self) -> bool:
        """False once the backend has to be started afresh."""

    @abstractmethod
    def close(self) -> None: ...
