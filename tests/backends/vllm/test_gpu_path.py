"""What a GPU runs, with real weights: async scheduling, and the V2 model runner."""

import pytest

from benchmarks.gpu_path import async_scheduling
from engine import Decoder
from tests.checks import (
    abandon,
    assert_beams,
    assert_matches_reference,
    assert_rescores,
    backend_of,
    decode,
    decode_together,
    held,
    steps_of,
    wait_until,
)
from tests.engines import needs_vllm
from tests.oracles import IMAGE, SMOLVLM, SPEECH, WHISPER, Hearing, Seeing

pytestmark = [
    needs_vllm,
    pytest.mark.parametrize(
        "v2_runner",
        [pytest.param(True, id="V2"), pytest.param(False, id="V1", marks=pytest.mark.slow)],
    ),
]


def assert_is_the_gpu_path(decoder, v2_runner):
    config = backend_of(decoder).engine.vllm_config
    assert config.scheduler_config.scheduler_cls.endswith("AsyncBeamScheduler")
    assert backend_of(decoder).usage()["runner"] == (2 if v2_runner else 1)


def test_speech(v2_runner):
    oracle = Hearing(SPEECH)
    with async_scheduling(v2_runner), Decoder(WHISPER, "vllm", "float32") as decoder:
        constant, varied, longer = decode_together(
            decoder,
            [
                (SPEECH, {"widths": 3, "max_tokens": 40}),
                (SPEECH, {"widths": "2,9,1,4", "max_tokens": 7, "language": "en"}),
                (SPEECH, {"widths": 2, "max_tokens": 34, "early_stopping": "never"}),
            ],
        )
        assert_is_the_gpu_path(decoder, v2_runner)
        assert_beams(constant.beams, oracle.generate(3, 40))
        assert_matches_reference(varied, oracle, oracle.spec((2, 9, 1, 4), 7))
        assert_beams(longer.beams, oracle.generate(2, 34, early_stopping="never"))

        # Rows follow the records, although the scheduler would otherwise run a step ahead.
        before = backend_of(decoder).usage()["tokens"]
        steps = steps_of(decoder, SPEECH, widths=6, margin=2, max_tokens=6, language="en")
        fed = sum(1 + len(step.beams) for step in steps[:-1])
        assert backend_of(decoder).usage()["tokens"] - before == len(oracle.prompt) + fed < 5 * 7
        steered = [{"prefix": "but whenever", "widths": 2}, {"distinct": True, "widths": 3}, {}]
        shared = {"max_tokens": 5, "language": "en"}
        for result in decode_together(decoder, [(SPEECH, shared | options) for options in steered]):
            assert_rescores([result.greedy, *result.beams[:3]], oracle)

        abandon(decoder, SPEECH, 2, widths=6, language="en", distinct=True)
        abandon(decoder, SPEECH, 2, widths=6, language="en")
        wait_until(lambda: held(backend_of(decoder)) == 0)
        assert_beams(decode(decoder, SPEECH, widths=2, max_tokens=4).beams, oracle.generate(2, 4))


def test_vision(v2_runner):
    image, text = Seeing("What is this?", IMAGE), Seeing("Count to ten.")
    with async_scheduling(v2_runner), Decoder(SMOLVLM, "vllm", "float32") as decoder:
        constant, varied = decode_together(
            decoder,
            [
                (IMAGE, {"prompt": "What is this?", "widths": 3, "max_tokens": 20}),
                (None, {"prompt": "Count to ten.", "widths": "5,1,3", "max_tokens": 6}),
            ],
        )
        assert_is_the_gpu_path(decoder, v2_runner)
        assert_beams(constant.beams, image.generate(3, 20))
        assert_matches_reference(varied, text, text.spec((5, 1, 3), 6))
        wait_until(lambda: held(backend_of(decoder)) == 0)
