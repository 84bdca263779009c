"""Triton kernels. Each has a plain counterpart, against which `tuning.py` checks it at start."""

from triton import knobs

# The interpreter's time goes by the operation and not by its size, so it gets far larger tiles.
INTERPRETED: bool = knobs.runtime.interpret
