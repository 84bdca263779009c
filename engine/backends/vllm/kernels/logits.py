"""`Logprobs` from one pass over the logits, with no copy of them.

Shapes: R rows, V tokens, C chunks of a row, T tiles of a row.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from engine.backends.vllm.kernels import INTERPRETED
from engine.search.step import CHUNK

_CHUNKS_AT_ONCE = 2048 if INTERPRETED else 32
_READS_AT_ONCE = 1 << 16 if INTERPRETED else 512


@triton.jit(do_not_specialize_on_alignment=["rows"])
def scan_kernel(
    logits: tl.tensor,
    rows: tl.tensor,
    is_banned: tl.tensor,
    peaks: tl.tensor,
    tops: tl.tensor,
    sums: tl.tensor,
    address: tl.tensor,
    stride: tl.constexpr,
    vocabulary: tl.constexpr,
    chunk: tl.constexpr,
    at_once: tl.constexpr,
) -> None:
    row, tile = tl.load(rows + tl.program_id(0)), tl.program_id(1)
    chunks = tile * at_once + tl.arange(0, at_once)
    tokens = chunks[:, None] * chunk + tl.arange(0, chunk)[None, :]
    inside = tokens < vocabulary
    values = tl.load(logits + row * stride + tokens, inside, -float("inf")).to(tl.float32)

    top, place = tl.max(values), row * tl.num_programs(1) + tile
    tl.store(tops + place, top)
    tl.store(sums + place, tl.sum(tl.exp(values - tl.where(top == -float("inf"), 0.0, top))))

    values = tl.where(tl.load(is_banned + tokens, inside, 0) != 0, -float("inf"), values)
    per_row = (vocabulary + chunk - 1) // chunk
    tl.store(peaks + row * per_row + chunks, tl.max(values, 1), chunks < per_row)
    tl.store(address, logits.to(tl.int64))


@triton.jit(do_not_specialize=["count"])
def read_kernel(
    address: tl.tensor,
    rows: tl.tensor,
    tokens: tl.tensor,
    is_banned: tl.tensor,
    values: tl.tensor,
    count: int,
    stride: tl.constexpr,
    vocabulary: tl.constexpr,
    at_once: tl.constexpr,
) -> None:
    logits = tl.load(address).to(values.dtype)
    places = tl.program_id(0) * at_once + tl.arange(0, at_once)
    row = tl.load(rows + places, places < count, 0)
    token = tl.load(tokens + places, places < count, vocabulary)
    is_open = tl.load(is_banned + token, token < vocabulary, 1) == 0
    found = tl.load(logits + row * stride + token, is_open, -float("inf"))
    tl.store(values + places, found, places < count)


@dataclass(frozen=True, eq=False)
class Scanner:
    """Keeps what it finds at fixed addresses, where a CUDA graph can read it.

    The logits themselves move from pass to pass, so their address is one of the things it keeps.
    """

    vocabulary: int
    stride: int
    dtype: torch.dtype
    peaks: Tensor  # [R, C], raw
    tops: Tensor  # [R, T], each tile's greatest logit
    sums: Tensor  # [R, T], of exp(logit - top)
    address: Tensor

    @classmethod
    def like(cls, logits: Tensor, max_rows: int) -> "Scanner":
        chunks = triton.cdiv(logits.shape[1], CHUNK)
        tiles = triton.cdiv(chunks, _CHUNKS_AT_ONCE)
        peaks, tops, sums = (
            logits.new_zeros((max_rows, size), dtype=torch.float32)
            for size in (chunks, tiles, tiles)
        )
        address = logits.new_zeros(1, dtype=torch.int64)
        return cls(logits.shape[1], logits.stride(0), logits.dtype, peaks, tops, sums, address)

    def scan(self, logits: Tensor, rows: Tensor, is_banned: Tensor) -> None:
        """`logits` must live until the reads that follow have been launched."""
        assert logits.dtype == self.dtype and (len(logits) == 1 or logits.stride(0) == self.stride)
        scan_kernel[len(rows), self.tops.shape[1]](
            logits,
            rows,
            is_banned.view(torch.int8),
            self.peaks,
            self.tops,
            self.sums,
            self.address,
            self.stride,
            self.vocabulary,
            CHUNK,
            min(_CHUNKS_AT_ONCE, triton.next_power_of_2(self.peaks.shape[1])),
        )


class Scanned:
    """`Logprobs` for the rows of the last scan."""

    def __init__(self, scanner: Scanner, is_banned: Tensor) -> None:
        self._scanner, self._is_banned, self.vocabulary = scanner, is_banned, scanner.vocabulary
        self._tops = scanner.tops.amax(1)
        self._log_sums = ((scanner.tops - self._tops[:, None]).exp() * scanner.sums).sum(1).log()

    def peaks(self, rows: Tensor) -> Tensor:
        return self._normalised(self._scanner.peaks[rows], rows[..., None])

    def read(self, rows: Tensor, tokens: Tensor) -> Tensor:
        scanner = self._scanner
        values = tokens.new_empty(tokens.shape, dtype=scanner.dtype)
        read_kernel[(triton.cdiv(values.numel(), _READS_AT_ONCE),)](
            scanner.address,
            rows.expand_as(tokens).contiguous(),
            tokens.contiguous(),
            self._is_banned.view(torch.int8),
            values,
            values.numel(),
            scanner.stride,
            scanner.vocabulary,
            _READS_AT_ONCE,
        )
        return self._normalised(values.float(), rows)

    def _normalised(self, logits: Tensor, rows: Tensor) -> Tensor:
        # Peaks and reads round alike, so a chunk's peak is exactly its greatest read.
        return logits - self._tops[rows] - self._log_sums[rows]
