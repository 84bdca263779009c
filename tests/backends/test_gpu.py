"""Both backends on a GPU, with seeded random weights. Nothing is downloaded.

The slow variants run the same tests on the CPU, so that the tests themselves stay true.
"""

from contextlib import contextmanager

import pytest
import torch

from benchmarks.shapes import make_checkpoint
from engine import Decoder
from tests.backends.steered import assert_steering_equals_the_reference
from tests.checks import (
    abandon,
    assert_beams,
    assert_matches_reference,
    backend_of,
    decode,
    decode_together,
    held,
    wait_until,
)
from tests.engines import ENGINES, SMALL_ENGINE
from tests.oracles import IMAGE, SPEECH, Hearing, Seeing

HAS_GPU = torch.cuda.is_available()
DEVICES = [
    pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="no GPU")]),
    pytest.param("cpu", marks=[pytest.mark.slow, pytest.mark.skipif(HAS_GPU, reason="has a GPU")]),
]

pytestmark = [
    pytest.mark.parametrize("device", DEVICES),
    pytest.mark.parametrize("backend", ENGINES),
    pytest.mark.parametrize("shape", ["whisper-toy", "vlm-toy"]),
]


@pytest.fixture
def case(shape, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_GPU_SYNC_CHECK", "error")
    model = make_checkpoint(shape, tmp_path, weights=True)

    settings = SMALL_ENGINE if backend == "vllm" else None

    @contextmanager
    def start(dtype):
        with Decoder(model, backend, dtype, vllm_options=settings) as decoder:
            options = {"plain": True, "language": "en"}
            if shape == "whisper-toy":
                yield decoder, SPEECH, options, Hearing(SPEECH, model_id=model)
            else:
                options["prompt"] = "What?"
                yield decoder, IMAGE, options, Seeing("What?", IMAGE, model_id=model)

    return start


def assert_no_tuned_path_failed(decoder):
    assert [path for path in backend_of(decoder).tuned.values() if path.failed] == []


def test_float32_equals_transformers_and_the_reference(case, device):
    with case("float32") as (decoder, media, options, oracle):
        constant, varied = decode_together(
            decoder,
            [
                (media, {"widths": 5, "max_tokens": 40, **options}),
                (media, {"widths": "4,32,2,16", "max_tokens": 8, **options}),
            ],
        )
        assert constant.device == device
        assert_no_tuned_path_failed(decoder)
        assert_beams(constant.beams, oracle.generate(5, 40))
        assert_matches_reference(varied, oracle, oracle.spec((4, 32, 2, 16), 8))
        assert_steering_equals_the_reference(decoder, media, oracle, **options)
        abandon(decoder, media, 2, widths=60, max_tokens=300, **options)
        wait_until(lambda: held(backend_of(decoder)) == 0)


def test_the_default_precision_scores_each_beam_near_float32(case, device):
    with case("auto") as (decoder, media, options, oracle):
        for widths, tokens in (("20,40,60", 40), ("1024", 3)):
            result = decode(decoder, media, widths=widths, max_tokens=tokens, **options)
            assert len({tuple(beam.token_ids) for beam in result.beams}) == result.widths[-1]
            for output in (result.greedy, *result.beams[:: len(result.beams) // 6]):
                expected = oracle.rescore(output.token_ids)
                assert output.token_logprobs == pytest.approx(expected, abs=0.5)
        assert_no_tuned_path_failed(decoder)
