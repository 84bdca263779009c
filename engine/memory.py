"""The machine's own memory."""

import ctypes
from pathlib import Path

import psutil


def memory_limit() -> int:
    """The machine's memory in bytes, or a container's share of it."""
    cgroup = Path("/sys/fs/cgroup/memory.max")
    limit = cgroup.read_text().strip() if cgroup.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))


def return_freed_memory() -> None:
    """Left alone, glibc keeps what each thread has freed, so a busy spell's peak would stay."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
