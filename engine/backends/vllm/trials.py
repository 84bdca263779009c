"""Small seeded inputs on which the tuned paths must equal the plain ones, and are timed."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice, product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.attention.backend import CommonAttentionMetadata

from engine.backends.vllm.beams import Beams
from engine.backends.vllm.kernels.attention import Span
from engine.backends.vllm.plan import FIRST_SEAT, SearchPlan
from engine.backends.vllm.sharing import Sharing, Threshold
from engine.search.spec import Rules

Clock = Callable[[Callable[[], Any]], float]

_WIDTH, _STEPS = 5, 5
_ROWS = (2, 3, 5, 9, 17, 33, 65, 129)
_PROMPTS = (64, 256, 1024, 4096, 16384)
_SHORT_ANSWER, _LONG_ANSWER = 64, 512  # tokens of each row's own, in a timing
_CLEAR_WIN = 0.9  # so that noise does not decide
_LAYERS = 8  # in a timing, so that the cache comes from memory as it does in a pass


class MismatchError(Exception):
    """A tuned path gave another result than the plain one."""


def check_step(tuned: type[Beams], logits: Tensor) -> None:
    """`logits` is a sample of the model's."""
    for expected, found in zip(_search(Beams, logits), _search(tuned, logits), strict=True):
        if not torch.allclose(found.double(), expected.double(), rtol=0, atol=1e-3):
            raise MismatchError("it chose other beams than the plain one")


def _search(kind: type[Beams], sample: Tensor) -> Iterator[Tensor]:
    """All that a search leaves behind. Its steps repeat their shapes, so graphs are replayed."""
    seed, device, rows = torch.Generator().manual_seed(0), sample.device, 1 + _WIDTH
    pages = torch.zeros((2, 1 + rows, 3000), dtype=torch.int32, device=device)
    input_ids = torch.zeros(rows, dtype=torch.int32, device=device)
    beams = kind(pages, input_ids, sample, rows, 1)
    ids, rules = list("abcdef"), Rules(frozenset({1}), frozenset({2}))
    for step in range(_STEPS):
        size = rows if step else 1
        blocks, seats = 1 + np.arange(size)[:, None], FIRST_SEAT + np.arange(rows)
        joining = _WIDTH if step == 1 else 0
        plan = SearchPlan(ids[:size], joining, seats, blocks, 1, 1, 0, step, _WIDTH, rules)
        beams.feed([[plan]], {row: at for at, row in enumerate(ids[:size])}, np.arange(rows))
        pages[:, 1:, step::_STEPS] = input_ids[:, None]

        values = 3 * torch.randn((size, sample.stride(0)), generator=seed)
        values[:, 1:3] += 12  # so that the stop token and the ban matter
        outcome = beams.choose(values.to(sample)[:, : sample.shape[1]])
        choices = outcome.on_device()
        assert choices is not None
        (record,) = outcome.read(choices.cpu().numpy()).values()
        yield from map(torch.from_numpy, (record.parents, record.tokens, record.totals))
        yield pages.cpu()


def check_attention(sharing: Sharing) -> None:
    layer, longest = sharing.layers[0], min(300, sharing.longest // 2)
    own, searches = 0 if sharing.is_cross else 48, [(5, longest), (1, 7), (3, longest // 2)]
    trial = _Trial(sharing, [Span(rows, length, length + own) for rows, length in searches])
    used = layer.kv_cache[: trial.blocks]
    used.copy_(torch.randn(used.shape, generator=torch.Generator().manual_seed(0)))
    try:
        expected, found = trial.plain([layer]).float(), trial.shared([layer]).float()
    finally:
        used.zero_()
    tolerance = 1e-3 if used.dtype == torch.float32 else 5e-2
    if not torch.allclose(found, expected, rtol=tolerance, atol=tolerance):
        raise MismatchError("its result differs from that of vLLM's kernel")


def time_sharing(sharing: Sharing, clock: Clock) -> list[Threshold]:
    """For a few lengths of prompt and answer, the fewest rows with which sharing is the faster."""
    sizes = [(sharing.longest, 0)]
    if not sharing.is_cross:
        pairs = product(_PROMPTS, (_LONG_ANSWER, _SHORT_ANSWER))
        sizes = [pair for pair in pairs if sum(pair) <= sharing.longest]
    found: list[Threshold] = []
    for prompt, answer in sizes:
        for span in (Span(rows, prompt, prompt + answer) for rows in _ROWS):
            if span.rows > sharing.max_rows or any(each.is_met(span) for each in found):
                break
            if _wins(sharing, span, clock):
                until = answer if answer == _SHORT_ANSWER else math.inf
                found.append(Threshold(span.rows, prompt, until))
                break
    return found


def _wins(sharing: Sharing, span: Span, clock: Clock) -> bool:
    layers, trial = sharing.layers[:_LAYERS], _Trial(sharing, [span])
    if trial.blocks > len(layers[0].kv_cache):
        return False
    return clock(partial(trial.shared, layers)) < _CLEAR_WIN * clock(partial(trial.plain, layers))


class _Trial:
    """A decode pass's attention."""

    def __init__(self, sharing: Sharing, spans: Sequence[Span]) -> None:
        self._sharing, layer = sharing, sharing.layers[0]
        cache = layer.kv_cache
        lengths = torch.tensor([s.length for s in spans for _ in range(s.rows)], dtype=torch.int32)
        page, rows, free = cache.shape[2], len(lengths), count(1)
        table, own_rows = torch.zeros((rows, sharing.table_width), dtype=torch.int32), count()
        for span in spans:
            prompt = list(islice(free, -(-span.shared // page)))
            for row in islice(own_rows, span.rows):
                own = list(islice(free, -(-span.length // page) - len(prompt)))
                table[row, : len(prompt) + len(own)] = torch.tensor(prompt + own)
        self.blocks, self._table = next(free), table.to(cache.device)

        starts = torch.arange(rows + 1, dtype=torch.int32)
        batch = CommonAttentionMetadata(
            query_start_loc=starts.to(cache.device),
            query_start_loc_cpu=starts,
            seq_lens=lengths.to(cache.device),
            seq_lens_cpu_upper_bound=lengths,
            encoder_seq_lens=lengths.to(cache.device),
            encoder_seq_lens_cpu=lengths.numpy(),
            num_reqs=rows,
            num_actual_tokens=rows,
            max_query_len=1,
            max_seq_len=int(lengths.max()),
            block_table_tensor=self._table,
            slot_mapping=torch.full((rows,), -1, device=cache.device),
        )
        self._metadata = sharing.builder.build(0, batch)
        work = torch.from_numpy(sharing.attention.plan(spans))
        sharing.attention.work[: len(work)] = work
        shape, seed = (rows, layer.num_heads, layer.head_size), torch.Generator().manual_seed(1)
        self._query = (3 * torch.randn(shape, generator=seed)).to(cache)

    def plain(self, layers: Sequence[Any]) -> Tensor:
        output = torch.zeros_like(self._query)
        for layer in layers:
            layer.impl.forward(
                layer, self._query, None, None, layer.kv_cache, self._metadata, output
            )
        return output

    def shared(self, layers: Sequence[Any]) -> Tensor:
        output = torch.zeros_like(self._query)
        for layer in layers:
            self._sharing.attend(layer, self._query, self._table, output)
        return output
