import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from engine import Refusal
from engine.limits import Limits
from engine.media.audio import read_audio
from engine.media.speech import split_at_pauses
from engine.media.upload import identify
from tests.media.files import sound_frame, write_audio, write_talkie

RATE = 16000


def tone(rate, seconds=2):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate) / rate)


def read(path, start=None, end=None, **limits):
    return read_audio(identify(path, Limits(**limits)), RATE, start, end)


def assert_is_the_tone(recording):
    assert recording.seconds == pytest.approx(2, abs=0.1)
    assert np.abs(np.fft.rfft(recording.samples, 2 * RATE)).argmax() == 2 * 440
    assert 0.15 < recording.samples.std() < 0.45
    assert not recording.warnings


@pytest.mark.parametrize(
    ("kind", "subtype", "rate"),
    [("WAV", "PCM_24", 96000), ("WAV", "ULAW", 8000), ("FLAC", None, 44100), ("MP3", None, 44100)],
)
def test_formats_are_told_by_content(tmp_path, kind, subtype, rate):
    soundfile.write(path := tmp_path / "Réunion (2).png", tone(rate), rate, subtype, format=kind)
    assert_is_the_tone(read(path))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("memo.m4a", "aac", {}),
        ("note.opus", "libopus", {}),
        ("browser.webm", "libopus", {"live": "1"}),
        ("browser.mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
        ("cover.mp3", "mp3", {"cover": True}),
    ],
)
def test_phone_and_browser_recordings(tmp_path, name, codec, options):
    path = write_audio(tmp_path / name, codec, tone(48000), **options)
    path = path.rename(tmp_path / "a.wav")
    assert identify(path).modality == "audio"
    assert_is_the_tone(read(path))


def test_a_streamed_wav_has_no_length_and_is_whole(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(RATE), RATE)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert_is_the_tone(read(path))


@pytest.mark.parametrize(("channels", "used"), [(2, 1), (3, 2), (6, 2), (8, 2), (10, 9), (32, 20)])
def test_sound_in_one_channel_only(tmp_path, channels, used):
    soundfile.write(path := tmp_path / "a.wav", np.outer(tone(RATE), np.eye(channels)[used]), RATE)
    assert_is_the_tone(read(path))


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.flac", "flac"),
        ("a.mp3", "mp3"),
        ("a.m4a", "aac"),
        ("a.aac", "aac"),
        ("a.opus", "libopus"),
        ("a.webm", "libopus"),
        ("a.ts", "aac"),
        ("a.wma", "wmav2"),
    ],
)
def test_a_stretch_is_that_part_of_the_whole(tmp_path, name, codec):
    clicks = np.zeros(12 * 48000)
    clicks[48000 * 8 :][:480] = 0.8 * np.sin(np.arange(480) / 8)
    path = write_audio(tmp_path / name, codec, clicks)
    whole = read(path)
    for start, end in [(7.25, 9), (0.3, 8.5), (None, 10), (5, None), (5, 99)]:
        part = read(path, start, end)
        first, last = start or 0, min(end or 99, whole.seconds)
        assert (part.offset, part.warnings) == (first, [])
        assert part.seconds == pytest.approx(last - first, abs=0.1)
        onsets = [each.time(np.argmax(abs(each.samples) > 0.3)) for each in (part, whole)]
        assert onsets[0] == pytest.approx(onsets[1], abs=0.1)


def test_nothing_outside_the_stretch_is_decoded_or_counted(tmp_path):
    path = write_audio(tmp_path / "a.m4a", "aac", tone(48000, 20))
    data = bytearray(path.read_bytes())
    for place in (len(data) // 10, len(data) * 8 // 10):
        data[place : place + 6000] = b"\xff" * 6000
    path.write_bytes(data)
    assert "could not be decoded" in read(path).warnings[0]
    assert_is_the_tone(read(path, 9, 11, minutes=0.1))


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [(5, None, "start is 5 s, but a.wav ends at 2.0 s"), (1, 1, "must come after start")],
)
def test_a_stretch_outside_the_recording_is_refused(tmp_path, start, end, cause):
    soundfile.write(path := tmp_path / "a.wav", tone(RATE), RATE)
    with pytest.raises(Refusal, match=cause):
        read(path, start, end)


@pytest.mark.parametrize("start", [None, 1, 4, 6])
def test_a_late_or_broken_off_track_keeps_the_videos_clock(tmp_path, start):
    path = write_talkie(tmp_path / "a.mkv", {3: tone(RATE), 8: tone(RATE)}, RATE)
    recording = read(path, start)
    loud = recording.samples.reshape(-1, RATE).std(1) > 0.1
    assert [recording.time(i * RATE) for i in np.flatnonzero(loud)] == [
        second for second in (3, 4, 8, 9) if second >= (start or 0)
    ]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "aac"), ("a.mp3", "mp3"), ("a.opus", "libopus")]
)
def test_joined_recordings_are_heard_one_after_the_other(tmp_path, name, codec):
    parts = [
        write_audio(tmp_path / name, codec, tone(48000) * gain).read_bytes() for gain in (0, 1)
    ]
    (path := tmp_path / name).write_bytes(b"".join(parts))
    assert read(path).seconds == pytest.approx(4, abs=0.2)
    assert read(path, 3, 3.5).samples.std() > 0.2


def test_a_broadcast_that_gains_a_track_midway_is_heard_whole(tmp_path):
    def broadcast(tracks, seconds):
        with av.open(part := tmp_path / "part.ts", "w") as container:
            for stream in [container.add_stream("mp2", RATE, layout="mono") for _ in range(tracks)]:
                frame = sound_frame(tone(RATE, seconds), RATE)
                container.mux([*stream.encode(frame), *stream.encode()])
        return part.read_bytes()

    (path := tmp_path / "a.ts").write_bytes(broadcast(1, 30) + broadcast(4, 1) + broadcast(1, 30))
    assert read(path).seconds == pytest.approx(61, abs=0.5)


def test_stray_bytes_in_an_mp3_lose_nothing(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", tone(44100), 44100)
    path.write_bytes(path.read_bytes() + bytes(3000))
    assert_is_the_tone(read(path))


def test_a_guessed_length_neither_warns_nor_refuses(tmp_path):
    """Bare AAC has no header, and an opening silence makes it look very long."""
    noise = np.random.default_rng(0).normal(0, 0.2, 8 * 48000)
    write_audio(tmp_path / "a.aac", "aac", np.concatenate([np.zeros(3 * 48000), noise]))
    recording = read(tmp_path / "a.aac", minutes=0.25)
    assert (round(recording.seconds), recording.warnings) == (11, [])


@pytest.mark.parametrize("name", ["cut.wav", "cut.mp3", "cut.flac", "cut.aiff"])
def test_a_cut_file_warns(tmp_path, name):
    soundfile.write(path := tmp_path / name, tone(44100), 44100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut short: it declares 2.0 s" in read(path).warnings[0]


@pytest.mark.parametrize(
    ("samples", "cause"),
    [([], "no audio samples"), ([np.nan] * 999, "not numbers"), (tone(RATE, 70), "longer than")],
    ids=["empty", "NaN", "overlong"],
)
def test_refusals(tmp_path, samples, cause):
    soundfile.write(path := tmp_path / "a.wav", np.array(samples), RATE, "FLOAT")
    with pytest.raises(Refusal, match=cause):
        read(path, minutes=1)


@given(st.integers(1, 200_000), st.integers(0, 99))
def test_segments_cover_the_recording_and_fit_the_window(length, seed):
    samples = np.random.default_rng(seed).normal(size=length).astype("f")
    stretches = split_at_pauses(samples, 1000, 30_000)
    assert [s.start for s in stretches] == [0, *(s.stop for s in stretches[:-1])]
    assert stretches[-1].stop == length
    assert all(0 < s.stop - s.start <= 30_000 for s in stretches)


def test_cuts_fall_in_pauses():
    samples = np.random.default_rng(0).normal(size=45_000).astype("f")
    samples[22_000:22_500] *= 0.01
    assert 22_000 < split_at_pauses(samples, 1000, 30_000)[0].stop < 22_500
