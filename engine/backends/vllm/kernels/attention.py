"""Decode attention in which a search's rows read their prompt together.

The first kernel takes a search's rows as one query over its prompt, which is cut into splits to
fill the device. The second merges the splits, and goes on over each row's own tokens. Their work
is listed in a table on the device and their grids are fixed, so a CUDA graph serves any searches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from engine.backends.vllm.kernels import INTERPRETED

_MAX_SPLITS = 16
_SPLIT_TOKENS = 128  # a shorter split costs more to merge than it saves
_PARTIALS = 1024  # rows times splits that the scratch tensors hold, if the batch is no larger


class Span(NamedTuple):
    """One search's rows, which are neighbours in the batch."""

    rows: int
    shared: int  # tokens at the start that are the same for all of them
    length: int


class Shape(NamedTuple):
    """What the kernels are compiled for. The cache's strides are in elements."""

    kv_heads: int
    group: int  # query heads for each of those
    head_size: int
    padded_size: int
    page: int  # tokens in a block
    block_stride: int
    head_stride: int
    key_token_stride: int
    key_stride: int
    value_token_stride: int


@triton.jit
def _attend(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    blocks: tl.tensor,
    kv_head: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    longest: tl.tensor,
    top: tl.tensor,
    total: tl.tensor,
    weighted: tl.tensor,
    scale: float,
    shape: tl.constexpr,
    at_once: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """An online softmax over tokens `start` to `stop`, with or without a leading batch axis."""
    dims = tl.arange(0, shape.padded_size)
    is_dim = dims < shape.head_size
    for offset in range(0, longest, at_once):
        tokens = start + offset + tl.arange(0, at_once)
        inside = tokens < stop
        block = tl.load(blocks + tokens // shape.page, inside, 0).to(tl.int64)
        base, within = block * shape.block_stride + kv_head * shape.head_stride, tokens % shape.page

        places = tl.expand_dims(base + within * shape.key_token_stride, -2)
        columns = tl.expand_dims(inside, -2)
        key = tl.load(
            keys + places + dims[:, None] * shape.key_stride, columns & is_dim[:, None], 0
        )
        scores = tl.dot(query, key, input_precision="ieee") * scale
        scores = tl.where(columns, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, -1))
        weights, decay = tl.exp(scores - tl.expand_dims(new_top, -1)), tl.exp(top - new_top)
        top, total = new_top, total * decay + tl.sum(weights, -1)

        places = tl.expand_dims(base + within * shape.value_token_stride, -1)
        value = tl.load(values + places + dims, tl.expand_dims(inside, -1) & is_dim, 0)
        weighted *= tl.expand_dims(decay, -1)
        weighted = tl.dot(weights.to(value.dtype), value, weighted, input_precision="ieee")
    return top, total, weighted


@triton.jit
def prompt_kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    block_table: tl.tensor,
    work: tl.tensor,
    partials: tl.tensor,
    log_sums: tl.tensor,
    query_stride: int,
    query_head_stride: int,
    table_stride: int,
    scale: float,
    shape: tl.constexpr,
    height: tl.constexpr,
    at_once: tl.constexpr,
) -> None:
    tiles, splits, kv_head = tl.load(work + 1), tl.load(work + 2), tl.program_id(1)
    lanes, dims = tl.arange(0, height), tl.arange(0, shape.padded_size)
    heads = kv_head * shape.group + lanes % shape.group
    for item in range(tl.program_id(0), tiles * splits, tl.num_programs(0)):
        tile, split = work + 3 + 3 * (item % tiles), item // tiles
        first, count, shared = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2)
        rows, is_row = first + lanes // shape.group, lanes < count * shape.group
        is_real = is_row[:, None] & (dims < shape.head_size)
        places = rows * query_stride + heads * query_head_stride
        query = tl.load(queries + places[:, None] + dims, is_real, 0)

        size = (shared + splits * at_once - 1) // (splits * at_once) * at_once
        start = split * size
        stop = tl.minimum(start + size, shared)
        top, total = tl.full([height], -1e30, tl.float32), tl.full([height], 0, tl.float32)
        weighted = tl.full([height, shape.padded_size], 0, tl.float32)
        blocks = block_table + first * table_stride
        top, total, weighted = _attend(
            query, keys, values, blocks, kv_head, start, stop, stop - start,
            top, total, weighted, scale, shape, at_once,
        )  # fmt: skip

        total = tl.maximum(total, 1e-30)  # a short prompt leaves some splits empty
        places = (rows * splits + split) * (shape.kv_heads * shape.group) + heads
        tl.store(log_sums + places, top + tl.log(total), is_row)
        places = places[:, None] * shape.head_size + dims
        tl.store(partials + places, weighted / total[:, None], is_real)


@triton.jit
def own_kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    block_table: tl.tensor,
    work: tl.tensor,
    partials: tl.tensor,
    log_sums: tl.tensor,
    query_stride: int,
    query_head_stride: int,
    table_stride: int,
    scale: float,
    output: tl.tensor,
    output_stride: int,
    output_head_stride: int,
    shape: tl.constexpr,
    batch: tl.constexpr,
    height: tl.constexpr,
    at_once: tl.constexpr,
) -> None:
    """Each of `batch` pairs of a row and a key head is one warp's."""
    count, tiles, splits = tl.load(work), tl.load(work + 1), tl.load(work + 2)
    pairs = tl.program_id(0) * batch + tl.arange(0, batch)[:, None]
    rows, kv_heads = pairs // shape.kv_heads, pairs % shape.kv_heads
    lanes, dims = tl.arange(0, height)[None, :], tl.arange(0, shape.padded_size)
    heads, is_head = kv_heads * shape.group + lanes, (rows < count) & (lanes < shape.group)
    is_real = is_head[:, :, None] & (dims < shape.head_size)

    top = tl.full([batch, height], -1e30, tl.float32)
    total = tl.full([batch, height], 0, tl.float32)
    weighted = tl.full([batch, height, shape.padded_size], 0, tl.float32)
    for split in range(splits):
        places = (rows * splits + split) * (shape.kv_heads * shape.group) + heads
        log_sum = tl.load(log_sums + places, is_head, 0)
        partial = tl.load(partials + places[:, :, None] * shape.head_size + dims, is_real, 0)
        new_top = tl.maximum(top, log_sum)
        weight, decay = tl.exp(log_sum - new_top), tl.exp(top - new_top)
        top, total = new_top, total * decay + weight
        weighted = weighted * decay[:, :, None] + partial * weight[:, :, None]

    spans = work + 3 + 3 * tiles + 2 * rows
    start, stop = tl.load(spans, rows < count, 0), tl.load(spans + 1, rows < count, 0)
    places = rows * query_stride + heads * query_head_stride
    query = tl.load(queries + places[:, :, None] + dims, is_real, 0)
    blocks = block_table + rows * table_stride
    top, total, weighted = _attend(
        query, keys, values, blocks, kv_heads, start, stop, tl.max(stop - start),
        top, total, weighted, scale, shape, at_once,
    )  # fmt: skip
    places = rows * output_stride + heads * output_head_stride
    tl.store(output + places[:, :, None] + dims, weighted / total[:, :, None], is_real)


class SharedAttention:
    """For layers of one shape. Copy `plan`'s result into `work`, and then call it for each layer.

    Caches are [blocks, key heads, tokens, head size], with any strides.
    """

    def __init__(self, keys: Tensor, values: Tensor, heads: int, max_rows: int) -> None:
        _, kv_heads, page, size = keys.shape
        padded = max(16, triton.next_power_of_2(size))
        strides = *keys.stride(), values.stride(2)
        self._shape = Shape(kv_heads, heads // kv_heads, size, padded, page, *strides)
        cores, major = _cores_and_generation(keys.device)
        head_bytes = padded * keys.element_size()
        least_height = max(16, triton.next_power_of_2(heads // kv_heads))
        # Before Ampere, Triton multiplies without tensor cores and has only 64 KB to do it in.
        height = max(least_height, min(128, (32768 if major >= 8 else 8192) // head_bytes))
        at_once = 512 if INTERPRETED else max(16, min(64, 8192 // head_bytes))
        self._prompt = {"height": height, "at_once": at_once, "num_warps": 8, "num_stages": 2}
        batch = 64 if INTERPRETED else max(1, min(4, 1024 // head_bytes))
        self._own = {"batch": batch, "height": least_height, "at_once": 16, "num_warps": batch}
        self._programs = max(1, 2 * cores // kv_heads)
        self.work = keys.new_zeros(3 + 5 * max_rows, dtype=torch.int32)
        self._log_sums = keys.new_zeros((max(max_rows, _PARTIALS), heads), dtype=torch.float32)
        self._partials = self._log_sums.new_zeros((*self._log_sums.shape, size))

    def plan(self, spans: Sequence[Span]) -> NDArray[np.int64]:
        """For the batch's first rows: three counts, three numbers for a tile, two for a row."""
        height, tiles, first = self._prompt["height"] // self._shape.group, [], 0
        for rows, shared, _ in spans:
            tiles += [(first + at, min(height, rows - at), shared) for at in range(0, rows, height)]
            first += rows
        longest = max(span.shared for span in spans)
        limits = (
            self._programs // len(tiles),
            longest // _SPLIT_TOKENS,
            len(self._partials) // first,
        )
        splits = max(1, min(_MAX_SPLITS, *limits))
        table = np.array(spans)
        by_row = np.repeat(table[:, 1:], table[:, 0], axis=0)
        return np.concatenate(([first, len(tiles), splits], np.ravel(tiles), by_row.ravel()))

    def __call__(
        self, query: Tensor, keys: Tensor, values: Tensor, blocks: Tensor, scale: float, out: Tensor
    ) -> None:
        """`query` and `out` are [tokens, heads, head size], and `blocks` is the block table."""
        shape = self._shape
        tensors = query, keys, values, blocks, self.work, self._partials, self._log_sums
        arguments = *tensors, *query.stride()[:2], blocks.stride(0), scale
        prompt_kernel[self._programs, shape.kv_heads](*arguments, shape, **self._prompt)
        programs = triton.cdiv(len(blocks) * shape.kv_heads, self._own["batch"])
        own_kernel[(programs,)](*arguments, out, *out.stride()[:2], shape, **self._own)


def _cores_and_generation(device: torch.device) -> tuple[int, int]:
    if device.type != "cuda":
        return 1 if INTERPRETED else 8, 8
    card = torch.cuda.get_device_properties(device)
    return card.multi_processor_count, card.major
