"""Makes vLLM's CPU build run what a GPU runs, for the tests and for counting a step's work."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.gpu_path.sitecustomize import keep_async_scheduling


@contextmanager
def async_scheduling(v2_runner: bool, rows: int = 20) -> Iterator[None]:
    """Engines started inside run as on a GPU, with Triton's kernels interpreted.

    On a CPU they have only `rows` rows, since vLLM warms its own sampler up on every one.
    """
    from vllm.platforms import current_platform

    variables = {"VLLM_USE_V2_MODEL_RUNNER": str(int(v2_runner))}
    with ExitStack() as patches:
        if current_platform.is_cpu():
            platform = type(current_platform)
            forced = keep_async_scheduling(platform)
            patches.enter_context(patch.object(platform, "check_and_update_config", forced))
            patches.enter_context(patch("vllm.config.vllm.HAS_TRITON", v2_runner))
            patches.enter_context(patch("engine.backends.vllm.config.MAX_ROWS", rows))
            path = filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
            variables["PYTHONPATH"] = os.pathsep.join(path)
            variables["TRITON_INTERPRET"] = str(int(v2_runner))
        patches.enter_context(patch.dict(os.environ, variables))
        yield
