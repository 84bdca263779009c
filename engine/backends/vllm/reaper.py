"""Ends vLLM's processes when ours is killed. Left alone, they would hold the GPU for ever.

The reaper is a small process of its own, which runs this file. So it also ends an engine that is
still importing, or is stuck in a kernel, where no thread of the engine's would get to run.
"""

import multiprocessing
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

_VLLM_PROCESSES = ("EngineCore", "VLLM_DP_Coordinator")  # as vLLM names them


class Reaper:
    def __init__(self, folder: str) -> None:
        """It deletes `folder` too."""
        self._known: set[int | None] = set()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of Ctrl-C's reach
        )

    def adopt_engines(self) -> None:
        """Call now and then while an engine starts, and once it has."""
        assert self._process.stdin is not None
        for child in multiprocessing.active_children():
            if child.name.startswith(_VLLM_PROCESSES) and child.pid not in self._known:
                self._known.add(child.pid)
                self._process.stdin.write(f"{child.pid}\n".encode())

    def dismiss(self) -> None:
        self._process.kill()
        self._process.communicate()


def _reap(folder: str) -> None:
    engines = []
    for line in sys.stdin:  # which ends with the process that writes it
        with suppress(psutil.Error):
            engines.append(psutil.Process(int(line)))  # psutil notices if the id is reused
    for process in list(engines):
        with suppress(psutil.Error):
            engines += process.children(recursive=True)
    for process in engines:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])
