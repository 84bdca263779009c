"""Where in a recording somebody speaks, by Silero's voice detector."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnxruntime import InferenceSession, SessionOptions

from engine.media.audio import Samples

RATE = 16_000
FRAME = 512  # samples
FPS = RATE / FRAME

_CONTEXT = 64  # samples of the frame before, which the detector reads too
_BLOCK = 1024  # frames at once
_VOICE, _STILL_VOICE = 0.5, 0.25  # a voice must reach the first, and lasts while above the second
_SHORTEST_PAUSE = round(0.15 * FPS)
_MOST_GAIN = 1000

Mask = NDArray[np.bool_]


class Voice:
    """Each array has an entry for each frame of 32 ms."""

    def __init__(self, samples: Samples) -> None:
        starts = range(0, len(samples), _BLOCK * FRAME)
        blocks = [samples[start : start + _BLOCK * FRAME] for start in starts]
        self.power = np.concatenate([_frames(block).var(axis=1) for block in blocks])
        self.probability = np.concatenate(list(_detect(blocks, self.power)))
        self.heard: Mask = np.zeros(len(self.power), bool)
        for start, stop in runs(self.probability > _STILL_VOICE):
            self.heard[start:stop] = self.probability[start:stop].max() > _VOICE
        for start, stop in runs(~self.heard):
            if start > 0 and stop < len(self.heard) and stop - start < _SHORTEST_PAUSE:
                self.heard[start:stop] = True

    def pause(self, low: int, high: int) -> int:
        """The best frame to cut at between these two: in a wide pause, at its quietest."""
        reach = round(0.5 * FPS)
        around = np.arange(low - reach, high + reach + 1).clip(0, len(self.power) - 1)
        loudness = np.log10(self.power[around] + 1e-10)
        busy = self.probability[around] + (loudness - loudness.max()).clip(min=-5) / 5
        # The kernel's peak keeps the cut out of a word, and its skirts prefer the wider pause.
        kernel = np.exp(-3 * np.abs(np.linspace(-1, 1, 2 * reach + 1)))
        cost = np.convolve(busy, kernel, "valid")
        return high - int(cost[::-1].argmin())


def runs(mask: Mask) -> list[tuple[int, int]]:
    """The start and stop of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _frames(samples: Samples) -> Samples:
    return np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME)


def _detect(blocks: list[Samples], power: Samples) -> Iterator[Samples]:
    # The detector misses a faint voice, so each second is first brought to one level.
    reach = round(FPS)
    loudest = sliding_window_view(np.pad(power, reach), 2 * reach + 1).max(axis=1)
    gains = np.minimum(0.2 / np.sqrt(loudest + 1e-20), _MOST_GAIN).astype(np.float32)
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    context = np.zeros((1, _CONTEXT), np.float32)
    for index, block in enumerate(blocks):
        frames = _frames(block)
        before = np.concatenate((context, frames[:-1, -_CONTEXT:]))
        context = frames[-1:, -_CONTEXT:]
        inputs = np.hstack((before, frames)) * gains[index * _BLOCK :][: len(frames), None]
        chances, hidden, cell = _detector().run(None, {"input": inputs, "h": hidden, "c": cell})
        yield chances.ravel()


@cache
def _detector() -> InferenceSession:
    # Importing silero_vad would set torch to one thread, for the whole process.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    return InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
