import tracemalloc

import numpy as np
import pytest

from engine import Refusal
from engine.media import timeline
from engine.media.upload import identify
from engine.media.video import read_video
from tests.media.files import write_video


def shown_index(frame):
    return sum(int(level > 128) << bit for bit, level in enumerate(np.asarray(frame)[16, 8::16, 0]))


def assert_true_times(clip, ticks):
    times = [(ticks[shown_index(frame)] - ticks[0]) / 30 for frame in clip.frames]
    assert clip.times == pytest.approx(times, abs=0.04)


@pytest.mark.parametrize("length", [1, 3, 7, 300, 3000])
def test_frames_span_the_clip_with_their_true_times(tmp_path, length):
    clip = read_video(identify(write_video(tmp_path / "a.mp4", range(length))), 8)
    assert_true_times(clip, range(length))
    count, end = min(length, 8), (length - 1) / 30
    assert clip.times == pytest.approx(np.linspace(0, end, count), abs=0.02 + end / 28)
    assert clip.times[-1] == pytest.approx(end, abs=0.002)
    assert clip.seconds == pytest.approx(length / 30)
    assert bool(clip.warnings) == (length < 8)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("browser.webm", "libvpx", {"live": "1"}),
        ("browser.mkv", "libx264", {"live": "1"}),
        ("a.mkv", "libx264", {}),
        ("phone.mov", "libx265", {"pixels": "yuv420p10le"}),
        ("odd.mp4", "libx264", {"pixels": "yuv444p", "size": (193, 33)}),
        ("a.ts", "libx264", {}),
        ("a.avi", "mpeg4", {}),
        ("b.avi", "libx264", {}),
        ("a.flv", "libx264", {}),
        ("a.mpg", "mpeg2video", {}),
        ("fragments.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_other_containers(tmp_path, name, codec, options):
    clip = read_video(identify(write_video(tmp_path / name, range(600), codec, **options)), 5)
    indices = [shown_index(frame) for frame in clip.frames]
    assert indices == pytest.approx([0, 150, 300, 450, 599], abs=40)
    assert clip.times == pytest.approx([index / 30 for index in indices], abs=0.11)
    assert not clip.warnings


@pytest.mark.parametrize(
    "ticks",
    [[*range(300), *range(300, 3000, 10)], [*range(0, 2700, 10), *range(2700, 3000)]],
    ids=["slows down", "speeds up"],
)
@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mkv", {"live": "1"})])
def test_a_varying_frame_rate(tmp_path, monkeypatch, ticks, name, options):
    monkeypatch.setattr(timeline, "_KEPT", 64)  # as if the clip were long
    clip = read_video(identify(write_video(tmp_path / name, ticks, **options)), 6)
    assert_true_times(clip, ticks)
    assert clip.times == pytest.approx(np.linspace(0, 100, 6), abs=5)


@pytest.mark.parametrize(("seconds", "frames"), [(1, 4), (6, 6), (60, 8)])
def test_the_default_is_about_a_frame_a_second(tmp_path, seconds, frames):
    path = write_video(tmp_path / "a.mp4", range(30 * seconds))
    assert len(read_video(identify(path), None).frames) == frames


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("b.mp4", {}), ("a.mkv", {})]
)
def test_a_cut_video_is_refused_or_warns(tmp_path, name, options):
    path = write_video(tmp_path / name, range(600), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    try:
        (message,) = read_video(identify(path), 4).warnings
    except Refusal as refusal:
        message = str(refusal)
    assert "cut short" in message


def test_joined_clips_are_not_read_as_the_first_alone(tmp_path):
    path = write_video(tmp_path / "a.ts", range(90))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(Refusal, match="several videos joined"):
        read_video(identify(path), 4)


def test_a_model_sets_the_bounds_of_the_default(tmp_path):
    upload = identify(write_video(tmp_path / "a.mp4", range(30 * 12)))
    counts = [
        len(read_video(upload, None, default=r).frames) for r in (range(2, 33), range(2, 7, 2))
    ]
    assert counts == [12, 6]


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mkv", {"live": "1"})])
def test_a_phone_held_any_way_gives_upright_frames(tmp_path, name, options, degrees):
    clip = read_video(identify(write_video(tmp_path / name, range(9), turn=degrees, **options)), 3)
    assert (clip.size, [shown_index(frame) for frame in clip.frames]) == ((192, 32), [0, 4, 8])


def test_memory_does_not_grow_with_the_length(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "_KEPT", 64)
    peaks = []
    for length in (400, 4000):
        upload = identify(write_video(tmp_path / f"{length}.mp4", range(length)))
        tracemalloc.start()
        clip = read_video(upload, 8)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert_true_times(clip, range(length))
        assert clip.times == pytest.approx(np.linspace(0, length / 30, 8), abs=length / 30 / 40)
    assert peaks[1] < 1.5 * peaks[0]


def test_a_recording_that_changes_size_midway(tmp_path):
    small = write_video(tmp_path / "small.ts", range(2, 300))
    large = write_video(tmp_path / "large.ts", range(300, 400), size=(384, 64))
    (path := tmp_path / "a.ts").write_bytes(small.read_bytes() + large.read_bytes())
    frames = read_video(identify(path), 2).frames
    assert [shown_index(frame.resize((192, 32))) for frame in frames] == [0, 99]


def test_an_unknown_codec_is_named_as_the_cause(tmp_path):
    data = write_video(path := tmp_path / "a.mp4", range(3)).read_bytes()
    path.write_bytes(data.replace(b"avc1", b"zzzz").replace(b"avcC", b"free"))
    with pytest.raises(Refusal, match="has video in a codec that cannot be decoded"):
        read_video(identify(path), 2)
