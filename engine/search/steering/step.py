"""The beam step for a batch of steered searches. Unlike the plain one, it reads from the device.

Shapes: S searches, R rows of logits, V tokens, P live beams coming in, W going out.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.search.batch import padded
from engine.search.record import STEERED_ROWS
from engine.search.spec import Rules
from engine.search.steering.grammars import Allowed
from engine.search.steering.guide import Guide, Pair
from engine.search.step import Dense, best_pairs, masked_logprobs, upload

_SPARE = 8  # pairs read at first, beyond three for each slot
_GROWTH = 8  # of that number, each time a guide has turned down too many

# A banned word may grow into a longer one only by a token that the model finds this likely.
# Otherwise it would dodge a ban on "is" by writing "iswarm".
LONGER_WORD = math.log(0.05)


def steered_step(
    logits: Tensor, rows: Tensor, guides: Sequence[Guide], widths: Sequence[int], rules: Rules
) -> NDArray[np.int32]:
    """Takes `logits` and `rows` as `beam_step` does. Returns records, padded: [S, 6, 1 + 2W]."""
    # Reads come as late as they can, so that this runs while a GPU is still on the forward pass.
    masks = [guide.masks(width) for guide, width in zip(guides, widths, strict=True)]
    logprobs = masked_logprobs(logits, rules)
    _mask(logprobs, rows, masks)
    _mask_unlikely(logprobs, rows, guides)
    peaks, favourites = logprobs[rows[:, 0]].max(1)
    scores, reach = _lifted(logprobs, rows[:, 1:], guides)
    offsets = padded([guide.offsets() for guide in guides], -np.inf, np.float64, rows.shape[1] - 1)
    widest = max(1, *widths)
    for_beams = _ranked(scores, logprobs, rows[:, 1:], offsets, reach, 3 * widest + _SPARE)

    packed = np.zeros((len(guides), STEERED_ROWS, 1 + 2 * widest), np.int32)
    totals = packed[:, 3].view(np.float32)
    totals[:] = -np.inf
    for index, (peak, token) in enumerate(zip(peaks.tolist(), favourites.tolist(), strict=True)):
        for_greedy = _greedy_pairs(logprobs, rows[index, :1], Pair(peak, 0, token, peak))
        width = widths[index]
        data = guides[index].choose(for_greedy, for_beams[index], width).data
        packed[index, :, : 1 + width] = data[:, : 1 + width]
        packed[index, :, 1 + widest : 1 + widest + width] = data[:, 1 + width :]
        if math.isnan(peak):  # the model overflowed, which must not pass for a dead end
            totals[index, 0] = peak
    return packed


def _mask(logprobs: Tensor, rows: Tensor, masks: list[list[Allowed | None]]) -> None:
    """Paths that share a row are the same path, so a row has one mask."""
    listed: dict[int, list[int]] = {}  # by their places in `rows`, which only the device knows
    flagged: dict[int, NDArray[np.bool_]] = {}
    for index, own_masks in enumerate(masks):
        for place, allowed in enumerate(own_masks, start=index * rows.shape[1]):
            if isinstance(allowed, list):
                listed[place] = allowed
            elif allowed is not None:
                flagged[place] = allowed
    if listed:
        places = np.array(list(listed))
        each = np.repeat(places, list(map(len, listed.values())))
        tokens = np.fromiter(chain.from_iterable(listed.values()), np.int64)
        pairs = rows.take(_send(rows, each)), _send(rows, tokens)
        kept = logprobs[pairs]
        logprobs.index_fill_(0, rows.take(_send(rows, places)), -torch.inf)
        logprobs[pairs] = kept
    if flagged:
        own = rows.take(_send(rows, np.array(list(flagged))))
        barred = _send(rows, ~np.stack(list(flagged.values())))
        logprobs[own] = logprobs[own].masked_fill_(barred, -torch.inf)


def _mask_unlikely(logprobs: Tensor, rows: Tensor, guides: Sequence[Guide]) -> None:
    """After a banned word. The host would have to turn down a whole vocabulary for each beam."""
    places = [(index, at) for index, guide in enumerate(guides) for at in guide.at_risk()]
    if places:
        own = rows[tuple(_send(rows, np.array(places)).T)]
        values = logprobs[own]
        logprobs[own] = values.masked_fill_(values < LONGER_WORD, -torch.inf)


def _lifted(
    logprobs: Tensor, rows: Tensor, guides: Sequence[Guide]
) -> tuple[Tensor, NDArray[np.float64]]:
    """The log-probabilities with hotwords' tokens raised, and each search's greatest rise."""
    reach, lifted = np.zeros((len(guides), 1)), []
    for index, guide in enumerate(guides):
        for beam, lifts in enumerate(guide.lifts(), start=index * rows.shape[1]):
            lifted += [(np.full(len(tokens), beam), tokens, rises) for tokens, rises in lifts]
            reach[index] = max(reach[index, 0], sum(rises.max(initial=0) for _, rises in lifts))
    if not lifted:
        return logprobs, reach
    parts = zip(*lifted, strict=True)
    beams, tokens, rises = (_send(logprobs, np.concatenate(part)) for part in parts)
    return logprobs.index_put((rows.flatten()[beams], tokens), rises, accumulate=True), reach


def _greedy_pairs(logprobs: Tensor, row: Tensor, favourite: Pair) -> Iterator[Pair]:
    if math.isfinite(favourite.logprob):
        yield favourite
        own, nothing = logprobs[row], np.zeros((1, 1))
        (pairs,) = _ranked(own, own, row.new_zeros((1, 1)), nothing, nothing, _SPARE)
        yield from islice(pairs, 1, None)


def _ranked(
    scores: Tensor,
    logprobs: Tensor,
    rows: Tensor,
    offsets: NDArray[Any],
    reach: NDArray[np.float64],
    count: int,
) -> list[Iterator[Pair]]:
    """Each search's pairs by `offset + score`. `count` are read now, and more on demand."""
    shifts = np.max(offsets + reach, axis=1, initial=0)  # `best_pairs` takes no positive sum
    lowered, vocabulary = (offsets - shifts[:, None]).astype(np.float32), scores.shape[1]
    dense = Dense(scores)
    pairs = best_pairs(dense, dense.peaks(rows), rows, _send(scores, lowered), count)
    known = pairs.clamp(min=0)
    places = rows.gather(1, known // vocabulary), known % vocabulary
    values = torch.stack((scores[places], logprobs[places])).cpu().numpy()
    found = pairs.cpu().numpy()

    def walk(index: int) -> Iterator[Pair]:
        real = found[index] >= 0
        parents, tokens = np.divmod(found[index, real], vocabulary)
        bounds = shifts[index] + (lowered[index, parents] + values[0, index, real])
        fields = (bounds, parents, tokens, values[1, index, real])
        yield from map(Pair, *(field.tolist() for field in fields))
        if real.all():
            one, more = slice(index, index + 1), count * _GROWTH
            (again,) = _ranked(scores, logprobs, rows[one], offsets[one], reach[one], more)
            yield from islice(again, count, None)

    return [walk(index) for index in range(len(rows))]


def _send(like: Tensor, array: NDArray[np.generic]) -> Tensor:
    return upload(torch.from_numpy(array), like.device)
