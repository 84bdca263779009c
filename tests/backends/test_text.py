"""A text-only chat model's real weights, in float32."""

import pytest

from engine import Decoder
from tests.checks import answer, assert_beams, decode
from tests.engines import needs_vllm
from tests.oracles import Asking

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    "backend", ["torch", pytest.param("vllm", marks=[needs_vllm, pytest.mark.slow])]
)
def test_beams_equal_transformers_and_choices_are_spelt_as_the_model_would(backend):
    question = "What is the capital of France?"
    with Decoder(MODEL, backend, "float32") as decoder:
        result = decode(decoder, prompt=question, widths=4, max_tokens=12)
        chosen = decode(decoder, prompt=question, choices=[result.greedy.text, "Berlin"])
    assert_beams(result.beams, Asking(MODEL, question).generate(4, 12))
    assert "Paris" in result.greedy.text
    assert chosen.beams[0].token_ids == result.greedy.token_ids


def test_no_loop_wins_unless_it_is_asked_for_and_ends():
    looping = {"prompt": "Sing a song.", "prefix": "La la la la la la la la la", "widths": 3}
    with Decoder(MODEL, "torch") as decoder:
        plain, result = decode(decoder, **looping), answer(decoder, **looping)
        asked = answer(decoder, prompt="Repeat exactly: no no no no no", widths=3)
    assert plain.consensus.text.count(" la") > 40
    assert result.consensus.text.count(" la") < 20 and result.beams[0].flaw is None
    assert "no no no no" in asked.consensus.text.lower().replace(",", "")
