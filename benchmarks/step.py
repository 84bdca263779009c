"""Counts what one decode pass of a search asks of the device, in a running vLLM engine.

Without a GPU the engine runs the same code, with Triton's kernels interpreted.
"""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import inputs
from benchmarks.contenders import cache_settings
from benchmarks.gpu_path import async_scheduling
from benchmarks.harness import Table
from benchmarks.shapes import make_checkpoint

WIDTH = 60

_SHAPE = "qwen-toy"
_TOKENS = 4  # by the last, every graph has been captured


def measure(scratch: Path) -> dict[str, Any]:
    """Call it in a process of its own."""
    from engine.backends.vllm.backend import VllmBackend

    os.dup2(2, 1)  # vLLM logs to the standard output, where the counts go
    family = inputs.family_of(make_checkpoint(_SHAPE, scratch, weights=False))
    photo = inputs.photo(scratch / "photo.jpg", (1024, 1024))
    prompt = inputs.prompt_for(family, [photo], detail="high", plain=True)
    settings = {"worker_extension_cls": "benchmarks.launches.CountingWorker", "max_num_seqs": 64}
    with async_scheduling(v2_runner=True), patch("engine.backends.vllm.config._OURS", ()):
        backend = VllmBackend(
            family, "auto", 1, load_format="dummy", **settings, **cache_settings(_SHAPE)
        )
    try:
        backend.call(backend.engine.collective_rpc("start_counting"))
        inputs.run_searches(backend, [(prompt, inputs.never_stopping(family, (WIDTH,), _TOKENS))])
        (counts,) = backend.call(backend.engine.collective_rpc("last_counts"))
    finally:
        backend.close()
    tuned = {name: path.on for name, path in backend.tuned.items()}
    about = {"width": WIDTH, "prompt_tokens": len(prompt.token_ids), "device": backend.device}
    return {**counts, **about, "tuned": tuned}


def table(counts: dict[str, Any]) -> Table:
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts["launched"].items())
    row = [str(counts["launches"]), kinds, str(counts["prompt_reads"])]
    header = ["Launches", "Of which", "Reads of the prompt by one layer"]
    return Table(f"One decode pass at width {WIDTH}, on {counts['device']}", header, [row])
