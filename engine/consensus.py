"""What the beams say together: the answer of least risk, and how far they agree on each word."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from engine.confidence import confidence, evidence
from engine.result import Alternative, Beam, Consensus, Output, Ranking, Word
from engine.words import WORD, spelling

# All beams vote, but only this many of the likeliest wordings stand, which keeps the cost linear.
CANDIDATES = 128


class Voter(Protocol):
    @property
    def logprob(self) -> float: ...
    @property
    def bonus(self) -> float: ...
    @property
    def flaw(self) -> str | None: ...


@dataclass
class _Wording:
    """The beams that spell the same words, under the best-ranked of them."""

    index: int
    text: str
    code: str  # one character for each word, which is what rapidfuzz compares fastest
    share: float = 0.0

    def spans(self) -> list[tuple[int, int]]:
        return [match.span() for match in WORD.finditer(self.text)]


class _Edit(NamedTuple):
    """Words `start` to `end` of another wording stand in the place of one word."""

    place: int
    start: int
    end: int


def choose(texts: Sequence[str], beams: Sequence[Voter], head_start: float = 0) -> int:
    """The index of the beam that `consensus` will take."""
    return _least_risk(_wordings(texts, beams), head_start)[0].index


def consensus(
    beams: Sequence[Beam], times: Sequence[tuple[float, float]] = (), head_start: float = 0
) -> Consensus:
    """The beam with the fewest expected word errors, were the truth drawn from the beams.

    `times` are those of that beam's tokens, if it is a transcript. The first beam stands unless
    another is expected to save more than `head_start` errors.
    """
    wordings = _wordings([beam.text for beam in beams], beams)
    best, risk = _least_risk(wordings, head_start)
    beam, words = beams[best.index], _words(best, wordings)
    rated = []
    for word, (tokens, values) in zip(words, word_evidence(beam, words, len(beams)), strict=True):
        known = {"confidence": confidence(values)}
        # A sign, or part of a character, has no sound and is timed with the word before.
        timed = zip(times[tokens], beam.token_texts[tokens], strict=False)
        if own := [time for time, text in timed if WORD.search(text)] or times[tokens]:
            known |= {"start_seconds": own[0][0], "end_seconds": own[-1][1]}
        rated.append(word.model_copy(update=known))
    return Consensus(text=beam.text, rank=beam.rank, risk=risk, words=rated)


def word_evidence(
    output: Output, words: Sequence[Word], beams: int
) -> Iterator[tuple[slice, list[float]]]:
    """Each word's tokens, and what its confidence is made from."""
    logprobs, indent = output.token_logprobs, _indent("".join(output.token_texts))
    ends = list(accumulate(map(len, output.token_texts)))
    for word in words:
        start = indent + word.start
        # A token that holds only part of a character has no text, and goes with the next.
        first = bisect_right(ends, start)
        while first and not output.token_texts[first - 1]:
            first -= 1
        stop = bisect_left(ends, start + len(word.text)) + 1
        around = logprobs[max(first - 1, 0) : first] + logprobs[stop : stop + 1]
        mean = output.logprob / len(logprobs)
        agreement = word.agreement if beams > 1 else None
        yield slice(first, stop), evidence(logprobs[first:stop], around, mean, agreement)


def joined_consensus(segments: Sequence[Ranking], beams: Sequence[Beam]) -> Consensus:
    """A long recording's. Its own `beams` differ in too few places to vote on every word."""
    parts = [segment.consensus for segment in segments]
    texts = [
        "".join(next(b.token_texts for b in segment.beams if b.rank == segment.consensus.rank))
        for segment in segments
    ]
    whole = "".join(texts)
    words, offset = [], -_indent(whole)
    for part, text in zip(parts, texts, strict=True):
        shift = offset + _indent(text)
        words += [word.model_copy(update={"start": word.start + shift}) for word in part.words]
        offset += len(text)
    text = whole.strip()
    rank = next((beam.rank for beam in beams if beam.text == text), None)
    return Consensus(text=text, rank=rank, risk=sum(part.risk for part in parts), words=words)


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _wordings(texts: Sequence[str], beams: Sequence[Voter]) -> list[_Wording]:
    """Likeliest first."""
    voters = [index for index, beam in enumerate(beams) if not beam.flaw] or range(len(beams))
    merits = {index: beams[index].logprob + beams[index].bonus for index in voters}
    total = float(np.logaddexp.reduce(list(merits.values())))
    letters: dict[str, str] = defaultdict(lambda: chr(len(letters)))
    wordings: dict[str, _Wording] = {}
    for index, merit in merits.items():
        code = "".join([letters[spelling(word)] for word in WORD.findall(texts[index])])
        wording = wordings.setdefault(code, _Wording(index, texts[index], code))
        wording.share += math.exp(merit - total)
    return sorted(wordings.values(), key=lambda wording: -wording.share)


def _least_risk(wordings: Sequence[_Wording], head_start: float) -> tuple[_Wording, float]:
    candidates = [*wordings[:CANDIDATES], min(wordings, key=lambda wording: wording.index)]
    ours, theirs = ([wording.code for wording in each] for each in (candidates, wordings))
    distances = cdist(ours, theirs, scorer=Levenshtein.distance)
    risks = distances @ np.array([wording.share for wording in wordings])
    best = -1 if risks[-1] - head_start < risks.min() else int(risks.argmin())
    return candidates[best], risks[best]


def _words(best: _Wording, wordings: Sequence[_Wording]) -> list[Word]:
    votes: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    texts: dict[tuple[int, str], str] = {}
    for other in wordings if best.code else ():
        spans = None
        for place, start, end in _edits(best.code, other.code):
            code = other.code[start:end]
            votes[place][code] += other.share
            if code and (place, code) not in texts:
                spans = spans or other.spans()
                texts[place, code] = other.text[spans[start][0] : spans[end - 1][1]]

    words = []
    for place, (start, end) in enumerate(best.spans()):
        against = sorted(votes.get(place, {}).items(), key=lambda vote: -vote[1])
        alternatives = [
            Alternative(text=texts.get((place, code), ""), share=share) for code, share in against
        ]
        agreement = max(0.0, 1 - sum(share for _, share in against))
        text = best.text[start:end]
        words.append(Word(text=text, start=start, agreement=agreement, alternatives=alternatives))
    return words


def _edits(ours: str, theirs: str) -> list[_Edit]:
    """Where `theirs` differs. Its extra words go with a changed neighbour, or the word before."""
    extents: dict[int, tuple[int, int]] = {}
    operations = Levenshtein.editops(ours, theirs).as_list()
    changed = {place for kind, place, _ in operations if kind != "insert"}
    for kind, place, at in operations:
        start, end = at, at + (kind != "delete")
        if kind == "insert" and place not in changed:
            if place == 0:
                end += 1  # takes in the first word, which follows
            else:
                place, start = place - 1, start - 1
        extents[place] = extents.get(place, (start, end))[0], end
    return [_Edit(place, *extent) for place, extent in extents.items()]
