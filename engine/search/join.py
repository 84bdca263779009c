"""Beams over a whole recording, from the beams of its segments."""

import heapq
from collections.abc import Sequence
from itertools import accumulate, chain

from engine.search.spec import SearchSpec
from engine.search.tree import Hypothesis


def best_sequences(segments: Sequence[Sequence[Hypothesis]], count: int) -> list[list[Hypothesis]]:
    """The `count` ways to take one beam from each segment with the highest summed logprob."""
    totals = [0.0]
    trail: list[list[tuple[int, int]]] = []
    for beams in segments:
        # Both lists are in order, so pair (i, j) is beaten by (i + 1) * (j + 1) - 1 others.
        order = sorted(range(len(beams)), key=lambda index: -beams[index].logprob)
        pairs = (
            (total + beams[beam].logprob, prefix, beam)
            for prefix, total in enumerate(totals)
            for beam in order[: count // (prefix + 1)]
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


def join(parts: Sequence[Hypothesis], spec: SearchSpec) -> Hypothesis:
    """One hypothesis for consecutive segments. With no segment it is empty and scores 0."""
    token_ids = list(chain.from_iterable(part.token_ids for part in parts))
    logprob = float(sum(part.logprob for part in parts))
    return Hypothesis(
        token_ids=token_ids,
        token_logprobs=list(chain.from_iterable(part.token_logprobs for part in parts)),
        logprob=logprob,
        score=spec.score(logprob, max(len(token_ids), 1)),
        finish_reason=next(
            (part.finish_reason for part in parts if part.finish_reason != "stop"), "stop"
        ),
        joints=tuple(accumulate(len(part.token_ids) for part in parts[:-1])),
    )
