"""Beams over a whole recording, from the beams of its segments."""

import heapq
from collections.abc import Sequence
from itertools import accumulate, chain

from engine.search.spec import SearchSpec
from engine.search.tree import Hypothesis

_FLAWED = 1e6  # nats; any way through sound beams comes first


def best_sequences(
    segments: Sequence[Sequence[Hypothesis]], spec: SearchSpec
) -> list[list[Hypothesis]]:
    """The ways to take one beam from each segment that give up least against the segments' best."""
    totals, count = [0.0], spec.beams_kept
    trail: list[list[tuple[int, int]]] = []
    for beams in segments:
        leads = [lead(beam, beams[0], spec) for beam in beams[:count]]
        # Both lists are in order, so pair (i, j) is beaten by (i + 1) * (j + 1) - 1 others.
        pairs = (
            (total + own, prefix, beam)
            for prefix, total in enumerate(totals)
            for beam, own in enumerate(leads[: count // (prefix + 1)])
        )
        best = heapq.nlargest(count, pairs, key=lambda pair: pair[0])
        totals = [pair[0] for pair in best]
        trail.append([pair[1:] for pair in best])

    sequences = []
    for index in range(len(totals)):
        parts = []
        for beams, choices in zip(reversed(segments), reversed(trail), strict=True):
            index, beam = choices[index]
            parts.append(beams[beam])
        sequences.append(parts[::-1])
    return sequences


def lead(path: Hypothesis, best: Hypothesis, spec: SearchSpec) -> float:
    """The difference in score, as nats at the best beam's length.

    Log-probabilities would not do: their sum favours a beam that leaves words out.
    """
    nats = (path.score - best.score) / spec.score(1, len(best.token_ids))
    return nats - _FLAWED * (bool(path.flaw) - bool(best.flaw))


def join(parts: Sequence[Hypothesis], spec: SearchSpec) -> Hypothesis:
    """One hypothesis for consecutive segments. With no segment it is empty and scores 0."""
    token_ids = list(chain.from_iterable(part.token_ids for part in parts))
    logprob = float(sum(part.logprob for part in parts))
    bonus = float(sum(part.bonus for part in parts))
    return Hypothesis(
        token_ids=token_ids,
        token_logprobs=list(chain.from_iterable(part.token_logprobs for part in parts)),
        logprob=logprob,
        score=spec.score(logprob + bonus, max(len(token_ids), 1)),
        finish_reason=next(
            (part.finish_reason for part in parts if part.finish_reason != "stop"), "stop"
        ),
        joints=tuple(accumulate(len(part.token_ids) for part in parts[:-1])),
        bonus=bonus,
        flaw=next((part.flaw for part in parts if part.flaw), None),
    )
