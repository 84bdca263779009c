"""Finds a recording's pauses and silences, from its loudness alone."""

import numpy as np

from engine.media.audio import Samples

_FRAME_SECONDS = 0.02
_PAUSE_FRAMES = 15  # a gap between sentences, not the closure of a consonant
SILENT_RMS = 1e-4  # -80 dBFS, a few steps of 16-bit audio


def split_at_pauses(samples: Samples, rate: int, window: int) -> list[slice]:
    """Stretches of at most `window` samples that together cover the recording."""
    frame = int(_FRAME_SECONDS * rate)
    stretches, start = [], 0
    while len(samples) - start > window:
        # Looking no earlier than half-way bounds their number; stopping short of the end leaves
        # the last one some context.
        low, high = start + window // 2, min(start + window, len(samples) - window // 10)
        power = np.convolve(_frame_power(samples[low:high], frame), np.ones(_PAUSE_FRAMES), "valid")
        latest_quietest = len(power) - 1 - int(power[::-1].argmin())
        cut = low + (latest_quietest + _PAUSE_FRAMES // 2) * frame
        stretches.append(slice(start, cut))
        start = cut
    return [*stretches, slice(start, len(samples))]


def is_silent(samples: Samples, rate: int) -> bool:
    """True if no frame is audible, or the stretch is too short to hold a syllable."""
    power = _frame_power(samples, int(_FRAME_SECONDS * rate))
    return len(power) < 3 or bool(power.max() < SILENT_RMS**2)


def _frame_power(samples: Samples, frame: int) -> Samples:
    frames = samples[: len(samples) // frame * frame].reshape(-1, frame)
    power: Samples = frames.var(axis=1)
    return power
