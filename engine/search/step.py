"""One beam step for a batch of searches, as tensor operations with no host read.

Shapes: S searches, R rows of logits, V tokens, P live beams coming in, W going out. P and W are
the batch's largest; a narrower search pads with beams whose total is -inf.

Ties go to the better-ranked parent, then to the lower token id, on every device.
"""

from functools import lru_cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from engine.search.spec import Rules

CHUNK = 128  # tokens whose best score stands for them all in the first round of ranking

_INDEX = (1 << 32) - 1  # the low half of a sort key
_IMPOSSIBLE = 0x7F800000 << 32  # keys from here up hold infinity or NaN
_MISSING = -(1 << 32)  # in place of a pair, where there are too few


class Choices(NamedTuple):
    """Four [S, 1 + 2W] tensors: greedy, the W beams that live on, and the W best pairs.

    A best pair that ends in a stop token is a finished beam. Where there are too few pairs, the
    total is -inf and the parent and token are 0.
    """

    parents: Tensor  # rank among the incoming beams; greedy's is -1
    tokens: Tensor
    logprobs: Tensor
    totals: Tensor

    def pack(self) -> Tensor:
        """One int32 [S, 4, 1 + 2W] tensor, so that one copy takes it to the host."""
        bits = (self.logprobs.view(torch.int32), self.totals.view(torch.int32))
        return torch.stack((self.parents.int(), self.tokens.int(), *bits), dim=1)

    @classmethod
    def unpack(cls, packed: Tensor) -> "Choices":
        logprobs, totals = (packed[:, field].view(torch.float32) for field in (2, 3))
        return cls(packed[:, 0].long(), packed[:, 1].long(), logprobs, totals)


class Logprobs(Protocol):
    """A pass's log-probabilities, with banned tokens at -inf. Ranking reads very few of them."""

    @property
    def vocabulary(self) -> int: ...

    def peaks(self, rows: Tensor) -> Tensor:
        """The greatest value in each chunk of these rows: [*rows.shape, chunks]."""

    def read(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """`rows` broadcasts to `tokens`. The last chunk may run past the vocabulary: -inf there."""


class Dense:
    """`Logprobs` that are all written out, as [R, V]."""

    def __init__(self, values: Tensor) -> None:
        self._values, self.vocabulary = values, values.shape[1]

    def peaks(self, rows: Tensor) -> Tensor:
        whole, rest = divmod(self.vocabulary, CHUNK)
        peaks = self._values[:, : whole * CHUNK].unflatten(1, (whole, CHUNK)).amax(-1)
        if rest:
            peaks = torch.cat((peaks, self._values[:, -rest:].amax(-1, keepdim=True)), dim=1)
        return peaks[rows]

    def read(self, rows: Tensor, tokens: Tensor) -> Tensor:
        values = self._values[rows, tokens.clamp(max=self.vocabulary - 1)]
        return values.masked_fill_(tokens >= self.vocabulary, -torch.inf)


class Masks(NamedTuple):
    """`Rules`, on the device."""

    stop_count: int
    is_stop: Tensor  # [V]
    is_banned: Tensor  # [V]
    banned_ids: Tensor


def beam_step(logits: Tensor, rows: Tensor, totals: Tensor, width: int, rules: Rules) -> Choices:
    """Choose the next tokens.

    logits: [R, V], raw.
    rows:   [S, 1 + P], each search's rows of `logits`: greedy's, then the beams' by rank.
    totals: [S, 1 + P], their summed log-probabilities, in float32.
    """
    masks = masks_for(rules, logits.shape[1], logits.device)
    return select(Dense(masked_logprobs(logits, rules)), rows, totals, width, masks)


def select(logprobs: Logprobs, rows: Tensor, totals: Tensor, width: int, masks: Masks) -> Choices:
    """`beam_step`, once the pass over the logits is done."""
    vocabulary, peaks = logprobs.vocabulary, logprobs.peaks(rows)

    # Each beam can offer every stop token, so this many pairs always hold `width` that live on.
    count = width + (rows.shape[1] - 1) * masks.stop_count
    pairs = best_pairs(logprobs, peaks[:, 1:], rows[:, 1:], totals[:, 1:], count)
    living = pairs[:, :width]
    if masks.stop_count:
        stops = masks.is_stop[pairs % vocabulary] & (pairs >= 0)
        order = stops.argsort(dim=1, stable=True)[:, :width]
        living = pairs.gather(1, order)

    tokens = _tokens_of(peaks[:, 0].argmax(-1, keepdim=True))
    greedy = tokens.gather(1, logprobs.read(rows[:, :1], tokens).argmax(-1, keepdim=True))
    # Greedy is rank -1, just before the beams in `rows`, so one look-up scores every column.
    pairs = torch.cat((greedy - vocabulary, living, pairs[:, :width]), dim=1)
    missing = pairs == _MISSING
    pairs = pairs.masked_fill(missing, 0)
    parents, tokens = pairs // vocabulary, pairs % vocabulary
    columns = parents + 1
    chosen = logprobs.read(rows.gather(1, columns), tokens).masked_fill(missing, -torch.inf)
    return Choices(parents, tokens, chosen, totals.gather(1, columns) + chosen)


def masked_logprobs(logits: Tensor, rules: Rules) -> Tensor:
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    banned = masks_for(rules, logits.shape[1], logits.device).banned_ids
    return logprobs.index_fill_(1, banned, -torch.inf) if len(banned) else logprobs


def best_pairs(
    logprobs: Logprobs, peaks: Tensor, rows: Tensor, totals: Tensor, count: int
) -> Tensor:
    """The best `count` (beam, token) pairs in order, as `rank * V + token`: [S, count].

    They can only lie in the `count` chunks with the best `peaks`, so the vocabulary is read once
    and never sorted. Where there are too few pairs, the rest are negative.
    """
    per_row = peaks.shape[2]
    peaks = (peaks + totals[..., None]).flatten(1)  # [S, P * chunks]
    places = torch.arange(peaks.shape[1], device=peaks.device)
    best = _rank(peaks, places, count)[..., None] & _INDEX

    ranks, tokens = best // per_row, _tokens_of(best % per_row)  # [S, count, 1 and CHUNK]
    scores = logprobs.read(rows[..., None].gather(1, ranks), tokens)
    scores += totals[..., None].gather(1, ranks)
    pairs = tokens.add_(ranks, alpha=logprobs.vocabulary)
    keys = _rank(scores.flatten(1), pairs.flatten(1), count)
    found = torch.where(keys < _IMPOSSIBLE, keys & _INDEX, _MISSING)
    short = count - found.shape[1]
    return pad(found, (0, short), value=_MISSING) if short else found


def _tokens_of(chunks: Tensor) -> Tensor:
    return torch.add(torch.arange(CHUNK, device=chunks.device), chunks, alpha=CHUNK)


def _rank(scores: Tensor, indices: Tensor, count: int) -> Tensor:
    """The best `count` of each row, as int64 keys that hold |score| above the index.

    Scores are never positive, and non-negative floats order as their bits do. The index makes
    each key unique, which `topk` needs to treat ties alike everywhere.
    """
    keys = torch.add(indices, scores.abs().view(torch.int32), alpha=1 << 32)
    return keys.topk(min(count, keys.shape[1]), largest=False).values


@lru_cache(maxsize=32)
def masks_for(rules: Rules, vocabulary: int, device: torch.device) -> Masks:
    is_stop, is_banned = torch.zeros((2, vocabulary), dtype=torch.bool)
    is_stop[list(rules.stop_tokens)] = True
    if rules.allowed is not None:
        is_banned[:] = True
        is_banned[list(rules.allowed)] = False
    is_banned[list(rules.banned)] = True
    tensors = is_stop, is_banned, is_banned.nonzero()[:, 0]
    return Masks(len(rules.stop_tokens), *(upload(tensor, device) for tensor in tensors))


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without making the host wait for it."""
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
