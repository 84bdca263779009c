"""One beam step for a batch of searches, as tensor operations with no host read.

Shapes: S searches, R rows of logits, V tokens, P live beams coming in, W going out. P and W are
the batch's largest; a narrower search pads with beams whose total is -inf.

Ties go to the better-ranked parent, then to the lower token id, on every device.
"""

from functools import lru_cache
from typing import NamedTuple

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


def beam_step(logits: Tensor, rows: Tensor, totals: Tensor, width: int, rules: Rules) -> Choices:
    """Choose the next tokens.

    logits: [R, V], raw.
    rows:   [S, 1 + P], each search's rows of `logits`: greedy's, then the beams' by rank.
    totals: [S, 1 + P], their summed log-probabilities, in float32.
    """
    logprobs = masked_logprobs(logits, rules)
    vocabulary = logprobs.shape[1]
    _, is_stop = _masks(rules, vocabulary, logits.device)

    # Each beam can offer every stop token, so this many pairs always hold `width` that live on.
    beams = rows.shape[1] - 1
    count = width + beams * len(rules.stop_tokens)
    pairs = best_pairs(logprobs, rows[:, 1:], totals[:, 1:], count)
    living = pairs[:, :width]
    if rules.stop_tokens:
        stops = is_stop[pairs % vocabulary] & (pairs >= 0)
        order = stops.argsort(dim=1, stable=True)[:, :width]
        living = pairs.gather(1, order)

    # Greedy is rank -1, just before the beams in `rows`, so one look-up scores every column.
    greedy = logprobs[rows[:, 0]].argmax(-1, keepdim=True)
    pairs = torch.cat((greedy - vocabulary, living, pairs[:, :width]), dim=1)
    missing = pairs == _MISSING
    pairs = pairs.masked_fill(missing, 0)
    parents, tokens = pairs // vocabulary, pairs % vocabulary
    columns = parents + 1
    chosen = logprobs[rows.gather(1, columns), tokens].masked_fill(missing, -torch.inf)
    return Choices(parents, tokens, chosen, totals.gather(1, columns) + chosen)


def masked_logprobs(logits: Tensor, rules: Rules) -> Tensor:
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    banned, _ = _masks(rules, logits.shape[1], logits.device)
    return logprobs if banned is None else logprobs.index_fill_(1, banned, -torch.inf)


def best_pairs(logprobs: Tensor, rows: Tensor, totals: Tensor, count: int) -> Tensor:
    """The best `count` (beam, token) pairs in order, as `rank * V + token`: [S, count].

    They can only lie in the `count` chunks with the best maxima, so the vocabulary is read once
    and never sorted. Where there are too few pairs, the rest are negative.
    """
    vocabulary, device = logprobs.shape[1], logprobs.device
    whole, rest = divmod(vocabulary, CHUNK)
    peaks = logprobs[:, : whole * CHUNK].unflatten(1, (whole, CHUNK)).amax(-1)
    if rest:
        peaks = torch.cat((peaks, logprobs[:, -rest:].amax(-1, keepdim=True)), dim=1)
    per_row = peaks.shape[1]
    peaks = (peaks[rows] + totals[..., None]).flatten(1)  # [S, P * chunks]
    best = _rank(peaks, torch.arange(peaks.shape[1], device=device), count)[..., None] & _INDEX

    ranks = best // per_row  # [S, count, 1]
    tokens = torch.add(torch.arange(CHUNK, device=device), best % per_row, alpha=CHUNK)
    parents = rows[..., None].gather(1, ranks)
    scores = logprobs[parents, tokens.clamp(max=vocabulary - 1) if rest else tokens]
    scores += totals[..., None].gather(1, ranks)
    if rest:
        scores.masked_fill_(tokens >= vocabulary, -torch.inf)
    keys = _rank(scores.flatten(1), tokens.add_(ranks, alpha=vocabulary).flatten(1), count)
    found = torch.where(keys < _IMPOSSIBLE, keys & _INDEX, _MISSING)
    short = count - found.shape[1]
    return pad(found, (0, short), value=_MISSING) if short else found


def _rank(scores: Tensor, indices: Tensor, count: int) -> Tensor:
    """The best `count` of each row, as int64 keys that hold |score| above the index.

    Scores are never positive, and non-negative floats order as their bits do. The index makes
    each key unique, which `topk` needs to treat ties alike everywhere.
    """
    keys = torch.add(indices, scores.abs().view(torch.int32), alpha=1 << 32)
    return keys.topk(min(count, keys.shape[1]), largest=False).values


@lru_cache(maxsize=32)
def _masks(rules: Rules, vocabulary: int, device: torch.device) -> tuple[Tensor | None, Tensor]:
    """The banned token ids, and a [V] flag for stop tokens."""
    banned = set(rules.banned)
    if rules.allowed is not None:
        banned |= set(range(vocabulary)) - rules.allowed
    is_stop = torch.zeros(vocabulary, dtype=torch.bool)
    is_stop[list(rules.stop_tokens)] = True
    ids = upload(torch.tensor(sorted(banned)), device) if banned else None
    return ids, upload(is_stop, device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without making the host wait for it."""
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
