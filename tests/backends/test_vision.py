"""SmolVLM2's real weights, in float32, on each backend."""

from functools import cache

import pytest
from PIL import Image

from engine import Decoder, Refusal
from engine.models.prompt import Prompt
from tests.checks import (
    abandon,
    assert_beams,
    assert_matches_reference,
    assert_rescores,
    assert_same,
    backend_of,
    decode,
    decode_together,
    held,
    run_search,
    wait_until,
)
from tests.engines import ENGINES
from tests.oracles import IMAGE, SMOLVLM, VIDEO, Seeing

QUESTION = "What is this? Answer briefly."

seeing = cache(Seeing)


@pytest.fixture(scope="module", params=ENGINES)
def decoder(request):
    with Decoder(SMOLVLM, request.param, "float32") as decoder:
        yield decoder


def test_an_image_equals_transformers(decoder):
    result = decode(decoder, IMAGE, prompt=QUESTION, widths=4, max_tokens=20)
    assert_beams(result.beams, seeing(QUESTION, IMAGE).generate(4, 20))
    assert_rescores([result.greedy, result.beams[-1]], seeing(QUESTION, IMAGE))
    assert "stop" in {beam.finish_reason for beam in result.beams}
    assert result.media[0].tiles == 1


def test_a_video_equals_transformers(decoder):
    result = decode(decoder, VIDEO, prompt=QUESTION, widths=3, max_tokens=12, frames=2)
    assert_beams(result.beams, seeing(QUESTION, VIDEO, frames=2).generate(3, 12))
    assert result.media[0].frame_times == pytest.approx([0, 3.933], abs=0.01)


def test_a_tiled_image_equals_transformers(decoder, tmp_path):
    Image.open(IMAGE).resize((900, 200)).save(strip := tmp_path / "strip.png")
    result = decode(decoder, strip, prompt=QUESTION, widths=2, max_tokens=4, detail="high")
    assert result.media[0].tiles == 5
    assert_rescores(result.beams[:1], Seeing(QUESTION, strip, split=True))


def test_text_alone_equals_transformers(decoder):
    result = decode(decoder, prompt="Name a colour.", widths=4, max_tokens=12)
    assert_beams(result.beams, seeing("Name a colour.").generate(4, 12))


def test_a_schedule_equals_the_reference(decoder):
    oracle, widths = seeing(QUESTION, IMAGE), (2, 6, 1, 4)
    result = decode(decoder, IMAGE, prompt=QUESTION, widths=widths, max_tokens=5)
    assert_matches_reference(result, oracle, oracle.spec(widths, 5))


def test_different_media_give_different_scores_at_every_step(decoder, tmp_path):
    """The two images have one size, so their prompts have the same tokens."""
    Image.open(IMAGE).rotate(180).save(other := tmp_path / "other.png")
    options = {"prompt": QUESTION, "widths": 3, "max_tokens": 3}
    results = decode_together(decoder, [(media, options) for media in (IMAGE, other, None)])
    for step in range(3):
        scores = [{round(b.token_logprobs[step], 5) for b in r.beams} for r in results]
        assert len(set.union(*scores)) == sum(map(len, scores))
    assert_rescores(results[1].beams[-1:], Seeing(QUESTION, other))


def test_searches_together_give_what_each_gives_alone(decoder):
    requests = [
        (IMAGE, {"widths": "2,5", "max_tokens": 8}),
        (None, {"prompt": "Count to ten.", "widths": "6,1,3", "max_tokens": 14}),
        (None, {"prompt": "Say yes.", "widths": "2", "max_tokens": 3}),
    ]
    together = decode_together(decoder, requests)
    for result, (media, options) in zip(together, requests, strict=True):
        assert_same(result, decode(decoder, media, **options))


def test_an_abort_leaves_nothing_held(decoder):
    abandon(decoder, None, 2, prompt="Tell a long story.", widths=8, max_tokens=900)
    wait_until(lambda: held(backend_of(decoder)) == 0, seconds=5)


def test_a_search_does_not_poison_the_prefix_cache(decoder):
    """A prompt that continues an earlier search's tokens is scored as if it came first."""
    oracle = seeing("Tell a long story.")
    first = decode(decoder, prompt="Tell a long story.", widths=3, max_tokens=60)
    for earlier in (first.greedy, first.beams[0]):
        prompt = Prompt([*oracle.prompt, *earlier.token_ids[:55]])
        for beam in run_search(backend_of(decoder), prompt, oracle.spec([2], 2)).beams():
            expected = oracle.rescore(earlier.token_ids[:55] + beam.token_ids)[-2:]
            assert beam.token_logprobs == pytest.approx(expected, abs=2e-3)


def test_a_search_that_can_never_fit_is_refused_and_the_next_one_works(decoder):
    with pytest.raises(Refusal, match=r"Width 1024 for 8000 tokens could need .* lower the widths"):
        decode(decoder, prompt="Hello", widths=1024, max_tokens=8000)
    assert len(decode(decoder, prompt="Hello", widths="20,40,60", max_tokens=4).beams) == 60


def test_choices_and_patterns_get_the_tokens_that_the_model_would_use(decoder):
    asked = {"prompt": "Is snow white? Answer yes or no.", "max_tokens": 6}
    free = decode(decoder, **asked).beams[0]
    for options in ({"choices": [free.text, "Maybe"]}, {"regex": r"(Yes|No)\.?"}):
        assert decode(decoder, **asked, **options).beams[0].token_ids == free.token_ids
