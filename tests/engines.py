"""The engines that the tests cover."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.backends.vllm.gpu_path import sitecustomize

needs_vllm = pytest.mark.skipif(sys.platform != "linux", reason="vLLM runs on Linux")

ENGINES = ["torch", pytest.param("vllm", marks=needs_vllm)]

# With a fixed cache, tests can share a GPU: `pytest -m gpu -n 8`.
SMALL_ENGINE = {"kv_cache_memory_bytes": 2**29, "gpu_memory_utilization": 0.02}


@contextmanager
def async_scheduling(v2_runner):
    """Engines started inside run as on a GPU, with Triton's kernels interpreted."""
    from vllm.platforms import current_platform

    with pytest.MonkeyPatch.context() as patch:
        if current_platform.is_cpu():
            platform = type(current_platform)
            forced = sitecustomize.keep_async_scheduling(platform)
            patch.setattr(platform, "check_and_update_config", forced)
            patch.setattr("vllm.config.vllm.HAS_TRITON", v2_runner)
            patch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent), os.pathsep)
            patch.setenv("TRITON_INTERPRET", str(int(v2_runner)))
            # vLLM warms its own sampler up on every row, which takes minutes when interpreted.
            patch.setattr("engine.backends.vllm.config.MAX_ROWS", 20)
        patch.setenv("VLLM_USE_V2_MODEL_RUNNER", str(int(v2_runner)))
        yield
