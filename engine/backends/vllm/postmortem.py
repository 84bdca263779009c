"""Why an engine's process died. vLLM tells the frontend only that it did."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from engine.errors import short_cause

_VARIABLE = "MMBEAM_POSTMORTEM"


class Postmortem:
    """The frontend's side. Make it just before the engine's processes start."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="mmbeam-")
        self._file = Path(self._folder.name) / "cause"
        os.environ[_VARIABLE] = str(self._file)

    def cause(self) -> str | None:
        """None if no process logged an error, as when it was killed."""
        return self._file.read_text() if self._file.exists() else None

    def close(self) -> None:
        self._folder.cleanup()


class _FirstError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and (error := record.exc_info[1]):
            # Later errors only follow from the first. Another machine has no such folder.
            with suppress(OSError, KeyError), Path(os.environ[_VARIABLE]).open("x") as file:
                file.write(short_cause(error))


def keep_first_error() -> None:
    """Call in the engine's processes."""
    logging.getLogger("vllm").addHandler(_FirstError(logging.ERROR))
