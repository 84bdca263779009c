"""Any recording as mono float32 samples, on the clock that a player shows."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.container import InputContainer
from numpy.typing import NDArray

from engine.errors import Refusal
from engine.media.upload import (
    Upload,
    check_codec,
    check_length,
    cut_short_warning,
    demux,
    open_container,
)

_BARE_STREAMS = ("mp3", "aac", "ac3", "amr")
_STRAY_SECONDS = 0.1  # what FFmpeg makes of a few tags amid the audio
_GAP_SECONDS = 0.5  # a shorter lag behind the timestamps is rounding, or a codec's delay
_JUMP_SECONDS = 10  # a longer gap in a broadcast format is a new clock, as FFmpeg has it
_LEAD_SECONDS = 1  # a decoder needs the packets before the first one that is wanted
_MAX_RATE = 3_072_000  # a resampler's filter grows with the rate
_BLOCK = 1 << 16  # samples; resampling each packet alone costs more than decoding it

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Recording:
    samples: Samples
    rate: int
    warnings: list[str]
    offset: float = 0  # the second of the file at which the samples start

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def time(self, sample: int) -> float:
        """On the file's clock."""
        return round(self.offset + sample / self.rate, 3)


class _Run(NamedTuple):
    """Frames that follow on without a gap. Joined recordings change shape midway."""

    start: float
    format: str
    layout: str
    rate: int


def read_audio(
    upload: Upload, rate: int, start: float | None = None, end: float | None = None
) -> Recording:
    """Only the seconds from `start` to `end` are decoded, and only they count towards the limit."""
    start, end = start or 0.0, math.inf if end is None else end
    if end <= start:
        raise Refusal(f"end is {end:g} s, but it must come after start, which is {start:g} s.")
    if not upload.has_sound:
        raise Refusal(f"{upload.name} has no audio track.")
    # Listing packets is much quicker than decoding them, and surer than a header.
    with open_container(upload) as container:
        check_codec(upload, container.streams.audio[0])
        last = 0.0
        for last, _ in _packets(container, end):
            check_length(upload, last - start)

    with open_container(upload) as container:
        lost: list[float] = []
        frames = _frames(upload, container, start, end, lost)
        samples = _assemble(frames, rate, start, end)
        declared, tracks = _declared_seconds(upload, container), len(container.streams.audio)
    if not len(samples):
        if start > max(last, 0):
            raise Refusal(f"start is {start:g} s, but {upload.name} ends at {last:.1f} s.")
        where = f" from {start:g} s to {end:g} s" if end < math.inf else ""
        raise Refusal(f"{upload.name} {'is damaged' if lost else 'holds no audio samples'}{where}.")
    if not np.isfinite([samples.min(), samples.max()]).all():
        raise Refusal(f"{upload.name} is damaged: some of its samples are not numbers.")

    held = max(start + len(samples) / rate, min(last, end))
    warnings = cut_short_warning(upload, declared, held) if held < end - _STRAY_SECONDS else []
    if sum(lost) > _STRAY_SECONDS:
        warnings.append(f"{upload.name} is damaged: {sum(lost):.1f} s could not be decoded.")
    if tracks > 1:
        warnings.append(f"{upload.name} has {tracks} sound tracks; the model heard only the first.")
    return Recording(samples, rate, warnings, start)


def _packets(container: InputContainer, end: float) -> Iterator[tuple[float, Any]]:
    """Each packet and its second. Where timestamps restart, the clock carries on."""
    stream = container.streams.audio[0]
    tick = float(stream.time_base or 0)
    origin, expected = (container.start_time or 0) / av.time_base, None
    may_jump = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    longest_gap = _JUMP_SECONDS if may_jump else math.inf
    for packet in demux(container, stream):
        time = (expected or 0.0) if packet.pts is None else packet.pts * tick - origin
        if expected is not None and not -_GAP_SECONDS < time - expected < longest_gap:
            origin, time = origin + time - expected, expected
        if time > end + _LEAD_SECONDS:
            yield end, None
            return
        yield time, packet
        expected = time + (packet.duration or 0) * tick


def _frames(
    upload: Upload, container: InputContainer, start: float, end: float, lost: list[float]
) -> Iterator[tuple[_Run, AudioFrame]]:
    """Adds to `lost` the seconds of each packet that is not audio, such as a stray tag."""
    run, reached = None, 0.0
    for time, packet in _packets(container, end):
        if packet is None or (start and time < start - _LEAD_SECONDS):
            continue
        try:
            frames = packet.decode()
        except av.FFmpegError:
            if time >= start:
                lost.append(float((packet.duration or 0) * (packet.time_base or 0)))
            continue
        for frame in frames:
            shape = frame.format.name, frame.layout.name, frame.sample_rate
            if not 0 < frame.sample_rate <= _MAX_RATE:
                raise Refusal(f"{upload.name} is damaged: its rate is {frame.sample_rate:,} Hz.")
            if time > reached + _GAP_SECONDS:
                run, reached = None, time
            if run is None or run[1:] != shape:
                run = _Run(reached, *shape)
            reached += frame.samples / frame.sample_rate
            check_length(upload, min(reached, end) - start)  # timestamps can lie too
            yield run, frame
        if reached > end + _LEAD_SECONDS:
            return


def _assemble(
    frames: Iterator[tuple[_Run, AudioFrame]], rate: int, start: float, end: float
) -> Samples:
    """Gaps between runs become silence."""
    data = bytearray()  # grows in place, where joining pieces would need twice the memory
    for run, members in groupby(frames, key=lambda pair: pair[0]):
        early = round((start - run.start) * rate)
        data += bytes(max(4 * round((min(run.start, end) - start) * rate) - len(data), 0))
        for piece in _resampled((frame for _, frame in members), run, rate):
            data += piece[max(early, 0) :].data
            early -= len(piece)
    samples = np.frombuffer(data, np.float32)
    return samples if end == math.inf else samples[: round((end - start) * rate)]


def _resampled(frames: Iterator[AudioFrame], run: _Run, rate: int) -> Iterator[Samples]:
    # FFmpeg would take a multitrack recorder's unnamed channels for surround, and drop some.
    unnamed = run.layout.endswith(" channels")
    queue = av.AudioFifo()
    resampler = av.AudioResampler("flt", None if unnamed else "mono", rate)

    def blocks() -> Iterator[AudioFrame | None]:
        for frame in frames:
            frame.pts = None  # the queue would insist on exact ones
            queue.write(frame)
            if queue.samples >= _BLOCK:
                yield queue.read()
        if queue.samples:
            yield queue.read()
        yield None

    for block in blocks():
        for out in resampler.resample(block):
            channels: Any = out.to_ndarray().reshape(out.samples, -1)
            count = channels.shape[1]
            yield channels @ np.full(count, 1 if count == 1 else 0.5**0.5, np.float32)


def _declared_seconds(upload: Upload, container: InputContainer) -> float:
    """How long the file says that it is, or 0 where it does not say."""
    stream, kind = container.streams.audio[0], container.format.name
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    size = upload.path.stat().st_size
    if kind in _BARE_STREAMS:
        # With no header, FFmpeg guesses from the file's size, so the guess fits the file.
        needed = seconds * (stream.cctx.bit_rate or 0) / 8
        return seconds if needed > 1.01 * size else 0
    if kind == "wav":
        # FFmpeg measures a WAV by the file's size, which hides a cut. The RIFF size shows it,
        # unless the file was streamed and the field holds a placeholder.
        with upload.path.open("rb") as file:
            (promised,) = struct.unpack("<4xI", file.read(8))
        return seconds * max(promised / size, 1) if promised < 0x7FFF0000 else seconds
    return seconds
