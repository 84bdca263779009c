"""The beam step for a batch of steered searches. Unlike the plain one, it reads from the device.

Shapes: S searches, R rows of logits, V tokens, P live beams coming in, W going out.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.search.batch import padded
from engine.search.spec import Rules
from engine.search.steering.grammars import Allowed
from engine.search.steering.guide import Guide, Pair
from engine.search.step import best_pairs, masked_logprobs, upload

_SPARE = 8  # pairs read at first, beyond a few for each slot
_GROWTH = 8  # of that number, each time a guide has turned down too many


def steered_step(
    logits: Tensor, rows: Tensor, guides: Sequence[Guide], widths: Sequence[int], rules: Rules
) -> NDArray[np.int32]:
    """Takes `logits` and `rows` as `beam_step` does. Returns records, padded: [S, 5, 1 + 2W]."""
    # First what needs no logits, while a GPU is still on the forward pass.
    masks = [guide.masks(width) for guide, width in zip(guides, widths, strict=True)]
    logprobs = masked_logprobs(logits, rules)
    row_of = rows.cpu().numpy()
    overflowed = logprobs[rows[:, 0]].amax(1).isnan()  # masks would hide it
    _mask(logprobs, row_of, masks)

    own_rows = np.arange(len(guides))[:, None]
    greedy = logprobs[rows[:, 0]]
    for_greedy = _ranked(greedy, greedy, own_rows, np.zeros(own_rows.shape), _SPARE)
    scores, reach = _lifted(logprobs, row_of[:, 1:], guides)
    offsets = padded([guide.offsets() for guide in guides], -np.inf, np.float64, rows.shape[1] - 1)
    widest = max(1, *widths)
    for_beams = _ranked(scores, logprobs, row_of[:, 1:], offsets, 3 * widest + _SPARE, reach)

    packed = np.zeros((len(guides), 5, 1 + 2 * widest), np.int32)
    totals = packed[:, 3].view(np.float32)
    totals[:] = -np.inf
    for index, (guide, width) in enumerate(zip(guides, widths, strict=True)):
        data = guide.choose(for_greedy[index], for_beams[index], width).data
        packed[index, :, : 1 + width] = data[:, : 1 + width]
        packed[index, :, 1 + widest : 1 + widest + width] = data[:, 1 + width :]
    totals[overflowed.cpu().numpy(), 0] = np.nan
    return packed


def _mask(logprobs: Tensor, rows: NDArray[np.int64], masks: list[list[Allowed | None]]) -> None:
    """Paths that share a row are the same path, so a row has one mask."""
    by_row = {
        row: allowed
        for own_rows, own_masks in zip(rows.tolist(), masks, strict=True)
        for row, allowed in zip(own_rows, own_masks, strict=False)
        if allowed is not None
    }
    listed = {row: tokens for row, tokens in by_row.items() if isinstance(tokens, list)}
    if listed:
        counts = [len(tokens) for tokens in listed.values()]
        tokens = np.concatenate([np.array(tokens, np.int64) for tokens in listed.values()])
        places = _send(logprobs, np.repeat(list(listed), counts)), _send(logprobs, tokens)
        kept = logprobs[places]
        logprobs.index_fill_(0, _send(logprobs, np.array(list(listed))), -torch.inf)
        logprobs[places] = kept
    if len(listed) < len(by_row):
        barred = np.zeros(logprobs.shape, bool)
        for row in by_row.keys() - listed.keys():
            np.logical_not(by_row[row], out=barred[row])
        logprobs.masked_fill_(_send(logprobs, barred), -torch.inf)


def _lifted(
    logprobs: Tensor, rows: NDArray[np.int64], guides: Sequence[Guide]
) -> tuple[Tensor, NDArray[np.float64]]:
    """The log-probabilities with hotwords' tokens raised, and each search's greatest rise."""
    reach, lifted = np.zeros((len(guides), 1)), []
    for index, guide in enumerate(guides):
        for row, lifts in zip(rows[index], guide.lifts(), strict=False):
            lifted += [(np.full(len(tokens), row), tokens, rises) for tokens, rises in lifts]
            reach[index] = max(reach[index, 0], sum(rises.max(initial=0) for _, rises in lifts))
    if not lifted:
        return logprobs, reach
    at, tokens, rises = (
        _send(logprobs, np.concatenate(part)) for part in zip(*lifted, strict=True)
    )
    return logprobs.index_put((at, tokens), rises, accumulate=True), reach


def _ranked(
    scores: Tensor,
    logprobs: Tensor,
    rows: NDArray[np.int64],
    offsets: NDArray[Any],
    count: int,
    reach: NDArray[np.float64] | None = None,
) -> list[Iterator[Pair]]:
    """Each search's pairs by `offset + score`. `count` are read now, and more on demand."""
    reach = np.zeros((len(rows), 1)) if reach is None else reach
    shifts = np.max(offsets + reach, axis=1, initial=0)  # `best_pairs` takes no positive sum
    lowered = (offsets - shifts[:, None]).astype(np.float32)
    device_rows, vocabulary = _send(scores, rows), scores.shape[1]
    pairs = best_pairs(scores, device_rows, _send(scores, lowered), count)
    known = pairs.clamp(min=0)
    places = device_rows.gather(1, known // vocabulary), known % vocabulary
    values = torch.stack((scores[places], logprobs[places])).cpu().numpy()
    found = pairs.cpu().numpy()

    def walk(index: int) -> Iterator[Pair]:
        real = found[index] >= 0
        parents, tokens = np.divmod(found[index, real], vocabulary)
        bounds = shifts[index] + (lowered[index, parents] + values[0, index, real])
        fields = (bounds, parents, tokens, values[1, index, real])
        yield from map(Pair, *(field.tolist() for field in fields))
        if real.all():
            one = slice(index, index + 1)
            (more,) = _ranked(
                scores, logprobs, rows[one], offsets[one], count * _GROWTH, reach[one]
            )
            yield from islice(more, count, None)

    return [walk(index) for index in range(len(rows))]


def _send(like: Tensor, array: NDArray[np.generic]) -> Tensor:
    return upload(torch.from_numpy(np.ascontiguousarray(array)), like.device)
