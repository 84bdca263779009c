import asyncio

import numpy as np
import pytest
import torch

from engine import Decoder, EngineError
from engine.backends.torch import cpu
from engine.backends.torch.cache import TreeCache
from tests.checks import backend_of, decode, wait_until
from tests.oracles import SMOLVLM, SPEECH, VIDEO, WHISPER, Hearing


@pytest.mark.parametrize("widths", [[3, 7, 2, 5], [200, 300, 10, 140]], ids=["narrow", "in groups"])
def test_each_row_attends_to_exactly_its_own_ancestors(widths):
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 4, 5, 8), *torch.randn(2, 1, 2, 5, 8)
    cache = TreeCache(5, (), key)
    cache.attend(0, query, key, value, 0.5)
    histories = [(key, value)]
    for width in widths * 3:
        parents = random.integers(len(histories), size=width)
        query, key, value = torch.randn(1, 4, width, 8), *torch.randn(2, 1, 2, width, 8)
        cache.branch(parents)
        output = cache.attend(0, query, key, value, 0.5)
        histories = [
            [
                torch.cat((old, new[:, :, [row]]), 2)
                for old, new in zip(histories[p], (key, value), strict=True)
            ]
            for row, p in enumerate(parents)
        ]
        for row, (keys, values) in enumerate(histories):
            weights = (query[:, :, [row]] @ keys.repeat_interleave(2, 1).mT * 0.5).softmax(-1)
            expected = weights @ values.repeat_interleave(2, 1)
            torch.testing.assert_close(output[:, :, [row]], expected)


def test_the_cache_holds_the_living_tree_and_not_every_beam():
    random, token = np.random.default_rng(0), torch.zeros(1, 1, 1, 8)
    cache = TreeCache(1000, (), token)
    cache.attend(0, *[token.repeat(1, 1, 1000, 1)] * 3, 1.0)
    for step in range(200):
        cache.branch(random.integers(16 if step else 1, size=64))
        cache.attend(0, *[token.repeat(1, 1, 64, 1)] * 3, 1.0)
    assert cache._layers[0][0].shape[2] < 2000


@pytest.mark.skipif(not cpu.can_pack(), reason="not an x86 processor")
@pytest.mark.parametrize("trained_in", [torch.float32, torch.float16, torch.bfloat16])
def test_packed_layers_compute_in_float32(trained_in):
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(96, 200).to(trained_in).float(), torch.randn(1, 5, 96)
    with torch.inference_mode():
        torch.testing.assert_close(cpu.packed(linear)(inputs), linear(inputs), atol=2e-6, rtol=0)


def test_a_bfloat16_encoder_is_named_and_stays_close(monkeypatch):
    monkeypatch.setattr("engine.backends.torch.runners.has_fast_bfloat16", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with Decoder(WHISPER, "torch") as decoder:
        result = decode(decoder, SPEECH)
    assert result.dtype == "float32, bfloat16 encoder"
    best = result.beams[0]
    assert best.token_logprobs == pytest.approx(Hearing(SPEECH).rescore(best.token_ids), abs=0.2)


def test_a_failed_pass_is_reported_and_the_next_request_works():
    def run_out(*arguments):
        raise RuntimeError("out of memory\nand more")

    with Decoder(WHISPER, "torch", "float32") as decoder:
        first = decode(decoder, SPEECH, max_tokens=4)
        hook = backend_of(decoder).runner.decoder.register_forward_hook(run_out)
        with pytest.raises(
            EngineError, match=r"^The model failed: there is not enough memory; [^.]*\.$"
        ):
            decode(decoder, SPEECH)
        hook.remove()
        assert decode(decoder, SPEECH, max_tokens=4).beams == first.beams


def test_an_abort_stops_the_vision_encoder_between_tiles():
    tiles = []

    async def cancel_early():
        request = asyncio.create_task(decoder.decode(VIDEO, frames=30))
        await asyncio.to_thread(wait_until, lambda: tiles)
        request.cancel()

    with Decoder(SMOLVLM, "torch", "float32") as decoder:
        decode(decoder, prompt="Hello", max_tokens=1)
        backend = backend_of(decoder)
        backend.runner.model.model.vision_model.register_forward_pre_hook(
            lambda *_: tiles.append(1)
        )
        asyncio.run(cancel_early())
        wait_until(lambda: backend.searches_held == 0)
    assert len(tiles) <= 2
