"""`copy_blocks` for a GPU. Which blocks move is known only there, and the host must not ask."""

import triton
import triton.language as tl
from torch import Tensor

from engine.backends.vllm.kernels import INTERPRETED

_WORDS_AT_ONCE = 1 << 15 if INTERPRETED else 2048


@triton.jit(do_not_specialize=["columns"], do_not_specialize_on_alignment=["sources", "targets"])
def copy_kernel(
    pages: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    columns: int,
    layer_stride: tl.constexpr,
    block_stride: tl.constexpr,
    words: tl.constexpr,
    at_once: tl.constexpr,
) -> None:
    first = tl.program_id(0) * columns
    layer = pages + tl.program_id(1).to(tl.int64) * layer_stride
    entry = first
    while entry < first + columns:
        source, target = tl.load(sources + entry), tl.load(targets + entry)
        if source != target:
            for start in range(0, words, at_once):
                offsets = start + tl.arange(0, at_once)
                inside = offsets < words
                data = tl.load(layer + source * block_stride + offsets, mask=inside)
                tl.store(layer + target * block_stride + offsets, data, mask=inside)
        entry += 1


def copy_blocks_on_device(pages: Tensor, sources: Tensor, targets: Tensor) -> None:
    (layers, _, words), (rows, columns) = pages.shape, targets.shape
    copy_kernel[rows, layers](
        pages,
        sources.contiguous(),
        targets.contiguous(),
        columns,
        pages.stride(0),
        pages.stride(1),
        words,
        min(_WORDS_AT_ONCE, triton.next_power_of_2(words)),
    )
