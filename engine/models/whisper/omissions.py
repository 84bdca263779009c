"""Finds the beams that leave out speech which another beam has."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from rapidfuzz.distance import Levenshtein

from engine.models.base import Interval
from engine.search.tree import Hypothesis
from engine.words import WORD, spelling

_PASSAGE_WORDS, _PASSAGE_SECONDS = 2, 0.6  # less is a dispute over words, which the vote settles


def demoted(
    beams: Sequence[Hypothesis],
    texts: Sequence[str],
    pieces: Sequence[str],
    times: Sequence[Interval],
) -> list[Hypothesis]:
    """The beams, with the incomplete ones last. `pieces` spell a whole text, spoken at `times`."""
    paces = [
        (end - start) / len(piece)
        for piece, (start, end) in zip(pieces, times, strict=True)
        for _ in piece
    ]
    matches = list(WORD.finditer("".join(pieces)))
    whole = [spelling(match[0]) for match in matches]
    seconds = [sum(paces[match.start() : match.end()]) for match in matches]

    def is_incomplete(text: str) -> bool:
        edits = Levenshtein.opcodes(whole, [spelling(word) for word in WORD.findall(text)])
        for equal, group in groupby(edits, lambda edit: edit.tag == "equal"):
            run = list(group)
            ours = seconds[run[0].src_start : run[-1].src_end]
            theirs = run[-1].dest_end - run[0].dest_start
            # "1984" may stand for three words, so only a passage with next to nothing counts.
            missing = len(ours) >= max(_PASSAGE_WORDS, 6 * theirs)
            if not equal and missing and sum(ours) >= _PASSAGE_SECONDS:
                return True
        return False

    marked = (
        replace(beam, flaw="incomplete") if not beam.flaw and is_incomplete(text) else beam
        for beam, text in zip(beams, texts, strict=True)
    )
    return sorted(marked, key=lambda beam: (bool(beam.flaw), -beam.score))
