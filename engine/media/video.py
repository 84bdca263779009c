"""Upright frames spread evenly over a video, each with its true time."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from engine.errors import Refusal
from engine.media.image import reduce
from engine.media.upload import Upload, cut_short_warning, open_container, video_stream

# OpenCV reads these as it loads. Problems are reported as refusals, so it need not log; and by
# default it gives up on a picture that stays still for 90 s of sound.
os.environ.setdefault("OPENCV_FFMPEG_READ_ATTEMPTS", "10000000")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2

DEFAULT_FRAMES = range(4, 9)

# OpenCV seeks to the key frame before a point this many frames short of its target.
_SEEK_LEAD = 16
_RESTART_SECONDS = 0.5  # a key frame this far before the packet ahead of it starts a new clock
_TOLERANCE = 0.002  # seconds; containers round their timestamps

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Clip:
    frames: list[Any]
    times: list[float]
    seconds: float
    size: tuple[int, int]
    warnings: list[str]


@dataclass(frozen=True)
class _Timeline:
    times: Times  # of every frame, in order, from 0
    keys: NDArray[np.intp]  # indices into `times`
    seconds: float
    declared_seconds: float


def read_video(
    upload: Upload,
    count: int | None,
    convert: Callable[[Image.Image], Any] = lambda frame: frame,
    default: range = DEFAULT_FRAMES,
) -> Clip:
    """With no `count`, about one frame a second, as far as `default` allows.

    Each frame is converted at once, to bound memory.
    """
    timeline = _read_timeline(upload)
    warnings = cut_short_warning(upload, timeline.declared_seconds, timeline.seconds)
    wanted = _spread(timeline, count or min(default, key=lambda n: abs(n - timeline.seconds)))
    if count and len(wanted) < count:
        warnings.append(f"{upload.name} gave {len(wanted)} distinct frames, not {count}.")

    capture = cv2.VideoCapture(str(upload.path), cv2.CAP_FFMPEG)
    try:
        frames, times, size = [], [], (0, 0)
        position = -1.0
        for index in wanted:
            position = _advance(capture, timeline, position, index)
            found, pixels = capture.retrieve() if position >= 0 else (False, None)
            if not found or pixels is None:
                raise Refusal(
                    f"{upload.name} is damaged or cut short: "
                    f"its frame at {timeline.times[index]:.1f} s cannot be decoded."
                )
            frame = Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
            frames.append(convert(reduce(frame)))
            times.append(round(position, 3))
            size = frame.size
    finally:
        capture.release()
    return Clip(frames, times, timeline.seconds, size, warnings)


def _read_timeline(upload: Upload) -> _Timeline:
    """Frame counts and durations in headers lie, so list the packets, without decoding them."""
    with open_container(upload) as container:
        stream = video_stream(container)
        assert stream is not None and stream.time_base is not None
        tick = float(stream.time_base)
        packets = [
            (stamp, packet.duration or 0, packet.is_keyframe)
            for packet in container.demux(stream)
            if packet.size
            and not packet.is_discard
            and (stamp := packet.dts if packet.pts is None else packet.pts) is not None
        ]
        declared = (stream.duration or 0) * tick or _tagged_seconds(stream.metadata)
    if not packets:
        raise Refusal(f"{upload.name} holds no video frames.")
    if any(
        after[0] < before[0] - _RESTART_SECONDS / tick
        for before, after in pairwise(packets)
        if after[2]
    ):
        raise Refusal(f"{upload.name} is several videos joined, whose times restart; re-encode it.")
    stamps, durations, is_key = np.array(sorted(packets)).T
    times = (stamps - stamps[0]) * tick
    return _Timeline(times, np.flatnonzero(is_key), times[-1] + durations[-1] * tick, declared)


def _tagged_seconds(tags: dict[str, str]) -> float:
    """Matroska gives a stream's length only as a tag."""
    match = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", tags.get("DURATION", ""))
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3]) if match else 0


def _spread(timeline: _Timeline, count: int) -> list[int]:
    """Frames from the first to the last, evenly in time. One frame alone is the middle one."""
    times = timeline.times
    if count >= len(times):
        return list(range(len(times)))
    targets = np.linspace(0, times[-1], count) if count > 1 else times[-1:] / 2
    nearest = np.rint(np.interp(targets, times, np.arange(len(times)))).astype(int)
    # Where the frame rate drops, two targets can meet on one frame; move them apart.
    order = np.arange(count)
    nearest = np.minimum(np.maximum.accumulate(nearest - order), len(times) - count) + order
    return [int(index) for index in nearest]


def _advance(capture: cv2.VideoCapture, timeline: _Timeline, position: float, index: int) -> float:
    """Move from the time `position` to frame `index`. Returns its time, or -1 if it is lost."""

    def grab() -> float:
        return capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if capture.grab() else -1.0

    times, target = timeline.times, float(timeline.times[index])
    keys = timeline.keys[timeline.keys <= index - _SEEK_LEAD]
    can_seek = capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0  # a browser's recording has no index
    if can_seek and len(keys) and times[keys[-1]] > position + 1:
        # OpenCV turns a time into a frame number, so at a varying rate it can land too late.
        margin = 0.0
        while True:
            capture.set(cv2.CAP_PROP_POS_MSEC, max(target - margin, 0) * 1000)
            position = grab()
            if 0 < position <= target + _TOLERANCE or margin > target:
                break
            margin = 2 * margin + 0.5
    while position < target - _TOLERANCE:
        if (reported := grab()) < 0:
            return -1
        # Older containers leave their last frames without a time.
        position = reported if reported > position else position + timeline.seconds / len(times)
    return position
