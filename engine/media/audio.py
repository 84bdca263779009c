"""Any recording as mono float32 samples."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.container import InputContainer
from numpy.typing import NDArray

from engine.errors import Refusal
from engine.media.upload import Upload, open_container

MAX_SECONDS = 3600

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Recording:
    samples: Samples
    rate: int
    warnings: list[str]

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


def read_audio(upload: Upload, rate: int) -> Recording:
    too_long = f"{upload.name} is longer than the limit of {MAX_SECONDS // 60} minutes."
    with open_container(upload.path) as container:
        declared = _declared_seconds(upload, container)
        if declared > MAX_SECONDS + 1:
            raise Refusal(too_long)
        pieces, count = [], 0
        for piece in _resampled(container, rate):
            pieces.append(piece)
            count += len(piece)
            if count > (MAX_SECONDS + 1) * rate:
                raise Refusal(too_long)
        tracks = len(container.streams.audio)
    if count == 0:
        raise Refusal(f"{upload.name} holds no audio samples.")
    samples = np.concatenate(pieces)
    if not np.isfinite(samples).all():
        raise Refusal(f"{upload.name} is damaged: some of its samples are not numbers.")

    warnings = []
    if count / rate < declared - max(0.25, 0.01 * declared):
        warnings.append(
            f"{upload.name} seems cut short: it declares {declared:.1f} s "
            f"but holds {count / rate:.1f} s."
        )
    if tracks > 1:
        warnings.append(f"{upload.name} has {tracks} sound tracks; the model heard only the first.")
    return Recording(samples, rate, warnings)


def _resampled(container: InputContainer, rate: int) -> Iterator[Samples]:
    def shape(frame: AudioFrame) -> tuple[str, str, int]:
        return frame.format.name, frame.layout.name, frame.sample_rate

    # Joined recordings change shape midway, and a resampler takes only one.
    for _, frames in groupby(container.decode(audio=0), key=shape):
        resampler = av.AudioResampler("flt", "mono", rate)
        for frame in frames:
            yield from (out.to_ndarray()[0] for out in resampler.resample(frame))
        yield from (out.to_ndarray()[0] for out in resampler.resample(None))


def _declared_seconds(upload: Upload, container: InputContainer) -> float:
    """How long the header says the recording is, or 0 where it does not say."""
    stream = container.streams.audio[0]
    if stream.duration is None or stream.time_base is None:
        return 0.0
    seconds = float(stream.duration * stream.time_base)
    if container.format.name != "wav":
        return seconds
    # FFmpeg measures a WAV by the file's size, which hides a cut. The RIFF size shows it,
    # unless the file was streamed and the field holds a placeholder.
    with upload.path.open("rb") as file:
        (promised,) = struct.unpack("<4xI", file.read(8))
    return seconds * max(promised / container.size, 1) if promised < 0x7FFF0000 else seconds
