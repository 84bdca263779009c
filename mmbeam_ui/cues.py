"""Groups a transcript's words into subtitle cues that follow the speech."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from engine import Result
from engine.received import AudioInfo
from engine.result import Consensus
from engine.words import is_unspaced

LINE = 42  # columns; a cue has at most two lines
LONGEST_SECONDS, SHORTEST_SECONDS = 7, 5 / 6
PAUSE_SECONDS = 0.8  # no cue stays up over a longer one

_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[MDS][rst])(?<!\bMrs)[.!?\u3002\uff01\uff1f\u061f\u0964]\W*$"
)
_OPENING = "([\u00a1\u00bf\u2018\u201c\u3008\u300a\u300c\u300e\u3010\uff08"  # go with the next word
_CLAUSE_END = re.compile(r"[,;:\u2014\u3001\uff0c\u060c]\W*$")


class Cue(NamedTuple):
    start: float
    end: float
    text: str


def cues(result: Result) -> list[Cue]:
    (media,) = result.media
    assert isinstance(media, AudioInfo)
    first, last = media.segments[0].start, media.segments[-1].end
    parts = [(s.consensus, s.start, s.end) for s in result.segments]
    words = [word for part in parts or [(result.consensus, first, last)] for word in _words(*part)]
    groups = [group for sentence in _sentences(words) for group in _fitted(sentence)]
    limits = [*(group[0].start for group in groups[1:]), last]
    made = []
    for group, limit in zip(groups, limits, strict=False):
        start, end = group[0].start, group[-1].end
        made.append(Cue(start, max(end, min(start + SHORTEST_SECONDS, limit)), _lines(group)))
    return made


def _words(answer: Consensus, start: float, end: float) -> list[Cue]:
    """The pieces between which a line may break, with their punctuation and trailing space."""
    text, words = answer.text, answer.words
    pace = (end - start) / max(len(text), 1)  # for a result that was saved without times
    pieces: list[Cue] = []
    at = done = 0
    for word in words:
        between = text[done : word.start]
        space = re.search(r"\s(?=\S*$)", between)
        cut = done + (space.end() if space else len(between.rstrip(_OPENING)))
        done = word.start + len(word.text)
        begins, ends = word.start_seconds, word.end_seconds
        if begins is None or ends is None:
            begins, ends = start + pace * word.start, start + pace * done
        if not pieces:
            pieces.append(Cue(begins, ends, ""))
        elif space or is_unspaced(word.text[:1]) or begins - pieces[-1].end > PAUSE_SECONDS:
            pieces[-1:] = pieces[-1]._replace(text=text[at:cut]), Cue(begins, ends, "")
            at = cut
        else:
            pieces[-1] = pieces[-1]._replace(end=ends)
    if pieces:
        space_after = "" if is_unspaced(text[done - 1 : done]) else " "
        pieces[-1] = pieces[-1]._replace(text=text[at:] + space_after)
    return [piece._replace(text=re.sub(r"\s+", " ", piece.text)) for piece in pieces]


def _sentences(words: Sequence[Cue]) -> Iterator[Sequence[Cue]]:
    """One that is too brief to read runs on into the next."""
    first = 0
    for index, (word, after) in enumerate(pairwise(words), start=1):
        readable = after.start - words[first].start >= SHORTEST_SECONDS
        if after.start - word.end > PAUSE_SECONDS or (readable and _SENTENCE_END.search(word.text)):
            yield words[first:index]
            first = index
    if words:
        yield words[first:]


def _fitted(words: Sequence[Cue]) -> Iterator[Sequence[Cue]]:
    """Halves a sentence until each part fits one cue."""
    waiting = [words]
    while waiting:
        words = waiting.pop()
        fits = all(_columns(line) <= LINE for line in _lines(words).split("\n"))
        if len(words) == 1 or (fits and words[-1].end - words[0].start <= LONGEST_SECONDS):
            yield words
        else:
            cut = _break(words)
            waiting += [words[cut:], words[:cut]]


def _lines(words: Sequence[Cue]) -> str:
    def spelt(part: Sequence[Cue]) -> str:
        return "".join(word.text for word in part).strip()

    if len(words) == 1 or _columns(spelt(words)) <= LINE:
        return spelt(words)
    cut = _break(words, LINE)
    return f"{spelt(words[:cut])}\n{spelt(words[cut:])}"


def _break(words: Sequence[Cue], most: int | None = None) -> int:
    """Near the middle, by preference at punctuation or a pause, with at most `most` each side."""
    *before, total = accumulate(_columns(word.text) for word in words)

    def cost(index: int) -> tuple[bool, float]:
        word, left = words[index], before[index]
        marked = _CLAUSE_END.search(word.text) or _SENTENCE_END.search(word.text)
        pause = min(max(words[index + 1].start - word.end, 0), 0.4)
        overflows = most is not None and max(left, total - left) > most + 1
        return overflows, abs(left / total - 0.5) - 0.25 * bool(marked) - pause / 2

    return 1 + min(range(len(before)), key=cost)


def _columns(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
