"""A deliberately small engine, with a toy model: queueing, chunked prefill, limits and failure."""

import pytest

from benchmarks.inputs import run_searches
from benchmarks.shapes import make_checkpoint
from engine import Decoder, EngineError, Refusal
from engine.limits import Limits
from engine.models import open_family
from engine.models.checkpoint import Checkpoint
from engine.models.prompt import Prompt
from engine.search.spec import SearchSpec
from tests.checks import assert_beams, decode, held, run_search, wait_until
from tests.engines import needs_vllm
from tests.oracles import IMAGE

pytestmark = needs_vllm


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    model = make_checkpoint("vlm-toy", tmp_path_factory.mktemp("models"), weights=True)
    return open_family(Checkpoint(model, Limits(tokens=1200)))


@pytest.fixture(scope="module")
def backend(family):
    from engine.backends.vllm.backend import VllmBackend

    backend = VllmBackend(
        family,
        "float32",
        0.5,
        max_num_seqs=16,
        max_num_batched_tokens=64,
        block_size=32,
        num_gpu_blocks_override=60,
        limit_mm_per_prompt={"image": 1, "video": 1},
    )
    yield backend
    backend.close()


def prompt(length, first=300):
    return Prompt(list(range(first, first + length)))


def passes_for(backend, searches):
    before = backend.usage().get("passes", 0)
    trees = run_searches(backend, searches)
    return trees, backend.usage()["passes"] - before


def test_different_schedules_share_a_batch(backend):
    searches = [(prompt(5), SearchSpec(widths, 60)) for widths in [(2,), (4, 1, 3), (1, 5)]]
    assert 60 <= passes_for(backend, searches)[1] < 100


@pytest.mark.parametrize(
    ("length", "width"), [(5, 9), (1100, 2)], ids=["too many rows", "too many blocks"]
)
def test_searches_that_do_not_fit_together_take_turns(backend, length, width):
    searches = [(prompt(length, 300 + n), SearchSpec((width,), 40)) for n in range(3)]
    trees, passes = passes_for(backend, searches)
    assert passes >= 3 * 40
    for tree, search in zip(trees, searches, strict=True):
        alone = run_search(backend, *search).beams()
        assert_beams(tree.beams(), [(beam.token_ids, beam.score) for beam in alone])
    wait_until(lambda: held(backend) == 0)


def test_a_prefill_in_chunks_beside_running_beams_equals_the_torch_backend(backend, family):
    import torch

    from engine.backends.torch.backend import TorchBackend

    # These lengths end on, and just after, the edge of a block.
    searches = [(prompt(n, 900 + n), SearchSpec((3, 4), 40)) for n in (32, 321, 192)]
    embedded = TorchBackend(family, "float32", 0.5, torch.device("cpu"))
    expected = run_searches(embedded, searches)
    embedded.close()
    for tree, other in zip(run_searches(backend, searches), expected, strict=True):
        assert_beams(tree.beams(), [(beam.token_ids, beam.score) for beam in other.beams()])


def test_what_can_never_fit_is_refused_at_once(backend):
    with pytest.raises(Refusal, match="Width 16 is over this engine's limit of 15"):
        run_search(backend, prompt(5), SearchSpec((16,), 2))
    with pytest.raises(Refusal, match="this engine has 59"):
        run_search(backend, prompt(5), SearchSpec((15,), 200))


def test_limits_are_the_loaded_models_and_not_the_configured_ones(backend, family, monkeypatch):
    from engine.backends.vllm import inputs

    # The engine was told to allow a video, and would be sent one if frames did not go as images.
    monkeypatch.setattr(inputs, "engine_modality", lambda family, modality: modality)
    with pytest.raises(Refusal, match="vLLM takes no video for"):
        inputs.Inputs(family, backend.engine.renderer, backend.engine.model_config)


def test_an_engine_that_cannot_start_says_why_and_nothing_takes_its_place(family, monkeypatch):
    monkeypatch.setattr("engine.backends.vllm.config.MAX_ROWS", -1)
    with Decoder(family.model_id, "vllm") as decoder, pytest.raises(EngineError) as error:
        decode(decoder, IMAGE)
    assert "The vllm backend could not start" in str(error.value)
