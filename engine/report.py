"""Turns a job's answer into the result that users see."""

from typing import TYPE_CHECKING, Any

from engine.options import Options
from engine.result import Beam, Output, Result, Segment, Timing

if TYPE_CHECKING:
    from engine.backends.base import Backend
    from engine.models.base import Answer, Family, Found
    from engine.models.vocabulary import Vocabulary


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
    segments = [
        Segment(index=p.index, start=p.start, end=p.end, **_ranking(p.found, family.vocabulary))
        for p in answer.parts
    ]
    return Result(
        model=family.model_id,
        backend=backend.name,
        device=backend.device,
        dtype=backend.dtype,
        widths=list(options.widths),
        options=options.model_dump(mode="json", exclude_defaults=True),
        **_ranking(answer.found, family.vocabulary),
        segments=segments,
        media=answer.media,
        prompt=answer.prompt,
        warnings=warnings,
        timing=timing,
    )


def _ranking(found: "Found", vocabulary: "Vocabulary") -> dict[str, Any]:
    paths = [found.greedy, *found.beams]
    texts = vocabulary.texts([path.token_ids for path in paths])
    greedy, *outputs = (
        {"text": text, "token_texts": vocabulary.pieces(path.token_ids), **vars(path)}
        for text, path in zip(texts, paths, strict=True)
    )
    beams = [Beam(rank=rank, **output) for rank, output in enumerate(outputs, start=1)]
    rank = next((beam.rank for beam in beams if beam.token_ids == greedy["token_ids"]), None)
    return {
        "beams": beams,
        "greedy": Output(**greedy),
        "greedy_rank": rank,
        "greedy_wins": found.greedy_wins and rank is None,
    }
