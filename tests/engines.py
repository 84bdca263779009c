"""The engines that the tests cover."""

import sys

import pytest

needs_vllm = pytest.mark.skipif(sys.platform != "linux", reason="vLLM runs on Linux")

ENGINES = ["torch", pytest.param("vllm", marks=needs_vllm)]

# With a fixed cache, tests can share a GPU: `pytest -m gpu -n 8`.
SMALL_ENGINE = {"kv_cache_memory_bytes": 2**29, "gpu_memory_utilization": 0.02}
