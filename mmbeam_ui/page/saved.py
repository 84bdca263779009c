"""The JSON that the page exports and opens: a result, plus `page` with its trees and pictures.

People keep these files. A change must still open every earlier version.
"""

import json
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationError

from engine import Refusal, Result
from engine.received import AudioInfo, Frozen
from engine.result import Ranking
from engine.search.schedule import MAX_WIDTH
from mmbeam_ui.page.growth import Level

VERSION = 1
_A_YEAR = 365 * 24 * 3600

# Anything else in an image's `src` could make the browser fetch an address.
Picture = Annotated[str, Field(pattern=r"^data:image/jpeg;base64,[A-Za-z0-9+/=]+$")]


class Extras(Frozen):
    version: int = Field(default=VERSION, ge=1)
    trees: dict[int, list[Level]] = Field(default_factory=dict)  # by segment
    thumbnails: list[list[Picture]] = Field(default_factory=list)  # for each file


class Part(NamedTuple):
    """One search's outcome. Times are known for a recording, unless it was stopped."""

    segment: int
    start: float | None
    end: float | None
    ranking: Ranking


class Finished(Result):
    page: Extras = Extras()

    @property
    def files(self) -> list[str]:
        return [media.name for media in self.media]

    def parts(self) -> list[Part]:
        if self.segments:
            return [Part(each.index, each.start, each.end, each) for each in self.segments]
        match self.media:
            case [AudioInfo(segments=spans)] if spans:
                return [Part(0, spans[0].start, spans[-1].end, self)]
        return [Part(0, None, None, self)]


class Stopped(Frozen):
    """What each search had found when the user pressed Stop."""

    stopped: dict[int, Ranking] = Field(min_length=1)  # by segment
    model: str
    widths: list[int]
    options: dict[str, Any]
    files: list[str]
    page: Extras

    def parts(self) -> list[Part]:
        return [Part(index, None, None, self.stopped[index]) for index in sorted(self.stopped)]


Saved = Finished | Stopped


def read_saved(content: bytes) -> Saved:
    """Open an export, or the output of `mmbeam decode --json`. Trusts nothing in it."""
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise Refusal("The file is not JSON, or it is cut short.") from None
    match data:
        case {"page": {"version": int(version)}} if version > VERSION:
            raise Refusal(f"The file needs a newer mmbeam: its format is version {version}.")
        case {"schema": int(version)} if version > 1:
            raise Refusal(f"The file needs a newer mmbeam: its schema is version {version}.")
        case {"stopped": dict(), "page": dict()}:
            kind: type[Saved] = Stopped
        case {"beams": list(), "greedy": dict()}:
            kind = Finished
        case _:
            raise Refusal("The file is JSON, but not a result from mmbeam.")
    try:
        saved = kind.model_validate(data)
        json.dumps(saved.model_dump(), allow_nan=False, ensure_ascii=False).encode()
        problem = next(_contradictions(saved), None)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"at {'.'.join(map(str, first['loc'])):.60}, {first['msg'].lower():.80}"
    except (ValueError, RecursionError):
        problem = "it holds a number that is not finite, or text that is not Unicode"
    if problem:
        raise Refusal(f"The saved result is damaged: {problem}.")
    return saved


def _contradictions(saved: Saved) -> Iterator[str]:
    """What the types cannot say, and the page relies on."""
    rankings = [part.ranking for part in saved.parts()]
    for ranking in [saved, *rankings] if isinstance(saved, Finished) else rankings:
        beams = ranking.beams
        if not beams or [beam.rank for beam in beams] != list(range(1, len(beams) + 1)):
            yield "its beams are not ranked from 1"
        if len(beams) > MAX_WIDTH:
            yield "it has more beams than a search can keep"
        for output in (ranking.greedy, *beams):
            if not len(output.token_ids) == len(output.token_texts) == len(output.token_logprobs):
                yield "a beam's lists of tokens differ in length"
    for _, start, end, _ in saved.parts():
        if start is not None and end is not None and not 0 <= start <= end <= _A_YEAR:
            yield "a segment's times are impossible"
    for word in (word for ranking in rankings for word in ranking.consensus.words):
        if not 0 <= (word.start_seconds or 0) <= (word.end_seconds or 0) <= _A_YEAR:
            yield "a word's times are impossible"
    if not saved.widths or not 1 <= min(saved.widths) <= max(saved.widths) <= MAX_WIDTH:
        yield f"its schedule's widths are not from 1 to {MAX_WIDTH}"
    for levels in saved.page.trees.values():
        parents = 1
        for level in levels:
            if max(level.width, len(level.beams)) > MAX_WIDTH:
                yield "a step of its tree has an impossible width"
            if not all(0 <= twig.parent < parents for twig in level.beams + level.finished):
                yield "a branch of its tree has no parent"
            parents = len(level.beams)
