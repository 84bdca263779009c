"""When each token was spoken, and what was spoken that no token covers.

Some of the decoder's cross-attention heads look at a token's own sound as they write it.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from engine.backends.probe import Attention
from engine.models.base import Interval
from engine.models.whisper import voice
from engine.models.whisper.voice import Mask, runs
from engine.words import WORD

FPS = 50  # of the encoder's output

_UNHEARD_REACH = round(0.2 * FPS)  # either side of a token in which the detector heard no voice
# "1984", "BBC" and "www" take a token each, but a word's time for each sign.
_SPELT_OUT, _SIGN_SECONDS = regex.compile(r"[\d%\p{S}]|(?<=\p{Lu})\p{Lu}|w(?=w)"), 0.35
_USUAL_LETTERS, _LETTER_SECONDS = 6, 0.06  # "examination" is one token too
_REPEAT_SECONDS = 0.2  # of voice beside a repeated word, since Whisper miscounts those


class Alignment:
    """Times are seconds from the start of the audio."""

    def __init__(self, attention: Attention, pieces: Sequence[str], heard: Mask) -> None:
        """`pieces` are the tokens' texts, and `heard` is the voice detector's verdict."""
        frames = attention.shape[1]
        places = (np.arange(frames) + 0.5) * voice.FPS / FPS
        self._heard = heard[places.astype(int).clip(max=len(heard) - 1)]
        self._count = len(pieces)
        self._spoken = [index for index, piece in enumerate(pieces) if WORD.search(piece)]
        self._texts = [pieces[index].strip().lower() for index in self._spoken]
        self._extra_seconds = [_extra_seconds(pieces[index]) for index in self._spoken]
        # A few single frames draw attention from every token.
        padded = np.pad(attention[self._spoken], ((0, 0), (2, 2)))
        weights = np.sort(sliding_window_view(padded, 5, axis=1), axis=-1)[..., 2]
        weights *= np.where(self._heard, 1, 0.3)
        self._extents = list(pairwise(_boundaries(weights))) if self._spoken else []
        self._peaks = [
            start + int(row[start:stop].argmax()) if stop > start else min(start, frames - 1)
            for row, (start, stop) in zip(weights, self._extents, strict=True)
        ]

    def times(self) -> list[Interval]:
        """Of every token. None spans a pause, and punctuation takes no time."""
        frames = np.arange(len(self._heard))
        low, high = frames - _UNHEARD_REACH, frames + _UNHEARD_REACH
        for start, stop in runs(self._heard):
            low[start:stop], high[start:stop] = start, stop
        known = {
            index: (max(start, int(low[peak])) / FPS, min(stop, int(high[peak])) / FPS)
            for index, (start, stop), peak in zip(
                self._spoken, self._extents, self._peaks, strict=True
            )
        }
        times, at = [], next(iter(known.values()), (0.0, 0.0))[0]
        for index in range(self._count):
            times.append(known.get(index, (at, at)))
            at = times[-1][1]
        return times

    def gaps(self, seconds: float) -> list[Interval]:
        """Between two tokens: more than this much voice, or half as much that stands apart."""
        found = []
        extras = map(sum, pairwise([0, *self._extra_seconds, 0]))
        edges = pairwise([-1, *self._peaks, len(self._heard)])
        for index, ((start, stop), extra) in enumerate(zip(edges, extras, strict=True)):
            allowed = (seconds + extra) * FPS
            between = self._heard[start + 1 : stop]
            apart = [
                last - first
                for first, last in runs(between)
                if (first > 0 or start < 0) and (last < len(between) or stop == len(self._heard))
            ]
            near = self._texts[max(index - 2, 0) : index + 2]
            repeats = any(one == other for one, other in pairwise(near))
            allowed_apart = (_REPEAT_SECONDS + extra) * FPS if repeats else allowed / 2
            if between.sum() > allowed or sum(apart) > allowed_apart:
                found.append(((start + 1) / FPS, stop / FPS))
        return found


def _extra_seconds(piece: str) -> float:
    """How much longer than most tokens this one takes to say."""
    letters = max(len(piece.strip()) - _USUAL_LETTERS, 0)
    return len(_SPELT_OUT.findall(piece)) * _SIGN_SECONDS + letters * _LETTER_SECONDS


def _boundaries(weights: NDArray[np.float32]) -> list[int]:
    """Shares the frames out among the tokens, in order, so that each gets most of its attention."""
    tokens, frames = weights.shape
    sums = np.pad(weights.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))
    least = int(frames >= tokens)  # frames for each
    best, gains = sums[0].copy(), []  # the most that the tokens so far get from so many frames
    best[:least] = -np.inf
    for row in sums[1:]:
        gains.append(best - row)
        best = row + np.roll(np.maximum.accumulate(gains[-1]), least)
        best[:least] = -np.inf
    edges = [frames]
    for gain in reversed(gains):
        edges.append(int(gain[: edges[-1] + 1 - least].argmax()))
    return [0, *reversed(edges)]
