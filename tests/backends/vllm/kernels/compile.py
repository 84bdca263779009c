"""Builds each kernel as the product launches it, for one kind of GPU and without one.

Usage: python -m tests.backends.vllm.kernels.compile 86 [all]
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from engine.backends.vllm.kernels import attention
from engine.backends.vllm.kernels.copy import copy_blocks_on_device
from engine.backends.vllm.kernels.logits import Scanned, Scanner

SHARED_MEMORY = {75: 64 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}


def launch_all(half, every_shape):
    blocks = torch.zeros((4, 2), dtype=int)
    copy_blocks_on_device(torch.zeros((2, 9, 16384), dtype=torch.int32), blocks, blocks)
    logits, is_banned = torch.zeros((2, 151936)), torch.zeros(151936, dtype=torch.bool)
    for dtype in (torch.float32, half)[: 1 + every_shape]:
        scanner = Scanner.like(logits.to(dtype), 2)
        scanner.scan(logits.to(dtype), blocks[0], is_banned)
        Scanned(scanner, is_banned).read(blocks, blocks)
    shapes = [(2, 6, 128, half)]
    if every_shape:
        shapes += [(20, 1, 64, half), (1, 8, 256, half), (4, 1, 80, half)]
        shapes += [(3, 3, 64, torch.float32), (2, 2, 128, torch.float32)]
    for kv_heads, group, size, dtype in shapes:
        keys, values = torch.zeros((9, kv_heads, 16, 2 * size), dtype=dtype).chunk(2, -1)
        query = torch.zeros((4, kv_heads * group, size), dtype=dtype)
        shared = attention.SharedAttention(keys, values, kv_heads * group, 4)
        shared(query, keys, values, blocks.int(), 0.1, query)


def main(capability, every_shape):
    target, run = GPUTarget("cuda", capability, 32), triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )

    def build(kernel, *args, warmup, **kwargs):
        built = run(kernel, *args, warmup=True, **kwargs)
        assert built.asm["cubin"]
        print(built.name, built.metadata.shared, flush=True)
        assert built.metadata.shared <= SHARED_MEMORY[capability]

    triton.JITFunction.run = build
    attention._cores_and_generation = lambda device: (80, capability // 10)
    launch_all(torch.bfloat16 if capability >= 80 else torch.float16, every_shape)


if __name__ == "__main__":
    main(int(sys.argv[1]), len(sys.argv) > 2)
