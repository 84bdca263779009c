"""What surrounds Whisper's searches: segments, languages and tasks. No backend differs in these."""

import asyncio

import numpy as np
import pytest
import soundfile

from benchmarks.inputs import family_of
from engine import Decoder, Refusal, Step
from engine.media.audio import read_audio
from engine.media.upload import identify
from engine.options import Options
from tests.checks import assert_beams, assert_same, decode
from tests.media.files import write_talkie
from tests.oracles import SPEECH, WHISPER, Hearing

RATE = 16000


def samples_of(path):
    return read_audio(identify(path), RATE).samples


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 0.003, seconds * RATE)


def slot(samples, seconds=28):
    return np.pad(samples, (0, seconds * RATE - len(samples)))


def write(path, *pieces):
    soundfile.write(path, np.concatenate(pieces), RATE, "FLOAT")
    return path


@pytest.fixture(scope="module")
def decoder():
    with Decoder(WHISPER, "torch", "float32") as decoder:
        yield decoder


@pytest.fixture(scope="module")
def speech():
    return samples_of(SPEECH)


@pytest.fixture(scope="module")
def long(tmp_path_factory, speech):
    """Hiss, then speech from 45 s and from 73 s."""
    return write(tmp_path_factory.mktemp("long") / "long.wav", hiss(45), slot(speech), speech)


def test_segments_share_a_batch_and_each_is_what_its_stretch_gives_alone(decoder, long):
    async def collect():
        return [event async for event in decoder.stream(long, widths=2, language="en")]

    *events, result = asyncio.run(collect())
    first, second = result.segments
    order = [event.segment for event in events if isinstance(event, Step)]
    assert first.index in order[order.index(second.index) :]
    assert second.index in order[order.index(first.index) :]
    for segment in result.segments:
        alone = decode(decoder, long, widths=2, language="en", start=segment.start, end=segment.end)
        assert_same(segment, alone)
        (span,) = alone.media[0].segments
        assert (span.start, span.end) == pytest.approx((segment.start, segment.end), abs=0.002)
    assert result.greedy.text == f"{first.greedy.text} {second.greedy.text}"
    best = sum(max(beam.logprob for beam in segment.beams) for segment in result.segments)
    assert result.beams[0].logprob == pytest.approx(best)
    assert result.warnings == [f"No speech was found in long.wav at 0-{first.start:.0f} s."]


def test_no_word_is_lost_at_a_cut(decoder, tmp_path, speech):
    result = decode(decoder, write(tmp_path / "a.wav", *[speech] * 7), widths=1, language="en")
    assert len(result.segments) > 1
    words = result.greedy.text.lower()
    assert [words.count(word) for word in ("today", "warm", "walk", "beach", "lunch")] == [7] * 5


def test_a_cut_off_segment_is_named(decoder, long):
    result = decode(decoder, long, start=44, max_tokens=3, widths=1, language="en")
    assert "The text of long.wav reached max_tokens at 44-" in result.warnings[0]


@pytest.mark.parametrize("option", [{"choices": ["a"]}, {"regex": "a"}, {"json_schema": "{}"}])
def test_a_closed_set_needs_one_segment(decoder, long, option):
    with pytest.raises(Refusal, match=r"at most 30 s of audio.*with start and end"):
        decode(decoder, long, **option)


def test_the_prefix_opens_the_first_segment_with_speech_only(decoder, long):
    result = decode(decoder, long, widths=1, max_tokens=8, prefix="Zebra quartz", language="en")
    assert [s.greedy.text.startswith("Zebra quartz") for s in result.segments] == [True, False]
    assert result.segments[0].end > 45


def test_a_forced_answer_says_nothing_of_whether_anyone_spoke(decoder, tmp_path, monkeypatch):
    noise = decode(decoder, write(tmp_path / "a.wav", hiss(3)), choices=["Zebra quartz"])
    assert (noise.beams[0].text, noise.warnings) == ("", ["No speech was found in a.wav."])
    # As if the model, asked directly, heard nobody. What it writes when left alone still counts.
    monkeypatch.setattr("engine.models.whisper.NO_SPEECH_PROBABILITY", -1)
    forced = decode(decoder, SPEECH, choices=["Zebra quartz"])
    assert (forced.beams[0].text, forced.warnings) == ("Zebra quartz", [])


def test_translation_equals_transformers(decoder):
    oracle = Hearing(SPEECH, "de")
    oracle.prompt[2] = oracle.model.generation_config.task_to_id["translate"]
    result = decode(decoder, SPEECH, task="translate", language="de", widths=2, max_tokens=5)
    assert "<|de|><|translate|>" in result.prompt.text
    assert_beams(result.beams, oracle.generate(2, 5))


def test_checkpoints_that_cannot_translate_say_so(monkeypatch):
    whisper, request = family_of(WHISPER), ([identify(SPEECH)], Options(task="translate"))
    assert not whisper.prepare(*request).run.__self__.warnings
    monkeypatch.setattr(whisper, "is_pruned", True)
    assert "not trained to translate" in whisper.prepare(*request).run.__self__.warnings[0]
    monkeypatch.setattr(whisper, "languages", {})
    with pytest.raises(Refusal, match="only English, so it cannot translate"):
        whisper.prepare(*request)


def test_each_language_of_a_recording_is_kept(decoder, tmp_path, outside_media, speech):
    german = samples_of(outside_media / "real" / "audio" / "fleurs-de-000.ogg")
    path = write(tmp_path / "a.wav", slot(german, 31), slot(speech, 30), speech)
    result = decode(decoder, path, widths=1, max_tokens=4)
    assert [span.language for span in result.media[0].segments] == ["de", "en", "en"]
    assert result.media[0].language == "en"


@pytest.mark.parametrize(
    ("segments", "whole"),
    [
        ([" One.", "Two.", "  Three"], "One. Two. Three"),
        (["今日は晴れ。", " 明日は雨。", "「はい」"], "今日は晴れ。明日は雨。「はい」"),
        (["안녕하세요.", "감사합니다."], "안녕하세요. 감사합니다."),
        ([" Well", ", yes"], "Well, yes"),
    ],
)
def test_segments_join_as_their_script_does(segments, whole):
    vocabulary = family_of(WHISPER).vocabulary
    pieces = [piece for text in segments for piece in vocabulary.pieces(vocabulary.encode(text))]
    assert "".join(pieces).strip() == whole


def test_a_videos_sound_is_heard_on_the_videos_clock(decoder, tmp_path, speech):
    path = write_talkie(tmp_path / "a.mkv", {40: speech}, RATE)
    result = decode(decoder, path, widths=1, language="en")
    (info,), (segment,) = result.media, result.segments
    assert (info.from_video, info.sound_heard) == (True, True)
    assert (segment.start < 40 < segment.end, "sunny" in segment.greedy.text) == (True, True)


@pytest.mark.parametrize("english_only", [False, True])
def test_a_model_that_never_reports_silence_does_not_pass_hiss_off_as_speech(
    tmp_path, monkeypatch, english_only
):
    noise = write(tmp_path / "hiss.wav", hiss(5))
    with Decoder(WHISPER, "torch", "float32") as decoder:
        whisper = decoder._open_pool().pick([identify(noise)], Options())
        monkeypatch.setattr(whisper, "is_pruned", True)
        if english_only:
            tokens = whisper.prompt_tokens("en")
            monkeypatch.setattr(whisper, "prompt_tokens", lambda *_: tokens)
            monkeypatch.setattr(whisper, "languages", {})
        monkeypatch.setattr("engine.models.whisper.NO_SPEECH_PROBABILITY", 1)
        result = decode(decoder, noise, language="en")
        assert "sunny" in decode(decoder, SPEECH, language="en").greedy.text
    assert result.greedy.text == ""
    assert "No speech" in result.warnings[0]
