"""What is set only on a GPU, checked against vLLM's own code for one."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.inputs import family_of
from engine import Refusal
from tests.engines import needs_vllm

pytestmark = needs_vllm


def configured(model, **options):
    from engine.backends.vllm.config import engine_config

    return engine_config(family_of(model), "bfloat16", 1, options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, torch.float32), ({"hf_overrides": {"head_dtype": "model"}}, torch.bfloat16)],
)
def test_the_head_of_a_multimodal_models_text_model_is_float32(tiny, options, expected):
    from engine.backends.vllm.config import keep_logits_in_float32

    config = configured(tiny("qwen2_audio"), **options)
    keep_logits_in_float32(config.model_config)
    inner = config.with_hf_config(config.model_config.hf_config.text_config, ["Qwen2ForCausalLM"])
    assert config.model_config.head_dtype == inner.model_config.head_dtype == expected


def test_flashinfer_by_name_is_refused_without_nvcc(tiny, monkeypatch):
    monkeypatch.setattr("engine.backends.vllm.config.has_nvcc", lambda: False)
    with pytest.raises(Refusal, match=r"FlashInfer .* nvcc"):
        configured(tiny("mistral"), attention_backend="FLASHINFER")


@pytest.mark.parametrize(
    ("named", "cache", "nvcc", "offered"),
    [
        (False, "auto", True, False),
        (False, "fp8", False, False),
        (False, "fp8", True, True),
        (True, "auto", True, True),
    ],
)
def test_flashinfer_is_offered_only_where_wanted(monkeypatch, named, cache, nvcc, offered):
    from vllm.v1.attention.backends import registry

    from engine.backends.vllm import startup

    flashinfer = registry.AttentionBackendEnum.FLASHINFER
    monkeypatch.setattr(registry, "_ATTN_OVERRIDES", {})
    monkeypatch.setattr(startup, "has_nvcc", lambda: nvcc)
    startup.avoid_flashinfer(
        SimpleNamespace(
            attention_config=SimpleNamespace(backend=flashinfer if named else None),
            cache_config=SimpleNamespace(cache_dtype=cache),
        )
    )
    assert flashinfer.is_overridden() != offered
    if not offered:
        with pytest.raises(ImportError, match="flashinfer_is_not_used"):  # vLLM takes the next
            flashinfer.get_class()


def test_both_runners_count_the_steps_memory_and_their_graphs_on_a_gpu(monkeypatch):
    from vllm.v1.worker import gpu_model_runner as v1
    from vllm.v1.worker.gpu import cudagraph_utils
    from vllm.v1.worker.gpu import model_runner as v2
    from vllm.v1.worker.gpu_worker import Worker

    from engine.backends.vllm import startup

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.nbytes)
            return result

    for name in (*startup._STAGES, "init_device"):  # so that they are put back afterwards
        monkeypatch.setattr(Worker, name, getattr(Worker, name))
    for module in (v1, cudagraph_utils):
        monkeypatch.setattr(module, "tqdm", module.tqdm)
    for module in (v1, v2):
        for name in ("profile_run", "_dummy_sampler_run"):
            monkeypatch.setattr(module.GPUModelRunner, name, lambda *_: None)
    monkeypatch.setattr(startup, "current_platform", SimpleNamespace(is_cpu=lambda: False))
    monkeypatch.setattr(startup, "keep_first_error", lambda: None)
    monkeypatch.setattr(startup, "announce", (stages := []).append)
    startup.prepare_process.__wrapped__()

    model = SimpleNamespace(
        get_vocab_size=lambda: 151936,
        is_encoder_decoder=True,
        hf_config=SimpleNamespace(max_source_positions=1500, d_model=1280),
        dtype=torch.float16,
    )
    config = SimpleNamespace(
        model_config=model, scheduler_config=SimpleNamespace(max_num_seqs=1152)
    )
    runner = SimpleNamespace(model_config=model, vllm_config=config, device="meta")
    states = torch.empty(1152, 64, device="meta")
    for module in (v1, v2):
        sizes = []
        with Sizes():
            module.GPUModelRunner._dummy_sampler_run(runner, states)
        assert max(sizes) >= 4 * 4 * 1152 * 151936
        runner.held_for_later = None
        module.GPUModelRunner.profile_run(runner)
        assert runner.held_for_later.nbytes > 100 * 2**20 + 128 * 1500 * 1280 * 2
    assert list(cudagraph_utils.tqdm([8, 4], desc="Capturing")) == [8, 4]
    assert stages[:2] == ["capturing CUDA graph 1 of 2", "capturing CUDA graph 2 of 2"]
