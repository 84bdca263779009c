"""When a video's frames are shown, from its packets. Counts and durations in headers lie."""

import re
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.errors import Refusal
from engine.media.upload import (
    Upload,
    check_codec,
    check_length,
    demux,
    open_container,
    video_stream,
)

_KEPT = 4096  # frames to choose from, spread over the clip, so that memory is bounded
_SEEK_LEAD = 16  # OpenCV seeks to the key frame before a point this many frames short of its target
_RESTART_SECONDS = 0.5  # a key frame this far before the packet ahead of it starts a new clock


class Mark(NamedTuple):
    time: float
    key: float  # the time from which a seek to this frame decodes


@dataclass(frozen=True)
class Timeline:
    marks: list[Mark]  # in order, from 0; of a long clip, a sample that has its first and last
    frames: int
    seconds: float
    declared_seconds: float
    streamed: bool  # a Matroska file with no length or index, as a browser records it


def read_timeline(upload: Upload, most: int) -> Timeline:
    """Decodes nothing. `most` is the most frames that will be chosen from it."""
    kept = max(_KEPT, 4 * most)
    marks: list[Mark] = []
    keys: deque[float] = deque(maxlen=_SEEK_LEAD + 1)  # the latest key frame, as of each packet
    frames, first, end, previous = 0, np.inf, -np.inf, -np.inf
    with open_container(upload) as container:
        stream = video_stream(container)
        assert stream is not None
        check_codec(upload, stream)
        tick = float(stream.time_base)
        for packet in demux(container, stream):
            stamp = packet.dts if packet.pts is None else packet.pts
            if not packet.size or packet.is_discard or stamp is None:
                continue
            time = stamp * tick
            if packet.is_keyframe and time < previous - _RESTART_SECONDS:
                raise Refusal(
                    f"{upload.name} is several videos joined, whose times restart; re-encode it."
                )
            frames, first, previous = frames + 1, min(first, time), time
            end = max(end, time + (packet.duration or 0) * tick)
            check_length(upload, end - first)
            keys.append(time if packet.is_keyframe or not keys else keys[-1])
            marks.append(Mark(time, keys[0]))
            if len(marks) == 2 * kept:
                marks = spread(sorted(marks), kept)
        declared = (stream.duration or 0) * tick or _tagged_seconds(stream.metadata)
        streamed = "matroska" in container.format.name and container.duration is None
    if not marks:
        raise Refusal(f"{upload.name} holds no video frames.")
    marks = [Mark(time - first, key - first) for time, key in sorted(marks)]
    return Timeline(marks, frames, end - first, declared, streamed)


def spread(marks: list[Mark], count: int) -> list[Mark]:
    """Frames from the first to the last, evenly in time. One frame alone is the middle one."""
    if count >= len(marks):
        return marks
    times = np.array([mark.time for mark in marks])
    targets = np.linspace(times[0], times[-1], count) if count > 1 else [times[[0, -1]].mean()]
    nearest = np.rint(np.interp(targets, times, np.arange(len(times)))).astype(int)
    # Where the frame rate drops, two targets can meet on one frame; move them apart.
    order = np.arange(count)
    nearest = np.minimum(np.maximum.accumulate(nearest - order), len(times) - count) + order
    return [marks[index] for index in nearest]


def _tagged_seconds(tags: dict[str, str]) -> float:
    """Matroska gives a stream's length only as a tag."""
    match = re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d\.?\d*)", tags.get("DURATION", ""))
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3]) if match else 0
