"""Turns a job's answer into the result that users see."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from engine.consensus import consensus, joined_consensus
from engine.odds import Odds, choice_set
from engine.options import Options
from engine.result import Beam, Output, Result, Segment, Timing

if TYPE_CHECKING:
    from engine.backends.base import Backend
    from engine.models.base import Answer, Family, Found
    from engine.search.tree import Hypothesis


def report(
    answer: "Answer",
    family: "Family",
    backend: "Backend",
    options: Options,
    engine_warnings: list[str],
    timing: Timing,
) -> Result:
    warnings = [*engine_warnings, *answer.warnings]
    if answer.found.beams[0].finish_reason == "length":
        warnings.append("The best beam was cut off at max_tokens.")
    ranker = Ranker(family, options)
    segments = [
        Segment(index=p.index, start=p.start, end=p.end, **ranker.ranking(p.found))
        for p in answer.parts
    ]
    return Result(
        model=family.model_id,
        backend=backend.name,
        device=backend.device,
        dtype=backend.dtype,
        widths=list(options.widths),
        options=options.model_dump(mode="json", exclude_defaults=True),
        **ranker.ranking(answer.found, segments),
        segments=segments,
        media=answer.media,
        prompt=answer.prompt,
        warnings=warnings,
        timing=timing,
    )


class Ranker:
    """Spells out and weighs what a request's searches found."""

    def __init__(self, family: "Family", options: Options) -> None:
        self._choices = options.choices
        self._pieces = cache(family.vocabulary.pieces)

    def ranking(self, found: "Found", segments: Sequence[Segment] = ()) -> dict[str, Any]:
        """The fields of a `Ranking`. A long recording's draws on those of its `segments`."""
        greedy, *outputs = map(self._output, [found.greedy, *found.beams])
        odds = Odds((output["text"], output["logprob"]) for output in outputs)
        beams = [
            Beam(rank=rank, share=odds.share(output["text"]), **output)
            for rank, output in enumerate(outputs, start=1)
        ]
        rank = next((beam.rank for beam in beams if beam.token_ids == greedy["token_ids"]), None)
        if segments:
            agreed, left_at = joined_consensus(segments, beams), _first_departure(segments)
        else:
            # A choice is right or wrong as a whole, however many words it shares with others.
            head_start = math.inf if self._choices else found.head_start
            agreed, left_at = consensus(beams, found.times, head_start), found.greedy_left_at
        return {
            "beams": beams,
            "greedy": Output(**greedy),
            "greedy_rank": rank,
            "greedy_wins": found.greedy_wins and rank is None,
            "greedy_left_at": left_at,
            "consensus": agreed,
            "coverage": odds.total,
            "margin": odds.lead(beams[0].text),
            "choices": choice_set(beams, self._choices) if self._choices else None,
            "rows": found.rows + sum(segment.rows for segment in segments),
            "search": None if segments else found.search,
        }

    def _output(self, path: "Hypothesis") -> dict[str, Any]:
        # Spelt segment by segment, so a recording's beams reuse its segments' work.
        tokens = path.token_ids
        pieces: list[str] = []
        for start, end in pairwise([0, *path.joints, len(tokens)]):
            pieces += self._pieces(tuple(tokens[start:end]))
        return {"text": "".join(pieces).strip(), "token_texts": pieces, **vars(path)}


def _first_departure(segments: Sequence[Segment]) -> int | None:
    """Counted in the tokens of the whole recording's greedy output."""
    before = 0
    for segment in segments:
        if segment.greedy_left_at is not None:
            return before + segment.greedy_left_at
        before += len(segment.greedy.token_ids)
    return None
