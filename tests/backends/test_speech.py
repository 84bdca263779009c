"""Whisper's real weights, in float32, on each backend."""

import asyncio
from collections import Counter

import numpy as np
import pytest
import soundfile

from engine import Decoder, Loading, Prepared, Refusal, Result, Step
from engine.backends.probe import Probe
from engine.models.prompt import Prompt, Spectrogram
from engine.search.steering.text import fold
from tests.backends.steered import assert_steering_equals_the_reference
from tests.checks import (
    abandon,
    answer,
    assert_beams,
    assert_matches_reference,
    assert_rescores,
    assert_same,
    backend_of,
    decode,
    decode_together,
    held,
    wait_until,
)
from tests.engines import ENGINES
from tests.oracles import SPEECH, WHISPER, Hearing
from tests.sounds import RATE, TRAIN, TURNS, counts, samples_of, two_speakers


@pytest.fixture(scope="module", params=ENGINES)
def decoder(request):
    with Decoder(WHISPER, request.param, "float32") as decoder:
        assert decode(decoder, SPEECH, max_tokens=1).backend == request.param
        yield decoder


@pytest.fixture(scope="module")
def oracle():
    return Hearing(SPEECH)


@pytest.fixture
def recording(tmp_path):
    """Writes a file from a function of the example's samples and their rate."""

    def write(make):
        samples, rate = soundfile.read(SPEECH)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.wav"
        soundfile.write(path, make(samples, rate), rate)
        return path

    return write


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (2, {}),
        (5, {}),
        (16, {}),
        (4, {"length_penalty": 0.0}),
        (4, {"length_penalty": 2.0, "early_stopping": True}),
        (4, {"early_stopping": "never"}),
    ],
)
def test_a_constant_width_equals_transformers(decoder, oracle, width, options):
    result = decode(decoder, SPEECH, widths=width, max_tokens=36, language="en", **options)
    assert_beams(result.beams, oracle.generate(width, 36, **options))
    assert [beam.rank for beam in result.beams] == list(range(1, width + 1))


@pytest.mark.parametrize(
    ("widths", "tokens"),
    [((4, 12, 2, 6), 24), ((20, 40, 60), 4), ((1, 128), 2), ((6, 8, 128), 3), ((64, 1, 64), 4)],
    ids=str,
)
def test_a_schedule_equals_the_reference(decoder, oracle, widths, tokens):
    result = decode(decoder, SPEECH, widths=widths, max_tokens=tokens)
    assert_matches_reference(result, oracle, oracle.spec(widths, tokens))


@pytest.mark.parametrize(("tokens", "count"), [(1, 16), (2, 32), (3, 100)])
def test_ending_on_a_widening_step_fills_every_beam(decoder, tokens, count):
    result = decode(decoder, SPEECH, widths="16,32,100", max_tokens=tokens, language="en")
    assert len({tuple(beam.token_ids) for beam in result.beams}) == count
    assert "cut off" in result.warnings[0]


def test_the_widest_search_scores_each_beam_as_the_model_does(decoder, oracle):
    result = decode(decoder, SPEECH, widths=1024, max_tokens=3, language="en")
    assert len({tuple(beam.token_ids) for beam in result.beams}) == 1024
    assert_rescores([result.greedy, *result.beams[::97]], oracle)


def test_width_one_follows_greedy(decoder):
    result = decode(decoder, SPEECH, widths=1, early_stopping=True)
    assert result.beams[0].token_ids == result.greedy.token_ids
    assert (result.greedy_rank, result.greedy_wins) == (1, False)
    assert result.greedy.text.endswith("walk to the beach after lunch.")


def test_the_result_says_when_greedy_wins(decoder):
    # So wide a start finishes a poor, short beam, and early stopping settles for it.
    result = decode(decoder, SPEECH, widths="600x3,1", early_stopping=True, max_tokens=30)
    assert result.greedy.score > result.beams[0].score
    assert (result.greedy_rank, result.greedy_wins) == (None, True)


def test_searches_together_give_what_each_gives_alone(decoder, recording):
    second_half = recording(lambda samples, rate: samples[len(samples) // 2 :])
    requests = [
        (SPEECH, {"widths": "3"}),
        (second_half, {"widths": "2,9,4"}),
        (SPEECH, {"widths": "70,2", "max_tokens": 7, "language": "de"}),
        (second_half, {"widths": "1", "language": "en"}),
    ]
    alone = [decode(decoder, media, **options) for media, options in requests]
    for together, expected in zip(decode_together(decoder, requests), alone, strict=True):
        assert_same(together, expected)


def test_an_abort_leaves_nothing_held(decoder, oracle):
    for step in (0, 3):
        abandon(decoder, SPEECH, step, widths="8,30", early_stopping="never", length_penalty=5)
        wait_until(lambda: held(backend_of(decoder)) == 0, seconds=5)
    assert_beams(decode(decoder, SPEECH, widths=3, max_tokens=8).beams, oracle.generate(3, 8))


def test_one_encoder_run_and_one_prefill_serve_the_whole_search(decoder):
    backend, counts, hooks = backend_of(decoder), Counter(), []
    if backend.name == "torch":
        runner = backend.runner
        hooks = [
            runner.encoder.register_forward_hook(lambda *_: counts.update(encoder_items=1)),
            runner.decoder.register_forward_hook(
                lambda _, __, output: counts.update(passes=1, tokens=output[0].shape[1])
            ),
        ]

    def cost(**options):
        usage = backend.usage if backend.name == "vllm" else counts.copy
        before = Counter(usage())
        decode(decoder, SPEECH, widths="3,9,2", max_tokens=5, **options)
        return Counter(usage()) - before

    given, detected = cost(language="en"), cost()
    for hook in hooks:
        hook.remove()
    timing = backend.name == "torch"  # vLLM does not count the pass that times the words
    assert (given["encoder_items"], given["passes"] - timing) == (1, 5)
    # The prompt, each step's beams, and greedy.
    assert 4 + 16 <= given["tokens"] - 8 * timing <= 4 + 16 + 4
    assert detected["encoder_items"] == 1


def test_the_stream_holds_the_whole_tree(decoder):
    async def collect():
        return [event async for event in decoder.stream(SPEECH, widths="2,6,3")]

    prepared, *steps, result = asyncio.run(collect())
    assert isinstance(prepared, Prepared) and isinstance(result, Result)
    assert [(type(step), step.index) for step in steps] == [(Step, i) for i in range(len(steps))]
    assert [len(step.beams) for step in steps[:4]] == [2, 6, 3, 3]
    live, finished = [[]], []
    for step in steps:
        finished += [[*live[node.parent], node.token_id] for node in step.finished]
        live = [[*live[node.parent], node.token_id] for node in step.beams]
    assert all(beam.token_ids in finished for beam in result.beams)
    assert [step.greedy.token_id for step in steps if step.greedy] == result.greedy.token_ids
    assert steps[-1].greedy_draft().text == result.greedy.text
    assert not any(isinstance(step, Loading) for step in steps)


def test_the_language_can_be_overridden(decoder):
    assert decode(decoder, SPEECH, max_tokens=1).media[0].language == "en"
    result = decode(decoder, SPEECH, widths=2, max_tokens=6, language="German")
    assert result.media[0].language == "de"
    assert_beams(result.beams, Hearing(SPEECH, "de").generate(2, 6))


@pytest.mark.parametrize("language", ["de", "es", "fr"])
def test_the_language_is_detected(decoder, outside_media, language):
    path = min((outside_media / "real" / "audio").glob(f"fleurs-{language}-*"))
    assert decode(decoder, path, max_tokens=1).media[0].language == language


@pytest.mark.parametrize("language", [None, "en"])
@pytest.mark.parametrize(
    "make",
    [
        lambda samples, rate: np.zeros(5 * rate),
        lambda samples, rate: samples[rate : rate + rate // 100],
        lambda samples, rate: np.random.default_rng(0).normal(0, 0.003, 5 * rate),
    ],
    ids=["zeros", "10 ms", "hiss"],
)
def test_silence_gives_no_words(decoder, recording, make, language):
    result = answer(decoder, recording(make), language=language, max_tokens=20)
    assert [output.text for output in (result.greedy, *result.beams)] == ["", ""]
    assert "No speech" in result.warnings[0]


def test_the_default_search_leaves_a_clean_answer_as_it_is(decoder, oracle):
    result = answer(decoder, SPEECH, widths=5, max_tokens=36, language="en")
    assert_beams(result.beams, oracle.generate(5, 36))


def test_the_attention_that_times_words_is_transformers(decoder, oracle):
    tokens, backend = oracle.generate(2, 30)[0][0], backend_of(decoder)
    heads = backend._family.alignment_heads
    prompt = Prompt(oracle.prompt + tokens, Spectrogram(oracle.features[0]))
    found = backend.attend(prompt, Probe(heads, len(tokens), 1500)).result()
    assert found == pytest.approx(oracle.attention(tokens, heads), abs=1e-3)


def test_speech_that_the_model_leaves_out_is_found_and_timed(decoder, tmp_path):
    path, train = two_speakers(tmp_path), samples_of(TRAIN)
    assert counts(decode(decoder, path, language="en").consensus, TURNS) != [1, 2]
    result = answer(decoder, path, language="en")
    for output in (result.consensus, result.beams[0]):
        assert counts(output, TURNS) == [1, 2]
    first, last = (word.start_seconds for word in result.consensus.words if word.text == "train")
    assert last - first == pytest.approx(result.media[0].seconds - len(train) / RATE, abs=0.2)
    assert result.warnings == []
    wait_until(lambda: held(backend_of(decoder)) == 0)


def test_long_audio_is_covered_whole(decoder, recording):
    path = recording(lambda speech, rate: np.concatenate([speech, np.zeros(60 * rate), speech]))
    result = decode(decoder, path, widths=3)
    segments = result.media[0].segments
    assert [segment.speech for segment in segments] == [True, False, True]
    assert segments[-1].end == pytest.approx(result.media[0].seconds, abs=1e-3)
    assert all(output.text.count("beach") == 2 for output in (result.greedy, *result.beams))
    assert result.beams[0].text == " ".join(each.beams[0].text for each in result.segments)


def test_a_refusal_harms_nothing(decoder):
    for options, cause in [({"language": "Klingon"}, "Klingon"), ({"max_tokens": 445}, "444")]:
        with pytest.raises(Refusal, match=cause):
            decode(decoder, SPEECH, **options)
    with pytest.raises(Refusal, match="1 recording, but the request has 2 recordings"):
        decode(decoder, [SPEECH, SPEECH])
    assert "sunny" in decode(decoder, SPEECH, widths=1).greedy.text


def test_empty_tiny_and_overlong_clips_are_each_followed_by_a_good_request(
    decoder, recording, tmp_path
):
    def assert_works():
        assert decode(decoder, SPEECH, **options).greedy.token_ids == expected

    options = {"widths": 1, "max_tokens": 3, "language": "en"}
    expected = decode(decoder, SPEECH, **options).greedy.token_ids
    soundfile.write(overlong := tmp_path / "overlong.wav", np.zeros(4 * 3600 * 10), 10)
    for path, cause in [(recording(lambda *_: []), "no audio samples"), (overlong, "180 minutes")]:
        with pytest.raises(Refusal, match=cause):
            decode(decoder, path)
        assert_works()
    assert not decode(decoder, recording(lambda speech, rate: speech[: rate // 100])).greedy.text
    assert_works()


def test_steered_searches_share_passes_and_equal_the_reference(decoder, oracle):
    assert_steering_equals_the_reference(decoder, SPEECH, oracle, language="en")


def test_choices_are_scored_as_the_model_would_write_them(decoder, oracle):
    (best,) = decode(decoder, SPEECH, widths=1, language="en").beams
    choices = [best.text, 'It said: "no"', "but", f" {best.text} "]  # Whisper suppresses : and "
    result = decode(decoder, SPEECH, choices=choices, widths=20, language="en")
    assert sorted(beam.text for beam in result.beams) == sorted(choices[:3])
    assert result.beams[0].token_ids == best.token_ids
    assert all(beam.score == beam.logprob for beam in result.beams)
    assert_rescores(result.beams, oracle)

    many = [best.text, *(f"take {number}" for number in range(9999))]
    assert decode(decoder, SPEECH, choices=many, widths=4, language="en").beams[0].text == best.text


def test_a_prefix_of_the_answer_leads_to_the_answer(decoder):
    (best,) = decode(decoder, SPEECH, widths=1, language="en").beams
    prefix = "".join(best.token_texts[:5]) + " "
    (beam,) = decode(decoder, SPEECH, widths=1, prefix=prefix, language="en").beams
    assert beam.token_ids == best.token_ids
    assert beam.token_logprobs == pytest.approx(best.token_logprobs, abs=1e-4)


def test_words_steer_a_transcript_in_any_case(decoder):
    options = {"widths": 4, "language": "en", "stop": "sunny"}
    plain, hot, banned, distinct = decode_together(
        decoder,
        [
            (SPEECH, options | extra)
            for extra in (
                {},
                {"hotwords": "WEATHER", "hotword_boost": 6},
                {"banned_words": ["TODAY", "war"]},
                {"distinct": True},
            )
        ],
    )
    assert all(beam.text.endswith("sunny") and beam.finish_reason == "stop" for beam in plain.beams)
    assert "weather" not in plain.beams[0].text and "weather" in hot.beams[0].text.lower()
    assert hot.prompt == plain.prompt and hot.greedy.token_ids == plain.greedy.token_ids
    assert all(
        "today" not in fold(output.text).split() for output in (banned.greedy, *banned.beams)
    )
    assert "warm" in banned.beams[0].text
    assert (
        len({fold(b.text) for b in plain.beams}) < len({fold(b.text) for b in distinct.beams}) == 4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "[a-z]{300}", "max_tokens": 3}, "No beam had satisfied the pattern after 3"),
        ({"regex": "a a", "banned_words": "a"}, "no beam a way to go on"),
    ],
)
def test_a_search_with_no_way_to_end_says_so(decoder, options, message):
    with pytest.raises(Refusal, match=message):
        decode(decoder, SPEECH, language="en", **options)
    wait_until(lambda: held(backend_of(decoder)) == 0)
