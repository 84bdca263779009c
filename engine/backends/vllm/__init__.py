"""Beam search inside vLLM's AsyncLLMEngine. docs/design.md describes how the parts fit.

Only this package imports vLLM, and it does so after these defaults are in place.
"""

import os
import sys
import tempfile

_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # this process has threads, so it must not fork
    # As on one GPU, keep the CPU build's worker in the engine's process: one fewer to start.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # no sampler runs, and warming that one up needs nvcc
    "TRITON_F32_DEFAULT": "ieee",  # or float32 attention would be rounded to TF32
}
for _name, _value in _DEFAULTS.items():
    os.environ.setdefault(_name, _value)

# vLLM adds 37 bytes to this folder to name a socket, whose path holds 107. Clusters set long ones.
if len(os.fsencode(tempfile.gettempdir())) > 70:
    os.environ.setdefault("VLLM_RPC_BASE_PATH", "/tmp")

# Gloo and NCCL choose their own addresses, even for one device, and would listen on the network.
if os.environ["VLLM_HOST_IP"] == _DEFAULTS["VLLM_HOST_IP"] and sys.platform == "linux":
    for _name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(_name, "lo")
