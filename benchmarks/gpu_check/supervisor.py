"""Runs a step's process against the clock, and leaves nothing of it on the card."""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from benchmarks.gpu_check.journal import ROOT

_POLL_SECONDS = 0.5


def supervise(
    command: Sequence[str],
    log: Path,
    progress: Callable[[], bool],
    deadline: float,
    patience: float,
) -> int | Literal["cut off", "stalled"]:
    """The exit status, or why it was stopped. `progress` says whether a new result has come.

    It stays in our process group, so that whatever kills that group kills its engines too.
    """
    with log.open("a") as output:
        child = psutil.Popen(command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
    started: set[psutil.Process] = set()  # an engine may outlive its parent
    last_result = time.monotonic()
    try:
        while (status := child.poll()) is None:
            with suppress(psutil.NoSuchProcess):
                started.update(child.children(recursive=True))
            if progress():
                last_result = time.monotonic()
            if time.monotonic() > deadline:
                return "cut off"
            if time.monotonic() > last_result + patience:
                return "stalled"
            time.sleep(_POLL_SECONDS)
        return int(status)
    finally:
        with suppress(psutil.NoSuchProcess):
            started.update(child.children(recursive=True))
        for process in (child, *started):  # it goes first, or it would record the others' deaths
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs([child, *started], timeout=3)
