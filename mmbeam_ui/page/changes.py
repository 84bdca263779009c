"""Where one output's words differ from another's, as ranges of its tokens."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein, MatchingBlock

from engine import Output
from engine.words import WORD

_WORD = regex.compile(rf"{WORD.pattern} | \S", WORD.flags)  # a punctuation mark counts too
_MOST_EDITS = 10_000  # an alignment costs the length times the edits
_LONGEST_REPLACED = 300  # characters


class Change(NamedTuple):
    start: int
    end: int  # the same as `start` where words are only missing
    replaces: str


def changes(base: Output, outputs: list[Output]) -> list[list[Change]]:
    """For each of the `outputs`, what it has in place of the words of `base`."""
    text = "".join(base.token_texts)
    theirs = list(_WORD.finditer(text))
    spelt = [word[0] for word in theirs]

    def of(output: Output) -> list[Change]:
        ours = list(_WORD.finditer("".join(output.token_texts)))
        ends = list(accumulate(map(len, output.token_texts)))
        found, their, our = [], 0, 0  # the first words after the last match
        for match in _matches(spelt, [word[0] for word in ours]):
            gone, new = range(their, match.a), ours[our : match.b]
            replaces = _quote(text, theirs[gone[0]].start(), theirs[gone[-1]].end()) if gone else ""
            if new:
                start = bisect_right(ends, new[0].start())
                found.append(Change(start, bisect_left(ends, new[-1].end()) + 1, replaces))
            elif gone:
                start = bisect_left(ends, ours[our - 1].end()) + 1 if our else 0
                found.append(Change(start, start, replaces))
            their, our = match.a + match.size, match.b + match.size
        return found

    return list(map(of, outputs))


def _matches(theirs: list[str], ours: list[str]) -> list[MatchingBlock]:
    """Ends with an empty match. Texts that are too far apart to align differ as a whole."""
    edits = abs(len(theirs) - len(ours))
    if edits <= _MOST_EDITS:
        edits = Levenshtein.distance(theirs, ours, score_cutoff=_MOST_EDITS, score_hint=edits)
    if edits > _MOST_EDITS:
        return [MatchingBlock(len(theirs), len(ours), 0)]
    return Levenshtein.editops(theirs, ours, score_hint=edits).as_matching_blocks()


def _quote(text: str, start: int, end: int) -> str:
    cut = start + _LONGEST_REPLACED
    return text[start:end] if end <= cut else f"{text[start:cut]}…"
