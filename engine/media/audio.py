"""Any recording as mono float32 samples."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, groupby
from typing import Any

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.container import InputContainer
from numpy.typing import NDArray

from engine.errors import Refusal
from engine.media.upload import Upload, cut_short_warning, open_container

MAX_SECONDS = 3600

_BARE_STREAMS = ("mp3", "aac", "ac3", "amr")
_STRAY_SECONDS = 0.1  # what FFmpeg makes of a few tags amid the audio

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
        if _header_seconds(container) > MAX_SECONDS + 1 and _packets_run_over(upload):
            raise Refusal(too_long)
        pieces, count = [], 0
        skipped: list[float] = []
        for piece in _resampled(_decoded(container, skipped), rate):
            pieces.append(piece)
            count += len(piece)
            if count > (MAX_SECONDS + 1) * rate:
                raise Refusal(too_long)
        declared, tracks = _declared_seconds(upload, container), len(container.streams.audio)
    if count == 0:
        raise Refusal(f"{upload.name} {'is damaged' if skipped else 'holds no audio samples'}.")
    samples = np.concatenate(pieces)
    if not np.isfinite(samples).all():
        raise Refusal(f"{upload.name} is damaged: some of its samples are not numbers.")

    warnings = cut_short_warning(upload, declared, count / rate + sum(skipped))
    if sum(skipped) > _STRAY_SECONDS:
        warnings.append(f"{upload.name} is damaged: {sum(skipped):.1f} s could not be decoded.")
    if tracks > 1:
        warnings.append(f"{upload.name} has {tracks} sound tracks; the model heard only the first.")
    return Recording(samples, rate, warnings)


def _decoded(container: InputContainer, skipped: list[float]) -> Iterator[AudioFrame]:
    """Adds to `skipped` the seconds of each packet that is not audio, such as a stray tag."""
    for packet in container.demux(container.streams.audio[0]):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            skipped.append(_packet_seconds(packet))


def _resampled(frames: Iterator[AudioFrame], rate: int) -> Iterator[Samples]:
    def shape(frame: AudioFrame) -> tuple[str, str, int]:
        return frame.format.name, frame.layout.name, frame.sample_rate

    # Joined recordings change shape midway, and a resampler takes only one.
    for _, run in groupby(frames, key=shape):
        resampler = av.AudioResampler("flt", "mono", rate)
        for frame in chain(run, [None]):
            yield from (out.to_ndarray()[0] for out in resampler.resample(frame))


def _packet_seconds(packet: Any) -> float:
    return float((packet.duration or 0) * (packet.time_base or 0))


def _packets_run_over(upload: Upload) -> bool:
    """Much quicker than decoding, and surer than a header, which may hold a guess."""
    with open_container(upload.path) as container:
        elapsed = accumulate(map(_packet_seconds, container.demux(audio=0)))
        return any(seconds > MAX_SECONDS + 1 for seconds in elapsed)


def _header_seconds(container: InputContainer) -> float:
    stream = container.streams.audio[0]
    return float((stream.duration or 0) * (stream.time_base or 0))


def _declared_seconds(upload: Upload, container: InputContainer) -> float:
    """How long the file says that it is, or 0 where it does not say."""
    seconds, kind = _header_seconds(container), container.format.name
    size = upload.path.stat().st_size
    if kind in _BARE_STREAMS:
        # With no header, FFmpeg guesses from the file's size, so the guess fits the file.
        needed = seconds * (container.streams.audio[0].bit_rate or 0) / 8
        return seconds if needed > 1.01 * size else 0
    if kind == "wav":
        # FFmpeg measures a WAV by the file's size, which hides a cut. The RIFF size shows it,
        # unless the file was streamed and the field holds a placeholder.
        with upload.path.open("rb") as file:
            (promised,) = struct.unpack("<4xI", file.read(8))
        return seconds * max(promised / size, 1) if promised < 0x7FFF0000 else seconds
    return seconds
