"""Upright frames spread evenly over a video, each with its true time."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import av
from PIL import Image

from engine.errors import Refusal
from engine.media.image import reduce
from engine.media.timeline import Mark, Timeline, read_timeline, spread
from engine.media.upload import Upload, cut_short_warning, demux, open_container, video_stream

# OpenCV reads these as it loads. Problems are reported as refusals, so it need not log; and by
# default it gives up on a picture that stays still for 90 s of sound.
os.environ.setdefault("OPENCV_FFMPEG_READ_ATTEMPTS", "10000000")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2

DEFAULT_FRAMES = range(4, 9)

_TOLERANCE = 0.002  # seconds; containers round their timestamps


@dataclass(frozen=True)
class Clip:
    frames: list[Any]
    times: list[float]
    seconds: float
    size: tuple[int, int]
    warnings: list[str]


def read_video(
    upload: Upload,
    count: int | None,
    convert: Callable[[Image.Image], Any] = lambda frame: frame,
    default: range = DEFAULT_FRAMES,
) -> Clip:
    """With no `count`, about one frame a second, as far as `default` allows.

    Each frame is converted at once, to bound memory.
    """
    timeline = read_timeline(upload, count or default[-1])
    warnings = cut_short_warning(upload, timeline.declared_seconds, timeline.seconds)
    marks = spread(timeline.marks, count or min(default, key=lambda n: abs(n - timeline.seconds)))
    if count and len(marks) < count:
        warnings.append(f"{upload.name} gave {len(marks)} distinct frames, not {count}.")

    frames, times, size = [], [], (0, 0)
    source = _excerpt(upload, marks) if timeline.streamed else upload.path.open("rb")
    with source as file, _open_capture(file) as capture:
        position = -1.0
        for mark in marks:
            position = _advance(capture, timeline, position, mark)
            found, pixels = capture.retrieve() if position >= 0 else (False, None)
            if not found or pixels is None:
                raise Refusal(
                    f"{upload.name} is damaged or cut short: "
                    f"its frame at {mark.time:.1f} s cannot be decoded."
                )
            frame = _square_pixels(
                Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)), capture
            )
            frames.append(convert(reduce(frame)))
            times.append(round(position, 3))
            size = frame.size
    return Clip(frames, times, timeline.seconds, size, warnings)


def _square_pixels(frame: Image.Image, capture: cv2.VideoCapture) -> Image.Image:
    """DVD and DV store a wide picture in narrow pixels. Shrinks, so a false ratio costs nothing."""
    wide, high = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if min(wide, high) <= 0 or wide == high:
        return frame
    if capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180:
        wide, high = high, wide
    width, height = frame.width * min(wide / high, 1), frame.height * min(high / wide, 1)
    return frame.resize((max(round(width), 1), max(round(height), 1)))


@contextmanager
def _excerpt(upload: Upload, marks: list[Mark]) -> Iterator[IO[bytes]]:
    """A copy of only the packets that lead to `marks`, for a video in which OpenCV cannot seek."""
    with tempfile.TemporaryFile() as file:
        with open_container(upload) as container, av.open(file, "w", "matroska") as copy:
            source = video_stream(container)
            assert source is not None
            stream = copy.add_stream_from_template(source, opaque=True)
            origin, wanted = None, True  # the first frames set the copy's clock
            for packet in demux(container, source):
                if packet.pts is None:
                    continue
                if origin is None:
                    origin = packet.pts
                elif packet.is_keyframe:
                    time = float((packet.pts - origin) * source.time_base)
                    wanted = any(m.key - _TOLERANCE < time < m.time + _TOLERANCE for m in marks)
                if wanted:
                    packet.stream = stream
                    copy.mux(packet)
        file.seek(0)
        yield file


@contextmanager
def _open_capture(file: IO[bytes]) -> Iterator[cv2.VideoCapture]:
    """By descriptor, as `identify` saw it. OpenCV would take `a%d.png` for a series of files."""
    capture = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG)
    try:
        yield capture
    finally:
        capture.release()


def _advance(capture: cv2.VideoCapture, timeline: Timeline, position: float, mark: Mark) -> float:
    """Move from the time `position` to the frame `mark`. Returns its time, or -1 if it is lost."""

    def grab() -> float:
        return capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if capture.grab() else -1.0

    target = mark.time
    can_seek = not timeline.streamed and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0
    if can_seek and mark.key > position + 1:
        # OpenCV turns a time into a frame number, so at a varying rate it can land too late.
        margin = 0.0
        while True:
            capture.set(cv2.CAP_PROP_POS_MSEC, max(target - margin, 0) * 1000)
            position = grab()
            if 0 < position <= target + _TOLERANCE or margin > target:
                break
            margin = 2 * margin + 0.5
    frame_seconds = timeline.seconds / timeline.frames
    while position < target - _TOLERANCE:
        if (reported := grab()) < 0:
            return -1
        # Older containers leave their last frames without a time.
        position = reported if reported > position else position + frame_seconds
    return position
