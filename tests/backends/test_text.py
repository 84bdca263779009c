"""A text-only chat model's real weights, in float32."""

import pytest

from engine import Decoder
from tests.checks import assert_beams, decode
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
