from fractions import Fraction

import av
import numpy as np
import pytest

from engine import Refusal
from engine.media.upload import identify
from engine.media.video import read_video


def write(path, ticks, codec="libx264", **options):
    """Frames at the given thirtieths of a second. Each shows its own index, in twelve bars."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 30, options={"g": "60"})
        stream.width, stream.height, stream.bit_rate = 192, 32, 400_000
        for index, tick in enumerate(ticks):
            bars = np.repeat([255 * (index >> bit & 1) for bit in range(12)], 16).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(np.tile(bars, (32, 1)), "gray")
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def shown_index(frame):
    return sum(int(level > 128) << bit for bit, level in enumerate(np.asarray(frame)[16, 8::16, 0]))


def assert_true_times(clip, ticks):
    times = [(ticks[shown_index(frame)] - ticks[0]) / 30 for frame in clip.frames]
    assert clip.times == pytest.approx(times, abs=0.04)


@pytest.mark.parametrize("length", [1, 3, 7, 300, 3000])
def test_frames_span_the_clip_with_their_true_times(tmp_path, length):
    clip = read_video(identify(write(tmp_path / "a.mp4", range(length))), 8)
    assert_true_times(clip, range(length))
    count, end = min(length, 8), (length - 1) / 30
    assert clip.times == pytest.approx(np.linspace(0, end, count), abs=0.02 + end / 28)
    assert clip.times[-1] == pytest.approx(end, abs=0.002 if length <= 300 else 2)
    assert clip.seconds == pytest.approx(length / 30)
    assert bool(clip.warnings) == (length < 8)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("browser.webm", "libvpx", {"live": "1"}),
        ("a.mkv", "libx264", {}),
        ("a.ts", "libx264", {}),
        ("a.avi", "mpeg4", {}),
        ("b.avi", "libx264", {}),
        ("a.flv", "libx264", {}),
        ("a.mpg", "mpeg2video", {}),
        ("fragments.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_other_containers(tmp_path, name, codec, options):
    clip = read_video(identify(write(tmp_path / name, range(600), codec, **options)), 5)
    indices = [shown_index(frame) for frame in clip.frames]
    assert indices == pytest.approx([0, 150, 300, 450, 599], abs=40)
    assert clip.times == pytest.approx([index / 30 for index in indices], abs=0.11)
    assert not clip.warnings


@pytest.mark.parametrize(
    "ticks",
    [[*range(300), *range(300, 3000, 10)], [*range(0, 2700, 10), *range(2700, 3000)]],
    ids=["slows down", "speeds up"],
)
def test_a_varying_frame_rate(tmp_path, ticks):
    clip = read_video(identify(write(tmp_path / "a.mp4", ticks)), 6)
    assert_true_times(clip, ticks)
    assert clip.times == pytest.approx(np.linspace(0, 100, 6), abs=5)


@pytest.mark.parametrize(("seconds", "frames"), [(1, 4), (6, 6), (60, 8)])
def test_the_default_is_about_a_frame_a_second(tmp_path, seconds, frames):
    path = write(tmp_path / "a.mp4", range(30 * seconds))
    assert len(read_video(identify(path), None).frames) == frames


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("b.mp4", {}), ("a.mkv", {})]
)
def test_a_cut_video_is_refused_or_warns(tmp_path, name, options):
    path = write(tmp_path / name, range(600), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    try:
        (message,) = read_video(identify(path), 4).warnings
    except Refusal as refusal:
        message = str(refusal)
    assert "cut short" in message


def test_joined_clips_are_not_read_as_the_first_alone(tmp_path):
    path = write(tmp_path / "a.ts", range(90))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(Refusal, match="several videos joined"):
        read_video(identify(path), 4)
