"""Each kind of wrong transcript that the default search prevents, on input that is made here."""

import asyncio
import re
from itertools import groupby

import numpy as np
import pytest

from benchmarks.quality.sets import noises
from engine import Decoder, Step
from engine.models.whisper.voice import FPS, Voice
from engine.settings import CPU_MODELS
from mmbeam_ui.cues import cues
from tests.checks import answer
from tests.oracles import SPEECH, WHISPER
from tests.sounds import RATE, TRAIN, counts, hiss, samples_of, slot, two_speakers, write

NOISES = dict(noises())


@pytest.fixture(scope="module")
def decoder():
    with Decoder(WHISPER, "torch", "float32") as decoder:
        yield decoder


@pytest.fixture(scope="module")
def default():
    """With the CPU's default model, which is larger than the one that most tests use."""
    with Decoder(CPU_MODELS[0], "torch", "float32") as decoder:
        yield decoder


@pytest.fixture(scope="module")
def speech():
    return samples_of(SPEECH)


@pytest.fixture(scope="module")
def train():
    return samples_of(TRAIN)


@pytest.fixture
def made(tmp_path):
    return lambda *pieces: write(tmp_path / "made.wav", *pieces)


def test_each_segment_names_the_search_that_found_it(decoder, tmp_path):
    path = two_speakers(tmp_path)

    async def collect():
        return [event async for event in decoder.stream(path, language="en")]

    *events, result = asyncio.run(collect())
    steps, spans = [event for event in events if isinstance(event, Step)], result.media[0].segments
    assert [span.start for span in spans[1:]] == [span.end for span in spans[:-1]]
    assert any(segment.search != segment.index for segment in result.segments)
    for segment in result.segments:
        own = [step for step in steps if step.segment == segment.search]
        assert [step.greedy.token_id for step in own if step.greedy] == segment.greedy.token_ids
        assert spans[segment.index].start == segment.start


def test_languages_in_one_window_each_keep_their_own(decoder, outside_media):
    result = answer(decoder, outside_media / "faults" / "three-languages.opus", start=76, end=102)
    spoken = [span.language for span in result.media[0].segments if span.speech]
    assert [language for language, _ in groupby(spoken)] == ["en", "fr", "en"]


@pytest.mark.parametrize("options", [{"widths": 16, "distinct": True}, {"widths": "20,40,60"}])
def test_no_loop_wins_a_wide_search(decoder, made, train, options):
    path, options = made(train[: int(1.1 * RATE)]), {"language": "en", **options}
    result = answer(decoder, path, **options)
    assert max(len(result.consensus.words), len(result.beams[0].text.split())) <= 4
    assert len(result.beams[0].token_ids) < 10


@pytest.mark.parametrize("name", NOISES)
def test_a_sound_without_a_voice_gives_no_words(decoder, made, name):
    result = answer(decoder, made(NOISES[name]))
    assert (result.consensus.text, result.beams[0].text) == ("", "")
    assert result.warnings == ["No speech was found in made.wav."]


@pytest.mark.parametrize("name", ["clicks", "ring"])
def test_noise_before_speech_adds_no_words(decoder, made, train, name):
    result = answer(decoder, made(NOISES[name], train))
    assert re.fullmatch(
        r"The last train leaves \w+ city just before midnight\.", result.consensus.text
    )


def test_quiet_speech_survives_beside_loud(decoder, made, speech, train):
    result = answer(decoder, made(train, np.zeros(5 * RATE), 0.003 * speech))
    assert counts(result.consensus, ("midnight", "sunny")) == [1, 1]


def test_one_word_survives(decoder, made, speech):
    (cut,) = (word for word in answer(decoder, SPEECH).consensus.words if word.text == "today")
    word = speech[int(cut.start_seconds * RATE) : int(cut.end_seconds * RATE)]
    (only,) = answer(decoder, made(word), language="en").consensus.words
    assert only.text.lower() == "today"


@pytest.mark.parametrize("text", ["warm", "walk", "beach"])
def test_a_short_word_survives_though_whisper_takes_it_for_no_speech(
    decoder, made, speech, monkeypatch, text
):
    (cut,) = (word for word in answer(decoder, SPEECH).consensus.words if word.text == text)
    word = speech[int(cut.start_seconds * RATE) : int(cut.end_seconds * RATE)][: int(0.3 * RATE)]
    monkeypatch.setattr("engine.models.whisper.listener.NO_SPEECH", 0)
    assert answer(decoder, made(np.pad(word, RATE // 3)), language="en").consensus.words


def test_options_for_the_whole_text_reach_across_a_pause(decoder, made, speech, train):
    path = made(train, np.zeros(5 * RATE), speech)
    whole = answer(decoder, path, widths=2)
    assert len(whole.segments) == 2
    prefix = whole.consensus.text.partition(" sunny")[0]
    for options in ({"prefix": prefix}, {"min_tokens": 20}):
        result = answer(decoder, path, widths=2, **options)
        assert counts(result.consensus, ("train", "today", "lunch")) == [1, 1, 1]
    stopped = answer(decoder, path, widths=2, stop=["."])
    assert counts(stopped.consensus, ("train", "today")) == [1, 0]


def test_noise_that_is_cut_out_of_speech_gives_no_words(decoder, made, train, monkeypatch):
    class HalfFooled(Voice):
        def __init__(self, samples):
            super().__init__(samples)
            noise = slice(round(5.5 * FPS), round(10 * FPS))
            self.probability[noise], self.heard[noise] = 0.6, True

    monkeypatch.setattr("engine.models.whisper.transcription.Voice", HalfFooled)
    result = answer(decoder, made(slot(train, 5), NOISES["clicks"][: 5 * RATE]), language="en")
    assert [span.speech for span in result.media[0].segments] == [True, False]
    assert result.consensus.text.endswith("midnight.")


def test_a_second_try_is_named(decoder, monkeypatch):
    monkeypatch.setattr("engine.search.loops.History.is_looping", True)
    (warning, *_) = answer(decoder, TRAIN, widths=1, max_tokens=3, language="en").warnings
    assert warning.startswith("Every beam looped at 0-")


def test_a_word_that_is_really_repeated_survives(decoder, default, made, speech):
    (cut,) = (word for word in answer(decoder, SPEECH).consensus.words if word.text == "today")
    word = slot(speech[int(cut.start_seconds * RATE) : int(cut.end_seconds * RATE)], 1)
    result = answer(default, made(*[word] * 6), language="en")
    assert counts(result.consensus, ["today"]) == [6]


def test_a_voice_that_the_detector_misses_survives(decoder, made, speech, monkeypatch):
    """As it misses some songs and whispers."""
    monkeypatch.setattr("engine.models.whisper.voice._MOST_GAIN", 0)
    assert not Voice(speech).heard.any()
    assert counts(answer(decoder, made(speech)).consensus) == [1, 1, 1, 1]


def test_words_and_cues_are_on_the_files_clock_and_never_over_silence(decoder, made, speech, train):
    gap, second = 2 * RATE, 22 + len(train) / RATE
    result = answer(decoder, made(hiss(20), train, np.zeros(gap), speech), start=5)
    times = [time for w in result.consensus.words for time in (w.start_seconds, w.end_seconds)]
    assert times == sorted(times)
    first, other = cues(result)
    assert (first.start, other.start) == pytest.approx((20, second), abs=0.2)
    assert second - 2.8 < first.end < second - 2


def test_a_hotword_comes_out_only_where_it_was_said(decoder):
    assert "weather" not in answer(decoder, SPEECH).consensus.text
    result = answer(decoder, SPEECH, hotwords=["weather", "Helstone", "beaches"])
    for output in (result.consensus, result.beams[0]):
        assert counts(output, ("weather", "helstone", "beaches")) == [1, 0, 0]
    pushed = answer(decoder, SPEECH, hotwords="weather", hotword_boost=30)
    assert counts(pushed.beams[0], ("weather", "beach")) == [1, 1]


def test_the_readmes_example_is_right_on_default_settings(default):
    text = answer(default, SPEECH, widths="4,8,16").consensus.text
    assert text == "The weather today is warm and sunny, so we will walk to the beach after lunch."
