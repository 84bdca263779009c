"""What an engine's processes cannot tell the frontend through vLLM: the stage of their start, and
why they died. They write both into a folder of the frontend's.
"""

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
        self.folder = os.environ[_VARIABLE] = self._folder.name

    def stage(self) -> str | None:
        return self._read("stage")

    def cause(self) -> str | None:
        """None if no process logged an error, as when it was killed."""
        return self._read("cause")

    def close(self) -> None:
        self._folder.cleanup()

    def _read(self, name: str) -> str | None:
        file = Path(self.folder, name)
        return file.read_text() if file.exists() else None


def announce(stage: str) -> None:
    """Call in the engine's processes, with a clause such as "loading the weights"."""
    _write("stage", stage, "w")


def keep_first_error() -> None:
    """Call in the engine's processes."""
    logging.getLogger("vllm").addHandler(_FirstError(logging.ERROR))


class _FirstError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and (error := record.exc_info[1]):
            _write("cause", short_cause(error), "x")  # later errors only follow from the first


def _write(name: str, text: str, mode: str) -> None:
    # Another machine has no such folder.
    with suppress(OSError, KeyError), Path(os.environ[_VARIABLE], name).open(mode) as file:
        file.write(text)
