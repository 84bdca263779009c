"""Shared attention and the captured step in a running engine: on a GPU, or else interpreted."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from starlette.applications import Starlette
from starlette.testclient import TestClient

from benchmarks import step
from benchmarks.gpu_path import async_scheduling
from benchmarks.harness import isolated
from benchmarks.shapes import make_checkpoint
from engine import Step
from mmbeam_ui.api import health_route
from tests.checks import assert_beams, assert_rescores, backend_of, decode, held, wait_until
from tests.engines import needs_vllm
from tests.oracles import IMAGE, SPEECH, Hearing, Seeing

pytestmark = [needs_vllm, pytest.mark.gpu]

HAS_GPU = torch.cuda.is_available()
ON_CPU_SLOW = [] if HAS_GPU else [pytest.mark.slow]
ON_GPU_ONLY = pytest.mark.skipif(not HAS_GPU, reason="no GPU")
ENGINES = [
    ("vlm-toy", "float32", 1),
    pytest.param(("whisper-toy", "float32", 1), marks=ON_CPU_SLOW),
    pytest.param(("vlm-toy", "bfloat16", 1), marks=ON_GPU_ONLY),
    pytest.param(("whisper-toy", "float16", 1), marks=ON_GPU_ONLY),
    pytest.param(
        ("whisper-toy", "float32", 2),
        marks=[pytest.mark.slow, pytest.mark.skipif(torch.cuda.device_count() == 1, reason="one")],
    ),
]


def toy(shape, folder):
    model = make_checkpoint(shape, folder, weights=True)
    options = {"plain": True, "language": "en"}
    if shape == "whisper-toy":
        return model, SPEECH, options, Hearing(SPEECH, model_id=model)
    return model, IMAGE, options | {"prompt": "What?"}, Seeing("What?", IMAGE, model_id=model)


@pytest.fixture(scope="module", params=ENGINES, ids=lambda case: "-".join(map(str, case)))
def served(request, tmp_path_factory):
    from benchmarks.launches import AlwaysSharing
    from tests.backends.vllm.workers import decoder_on

    shape, dtype, devices = request.param
    model, media, options, oracle = toy(shape, tmp_path_factory.mktemp("toy"))
    settings = {"tensor_parallel_size": devices, "max_num_seqs": 72 if HAS_GPU else 20}
    with pytest.MonkeyPatch.context() as patch, async_scheduling(v2_runner=True):
        patch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # or each rank needs a NUMA node
        patch.setenv("VLLM_GPU_SYNC_CHECK", "error")
        with decoder_on(AlwaysSharing, model, dtype, **settings) as decoder:
            assert all(path.on for path in decoder.tuned()[model].values()), decoder.tuned()
            yield SimpleNamespace(decoder=decoder, media=media, options=options, oracle=oracle)
            wait_until(lambda: held(backend_of(decoder)) == 0)


def overlapping(served, first, later):
    """`later` starts at the second step of `first`. Gives both results, and who made each step."""
    order, begun = [], asyncio.Event()

    async def search(name, options):
        if name == "later":
            await begun.wait()
        async for event in served.decoder.stream(served.media, **served.options | options):
            if isinstance(event, Step):
                order.append(name)
                if event.index == 1:
                    begun.set()
        return event

    async def run():
        return await asyncio.gather(search("first", first), search("later", later))

    return *asyncio.run(run()), order


def assert_right(served, result, width, tokens):
    if result.dtype == "float32":
        assert_beams(result.beams, served.oracle.generate(width, tokens))
        assert_rescores([result.greedy], served.oracle)
    for output in (result.greedy, *result.beams):
        expected = served.oracle.rescore(output.token_ids)
        assert output.token_logprobs == pytest.approx(expected, abs=0.5)


def test_searches_that_share_their_prompts_equal_transformers_beside_a_prefill(served):
    tokens, backend = (150 if HAS_GPU else 14), backend_of(served.decoder)
    before = backend.usage()
    first, later, order = overlapping(
        served, {"widths": 5, "max_tokens": tokens}, {"widths": 3, "max_tokens": 4}
    )
    assert "first" in order[order.index("later") :]
    assert (backend.usage() - before)["shared_passes"] >= tokens - 1
    assert_right(served, first, 5, tokens)
    assert_right(served, later, 3, 4)


def test_a_steered_search_slows_only_itself(served):
    tokens = 300 if HAS_GPU else 16
    long = {"widths": 2, "max_tokens": tokens, "min_tokens": tokens - 1}
    steered, plain, order = overlapping(
        served, long | {"distinct": True}, {"widths": 2, "max_tokens": tokens // 2}
    )
    start, end = order.index("later"), len(order) - order[::-1].index("later")
    steps = Counter(order[start:end])
    assert 0 < steps["first"] <= 0.75 * steps["later"]
    assert_right(served, plain, 2, tokens // 2)
    expected = served.oracle.rescore(steered.beams[0].token_ids)
    tolerance = 2e-3 if steered.dtype == "float32" else 0.5
    assert steered.beams[0].token_logprobs == pytest.approx(expected, abs=tolerance)


def test_faulty_kernels_give_way_to_the_plain_path_and_are_reported(tmp_path, caplog):
    from tests.backends.vllm.workers import Faulty, decoder_on

    model, media, options, oracle = toy("vlm-toy", tmp_path)
    with async_scheduling(v2_runner=True), decoder_on(Faulty, model, max_num_seqs=8) as decoder:
        result = decode(decoder, media, widths=3, max_tokens=5, **options)
        assert backend_of(decoder).usage()["shared_passes"] == 0
        app = Starlette(routes=[health_route(decoder)])
        app.is_authenticated = lambda request: asyncio.sleep(0, True)
        health = TestClient(app).get("/health").json()
    assert_beams(result.beams, oracle.generate(3, 5))
    assert health["status"] == "ok"
    for name, cause in (("step", "ptxas failed"), ("shared_prompt", "differs")):
        path = health["tuned"][model][name]
        assert path["failed"] and not path["on"] and cause in path["detail"]
        assert any(name in line and cause in line for line in caplog.messages)


@pytest.mark.parametrize("width", [pytest.param(step.WIDTH, marks=ON_CPU_SLOW)])
def test_a_pass_is_a_dozen_launches_and_two_reads_of_the_prompt(width, tmp_path):
    counts = isolated(step.measure, tmp_path)
    assert counts["width"] == width
    assert counts["launched"]["graph replay"] == 2
    assert counts["launches"] <= 12
    assert 1 <= counts["prompt_reads"] <= 2
