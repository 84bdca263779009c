"""Cuts a recording into the stretches that Whisper hears one at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from engine.media.audio import Samples
from engine.media.speech import SILENT_RMS, is_silent, split_at_pauses
from engine.models.whisper.voice import FPS, FRAME, RATE, Voice, runs

# `sound` is what the detector took for no voice, or barely. It misses some songs and whispers.
Kind = Literal["voice", "sound", "silence"]

_BREAK = round(4 * FPS)  # without a voice, which parts two stretches
_EDGE = round(2 * FPS)  # the same, before the first voice and after the last
_NEAR, _FAR = round(0.3 * FPS), round(0.8 * FPS)  # what a voice keeps on each side
_SHORTEST = round(0.4 * FPS)  # of voice in a stretch
_ROUGHLY = round(1.8 * FPS)
_LONG_GAP_SECONDS = 2.5  # worth a cut that may fall inside a word
_CLEAR = 0.9  # of the detector's probability
_LIKELY, _CERTAIN = 0.8, 0.99  # at the peak of a brief voice
_STANDS_OUT = 10  # times the power of the sound around it: 10 dB up
_BACKGROUND = 0.01  # of the voice's power: 20 dB down


class Stretch(NamedTuple):
    """In samples."""

    start: int
    stop: int
    kind: Kind

    @property
    def seconds(self) -> float:
        return (self.stop - self.start) / RATE

    @property
    def frames(self) -> slice:
        return slice(self.start // FRAME, -(-self.stop // FRAME))


def by_loudness(samples: Samples, window: int) -> list[Stretch]:
    """For the plain search, which leaves out only what is inaudible."""
    return [
        Stretch(part.start, part.stop, "silence" if is_silent(samples[part], RATE) else "voice")
        for part in split_at_pauses(samples, RATE, window)
    ]


def by_voice(voice: Voice, length: int, window: int) -> list[Stretch]:
    """They cover the recording."""
    count, cuts = len(voice.heard), []
    for start, stop in runs(~voice.heard):
        is_edge = start == 0 or stop == count
        if stop - start >= (_EDGE if is_edge else _BREAK):
            cuts += [voice.pause(start + _NEAR, start + _FAR)] if start else []
            cuts += [voice.pause(stop - _FAR, stop - _NEAR)] if stop < count else []
    parts = pairwise([0, *cuts, count])
    edges = [edge for part in parts for edge in _windows(voice, *part, window // FRAME, length)]
    spans = pairwise([*(edge * FRAME for edge in edges), length])
    return _classified(voice, spans)


def packed(speech: Sequence[Stretch], window: int) -> list[Stretch]:
    """As few stretches as hold all this speech, with whatever lies between."""
    merged: list[Stretch] = []
    for stretch in speech:
        if merged and stretch.stop - merged[-1].start <= window:
            merged[-1] = Stretch(merged[-1].start, stretch.stop, "voice")
        else:
            merged.append(stretch)
    return merged


def split(
    voice: Voice, stretch: Stretch, gaps: Sequence[tuple[float, float]], earliest: float = 0
) -> list[Stretch]:
    """Sets each gap apart, or failing that halves the stretch. Empty if it is too short for that.

    Gaps and the `earliest` cut are in seconds from its start. A gap's ends are rough, since the
    word after it looks at both places, so each cut goes to the best pause near one.
    """
    first, last = stretch.frames.start, stretch.frames.stop
    spoken = first + np.flatnonzero(voice.heard[first:last])
    if len(spoken) <= 2 * _SHORTEST:
        return []
    low, high = max(int(spoken[_SHORTEST]), first + int(earliest * FPS)), int(spoken[-_SHORTEST])
    if low > high:
        return []
    ends = (first + round(time * FPS) for gap in gaps for time in gap)
    near = [
        voice.pause(max(end - _ROUGHLY, low), min(end + _ROUGHLY, high))
        for end in ends
        if spoken[0] < end < spoken[-1] and low - _ROUGHLY < end < high + _ROUGHLY
    ]
    # A mere dip may lie inside a sentence. If it is needed, a part's own search will show that.
    pauses = [cut for cut in near if not voice.heard[cut]]
    dips = [cut for cut in near if voice.probability[cut - 1 : cut + 2].min() < _CLEAR]
    edges = [first]
    for cut in sorted(pauses or dips):
        if voice.heard[edges[-1] : cut].sum() >= _SHORTEST:
            edges.append(cut)
    if len(edges) == 1 and max(stop - start for start, stop in gaps) > _LONG_GAP_SECONDS:
        quarter = (high - low) // 4
        edges.append(voice.pause(low + quarter, high - quarter))
    spans = pairwise([*(edge * FRAME for edge in edges), stretch.stop])
    return _classified(voice, spans) if len(edges) > 1 else []


def _windows(voice: Voice, start: int, stop: int, window: int, length: int) -> Iterator[int]:
    """The first frame of each."""
    yield start
    while min(stop * FRAME, length) - start * FRAME > (window + 0.5) * FRAME:
        # Looking no earlier than half-way bounds their number; stopping short of the end leaves
        # the last one some context.
        start = voice.pause(start + window // 2, min(start + window, stop - window // 10))
        yield start


def _classified(voice: Voice, spans: Iterable[tuple[int, int]]) -> list[Stretch]:
    level = float(np.mean(voice.power[voice.heard])) if voice.heard.any() else 0
    stretches = (Stretch(start, stop, "voice") for start, stop in spans)
    return [stretch._replace(kind=_kind(voice, stretch.frames, level)) for stretch in stretches]


def _kind(voice: Voice, frames: slice, level: float) -> Kind:
    """`level` is the power of the recording's voices."""
    probability, power, heard = voice.probability[frames], voice.power[frames], voice.heard[frames]
    if (probability > _CLEAR).sum() >= _SHORTEST:
        return "voice"
    if not heard.any():
        audible = power > max(SILENT_RMS**2, level * _BACKGROUND)
        return "sound" if audible.sum() >= _SHORTEST else "silence"
    # Whisper often takes a lone word for no speech, so it cannot be the judge of one. Music fools
    # the detector for a moment too, but is as loud before and after.
    is_trimmed = heard.all() or (len(heard) < FPS and heard.mean() > 0.5)
    stands_out = is_trimmed or power[heard].mean() > _STANDS_OUT * np.median(power[~heard])
    return "voice" if probability.max() > (_LIKELY if stands_out else _CERTAIN) else "sound"
