"""Shows on standard error how far a model's start has come."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from engine.stages import Stage

_REFRESH_SECONDS = 0.1
_LOG_SECONDS = 5  # between a log's lines; a quicker start that downloads nothing leaves none
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def showing_stages(stages: Callable[[], Mapping[str, Stage]]) -> Iterator[None]:
    over = threading.Event()

    def follow() -> None:
        show = _Terminal().show if sys.stderr.isatty() else _Log().show
        while not over.wait(_REFRESH_SECONDS):
            model, stage = next(iter(stages().items()), ("", None))
            show(f"Loading {model}: {stage}" if stage else "", stage)
        show("", None)

    thread = threading.Thread(target=follow, name="mmbeam-stages", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class _Terminal:
    """One line, which is rewritten, and gone when the start is over."""

    def __init__(self) -> None:
        self._shown, self._began = "", time.monotonic()

    def show(self, line: str, stage: Stage | None) -> None:
        if stage is None:
            self._began = time.monotonic()
        else:  # its end says most, and a line that wraps cannot be rewritten
            line += f" ({time.monotonic() - self._began:.0f} s)"
            line = line[1 - shutil.get_terminal_size().columns :]
        if line != self._shown:
            # The cursor goes back, so that whatever is printed next starts its own line.
            print(f"{_CLEAR_LINE}{line}\r", end="", file=sys.stderr, flush=True)
            self._shown = line


class _Log:
    def __init__(self) -> None:
        self._shown, self._since = "", time.monotonic()

    def show(self, line: str, stage: Stage | None) -> None:
        if stage is None:
            self._shown, self._since = "", time.monotonic()
            return
        due = time.monotonic() - self._since >= _LOG_SECONDS
        if line != self._shown and (due or (stage.bytes_total and not self._shown)):
            print(line, file=sys.stderr, flush=True)
            self._shown, self._since = line, time.monotonic()
