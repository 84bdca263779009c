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

RATE = 16000


def tone(rate, seconds=2):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate) / rate)


def encode(path, codec, samples):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype("f"), "flt", "mono")
        frame.sample_rate = 48000
        container.mux([*stream.encode(frame), *stream.encode()])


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


@pytest.mark.parametrize(("name", "codec"), [("memo.m4a", "aac"), ("browser.webm", "libopus")])
def test_phone_and_browser_recordings(tmp_path, name, codec):
    encode(tmp_path / name, codec, tone(48000))
    assert identify(tmp_path / name).modality == "audio"
    assert_is_the_tone(read(tmp_path / name))


def test_sound_in_one_channel_only(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.stack([0 * tone(RATE), tone(RATE)], 1), RATE)
    assert_is_the_tone(read(path))


def test_stray_bytes_in_an_mp3_lose_nothing(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", tone(44100), 44100)
    path.write_bytes(path.read_bytes() + bytes(3000))
    assert_is_the_tone(read(path))


def test_a_guessed_length_neither_warns_nor_refuses(tmp_path):
    """Bare AAC has no header, and an opening silence makes it look very long."""
    noise = np.random.default_rng(0).normal(0, 0.2, 8 * 48000)
    encode(tmp_path / "a.aac", "aac", np.concatenate([np.zeros(3 * 48000), noise]))
    recording = read(tmp_path / "a.aac", minutes=0.25)
    assert (round(recording.seconds), recording.warnings) == (11, [])


@pytest.mark.parametrize("name", ["cut.wav", "cut.mp3"])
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
