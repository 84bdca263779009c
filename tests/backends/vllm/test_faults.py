"""Engines that die or cannot start."""

import asyncio

import psutil
import pytest

from engine import Decoder, EngineError, Refusal, Step
from tests.checks import assert_same, decode, wait_until
from tests.engines import SMALL_ENGINE, needs_vllm

LONG = {"prompt": "Go on.", "widths": 8, "max_tokens": 3000, "min_tokens": 3000}


def engine_processes():
    return [p for p in psutil.Process().children(recursive=True) if "EngineCor" in p.name()]


@needs_vllm
def test_a_killed_engine_fails_its_requests_clearly_and_comes_back(tiny):
    others = set(engine_processes())

    async def killed_midway():
        async for event in decoder.stream(**LONG):
            if isinstance(event, Step) and event.index == 3:
                for process in set(engine_processes()) - others:
                    process.kill()

    async def both():
        return await asyncio.gather(killed_midway(), decoder.decode(**LONG), return_exceptions=True)

    with Decoder(model := tiny("mistral"), "vllm", "float32", vllm_options=SMALL_ENGINE) as decoder:
        assert decoder.health() == {model: "idle"}
        before = decode(decoder, prompt="Hello", max_tokens=8)
        assert decoder.health() == {model: "ready"}
        message = "The engine stopped: its process was killed; the next request restarts it."
        assert [(type(e), str(e)) for e in asyncio.run(both())] == [(EngineError, message)] * 2
        assert decoder.health() == {model: "down"}
        assert_same(decode(decoder, prompt="Hello", max_tokens=8), before)
        assert decoder.health() == {model: "ready"}
    wait_until(lambda: set(engine_processes()) <= others)


@needs_vllm
@pytest.mark.slow
def test_too_little_memory_is_one_clear_sentence(tiny):
    options = SMALL_ENGINE | {"kv_cache_memory_bytes": 2**17}
    with (
        Decoder(tiny("gemma3_text"), "vllm", vllm_options=options) as decoder,
        pytest.raises(
            EngineError,
            match=r"could not start .*: there is not enough memory .* --limit tokens=N\.$",
        ),
    ):
        decoder.load()


@needs_vllm
def test_a_context_that_does_not_fit_is_shortened_and_nothing_is_cut(tiny):
    options = SMALL_ENGINE | {"num_gpu_blocks_override": 41, "block_size": 32}
    with Decoder(tiny("mistral"), "vllm", "float32", vllm_options=options) as decoder:
        assert decoder.describe()[0].context_length > 2000
        with pytest.raises(Refusal, match="there is memory for only 1,248"):
            decode(decoder, prompt="a" * 1500, widths=1, max_tokens=2)
        assert decoder.describe()[0].context_length == 1248
        with pytest.raises(Refusal, match="holds at most 1,248"):
            decode(decoder, prompt="a" * 1500)
        assert len(decode(decoder, prompt="a" * 1000, widths=2, max_tokens=2).beams) == 2


@needs_vllm
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pipeline_parallel_size": 2}, "does not run with pipeline parallelism"),
        ({"scheduling_policy": "priority"}, "does not run with priority scheduling"),
        ({"tensor_paralel_size": 2}, "vLLM has no such engine argument"),
        ({"scheduler_cls": "other.Scheduler"}, "mmbeam sets it"),
    ],
)
def test_what_cannot_be_made_right_is_refused_at_start(tiny, options, cause):
    with pytest.raises(Refusal, match=cause):
        Decoder(tiny("mistral"), "vllm", vllm_options=options).load()


@needs_vllm
def test_an_unlisted_vision_model_is_sent_to_the_torch_backend(tiny):
    with pytest.raises(Refusal, match="llava model, which runs only on the torch backend"):
        Decoder(tiny("llava"), "vllm").load()
