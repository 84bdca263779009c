"""What surrounds Whisper's searches: segments, languages and tasks. No backend differs in these."""

import asyncio

import pytest

from benchmarks.inputs import family_of
from engine import Decoder, Refusal, Step
from engine.media.upload import identify
from engine.options import Options
from tests.checks import answer, assert_beams, assert_same
from tests.media.files import write_talkie
from tests.oracles import SPEECH, WHISPER, Hearing
from tests.sounds import RATE, hiss, samples_of, slot, write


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
        alone = answer(decoder, long, widths=2, language="en", start=segment.start, end=segment.end)
        assert_same(segment, alone)
        (span,) = alone.media[0].segments
        assert (span.start, span.end) == pytest.approx((segment.start, segment.end), abs=0.002)
    assert result.greedy.text == f"{first.greedy.text} {second.greedy.text}"
    assert result.beams[0].logprob == pytest.approx(
        first.beams[0].logprob + second.beams[0].logprob
    )
    assert result.warnings == ["No speech was found in long.wav at 0-44 s, 51-72 s."]


def test_no_word_is_lost_at_a_cut(decoder, tmp_path, speech):
    result = answer(decoder, write(tmp_path / "a.wav", *[speech] * 7), widths=1, language="en")
    assert len(result.segments) > 1
    words = result.greedy.text.lower()
    assert [words.count(word) for word in ("today", "warm", "walk", "lunch")] == [7] * 4


def test_a_cut_off_segment_is_named(decoder, long):
    result = answer(decoder, long, start=44, max_tokens=3, widths=1, language="en")
    assert "The text of long.wav reached max_tokens at 44-" in result.warnings[1]


@pytest.mark.parametrize("option", [{"choices": ["a"]}, {"regex": "a"}, {"json_schema": "{}"}])
def test_a_closed_set_needs_one_segment(decoder, long, option):
    with pytest.raises(Refusal, match=r"at most 30 s of audio.*with start and end"):
        answer(decoder, long, **option)


def test_the_prefix_opens_the_first_segment_with_speech_only(decoder, long):
    result = answer(decoder, long, widths=1, max_tokens=8, prefix="Zebra quartz", language="en")
    first, *others = (segment.greedy.text.startswith("Zebra quartz") for segment in result.segments)
    assert (first, set(others)) == (True, {False})
    assert result.segments[0].end > 45


def test_a_forced_answer_says_nothing_of_whether_anyone_spoke(decoder, tmp_path, speech):
    noise = answer(decoder, write(tmp_path / "a.wav", hiss(3)), choices=["Zebra quartz"])
    assert (noise.beams[0].text, noise.warnings) == ("", ["No speech was found in a.wav."])
    apart = write(tmp_path / "b.wav", slot(speech, 15), speech)
    forced = answer(decoder, apart, choices=["Zebra quartz"])
    assert (forced.beams[0].text, forced.warnings) == ("Zebra quartz", [])


def test_translation_equals_transformers(decoder):
    oracle = Hearing(SPEECH, "de")
    oracle.prompt[2] = oracle.model.generation_config.task_to_id["translate"]
    result = answer(decoder, SPEECH, task="translate", language="de", widths=2, max_tokens=5)
    assert "<|de|><|translate|>" in result.prompt.text
    assert_beams(result.beams, oracle.generate(2, 5))


def test_checkpoints_that_cannot_translate_say_so(decoder, monkeypatch):
    request = [identify(SPEECH)], Options(task="translate")
    whisper = decoder._open_pool().pick(*request)
    assert not answer(decoder, SPEECH, task="translate", widths=1).warnings
    monkeypatch.setattr(whisper, "is_pruned", True)
    assert "not trained to translate" in answer(decoder, SPEECH, task="translate").warnings[0]
    monkeypatch.setattr(whisper, "languages", {})
    with pytest.raises(Refusal, match="only English, so it cannot translate"):
        whisper.prepare(*request)


def test_each_language_of_a_recording_is_kept(decoder, tmp_path, outside_media, speech):
    german = samples_of(outside_media / "real" / "audio" / "fleurs-de-000.ogg")
    path = write(tmp_path / "a.wav", slot(german, 31), slot(speech, 30), speech)
    result = answer(decoder, path, widths=1, max_tokens=4)
    assert [span.language for span in result.media[0].segments if span.speech] == ["de", "en", "en"]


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
    result = answer(decoder, path, widths=1, language="en")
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
            monkeypatch.setattr(whisper, "prompt_tokens", lambda *_, **__: tokens)
            monkeypatch.setattr(whisper, "languages", {})
        monkeypatch.setattr("engine.models.whisper.listener.NO_SPEECH", 1.1)
        result = answer(decoder, noise, language="en")
        assert "sunny" in answer(decoder, SPEECH, language="en").greedy.text
    assert result.greedy.text == ""
    assert "No speech" in result.warnings[0]


def test_the_prompt_is_whispers_earlier_text(decoder):
    oracle, prompt = Hearing(SPEECH), "The weather"
    tokenizer = family_of(WHISPER).vocabulary.tokenizer
    oracle.prompt = [*tokenizer.get_prompt_ids(prompt).tolist(), *oracle.prompt]
    result = answer(decoder, SPEECH, prompt=prompt, widths=2, max_tokens=6)
    assert result.prompt.text.startswith("<|startofprev|> The weather<|startoftranscript|>")
    assert_beams(result.beams, oracle.generate(2, 6))


def test_a_long_prompt_keeps_its_end_and_none_becomes_a_control_token(decoder):
    result = answer(decoder, SPEECH, prompt="one " * 300 + "<|de|> end", widths=1)
    assert (result.prompt.tokens, result.media[0].language) == (1 + 223 + 4, "en")
    assert "given its last 223" in result.warnings[0]
    with pytest.raises(Refusal, match="control tokens"):
        answer(decoder, SPEECH, prompt="<|1.00|>")
