"""What the beams say together: the answer of least risk, and how far they agree on each word."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from engine.result import Alternative, Beam, Consensus, Ranking, Word
from engine.words import WORD, spelling

# All beams vote, but only this many of the likeliest wordings stand, which keeps the cost linear.
CANDIDATES = 128


@dataclass
class _Wording:
    """The beams that spell the same words, under the best-ranked of them."""

    beam: Beam
    code: str  # one character for each word, which is what rapidfuzz compares fastest
    share: float = 0.0

    def spans(self) -> list[tuple[int, int]]:
        return [match.span() for match in WORD.finditer(self.beam.text)]


class _Edit(NamedTuple):
    """Words `start` to `end` of another wording stand in the place of one word."""

    place: int
    start: int
    end: int


def consensus(beams: Sequence[Beam]) -> Consensus:
    """The beam with the fewest expected word errors, were the truth drawn from the beams."""
    wordings = sorted(_wordings(beams), key=lambda wording: -wording.share)
    codes = [wording.code for wording in wordings]
    distances = cdist(codes[:CANDIDATES], codes, scorer=Levenshtein.distance)
    risks = distances @ np.array([wording.share for wording in wordings])
    best = wordings[risks.argmin()]
    return Consensus(
        text=best.beam.text, rank=best.beam.rank, risk=risks.min(), words=_words(best, wordings)
    )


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


def _wordings(beams: Sequence[Beam]) -> list[_Wording]:
    letters: dict[str, str] = defaultdict(lambda: chr(len(letters)))
    wordings: dict[str, _Wording] = {}
    seen = set()
    for beam in beams:
        if beam.text not in seen:  # beams with one text carry the same, merged share
            seen.add(beam.text)
            code = "".join([letters[spelling(word)] for word in WORD.findall(beam.text)])
            wordings.setdefault(code, _Wording(beam, code)).share += beam.share
    return list(wordings.values())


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
                texts[place, code] = other.beam.text[spans[start][0] : spans[end - 1][1]]

    words = []
    for place, (start, end) in enumerate(best.spans()):
        against = sorted(votes.get(place, {}).items(), key=lambda vote: -vote[1])
        alternatives = [
            Alternative(text=texts.get((place, code), ""), share=share) for code, share in against
        ]
        agreement = max(0.0, 1 - sum(share for _, share in against))
        text = best.beam.text[start:end]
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
