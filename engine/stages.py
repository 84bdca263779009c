"""How far a model's start has come. The code that does the work announces it; the pool listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str  # a clause, such as "loading the weights"
    bytes_done: int | None = None  # these two only in a download
    bytes_total: int | None = None

    def __str__(self) -> str:
        if self.bytes_done is None or self.bytes_total is None:
            return self.name
        return f"{self.name}, {self.bytes_done / 1e6:,.0f} of {self.bytes_total / 1e6:,.0f} MB"


Listener = Callable[[Stage], object]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda stage: None)


def announce(name: str) -> None:
    listener()(Stage(name))


def listener() -> Listener:
    """Whoever listens to this thread. Other threads may call it."""
    return _listener.get()


@contextmanager
def listening(callback: Listener) -> Iterator[None]:
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)
