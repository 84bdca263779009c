"""The plan of a GPU's memory, for configs with the sizes of published models."""

import json
from functools import cache

import pytest

from engine import Decoder, Refusal, pool
from engine.backends.budget import BATCHES, GIB, Batch, count_parameters, needs_of, plan
from engine.errors import short_cause
from engine.models.checkpoint import Checkpoint
from tests.engines import needs_vllm

ENCODER = {"d_model": 1280, "encoder_layers": 32, "encoder_attention_heads": 20}
ENCODER |= {"encoder_ffn_dim": 5120, "num_mel_bins": 128}
WHISPER = {"model_type": "whisper", "vocab_size": 51866, **ENCODER}
WHISPER |= {"decoder_attention_heads": 20, "decoder_ffn_dim": 5120}
CONFIGS = {
    "turbo": WHISPER | {"decoder_layers": 4},
    "large-v3": WHISPER | {"decoder_layers": 32},
    "Qwen2-Audio-7B": {
        "model_type": "qwen2_audio",
        "audio_config": ENCODER,
        "text_config": {
            "model_type": "qwen2",
            "intermediate_size": 11008,
            "max_position_embeddings": 8192,
            "vocab_size": 156032,
        },
    },
    "Qwen3-VL-2B": {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": {
            "hidden_size": 2048,
            "intermediate_size": 6144,
            "num_hidden_layers": 28,
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "vocab_size": 151936,
            "max_position_embeddings": 262144,
        },
        "vision_config": {
            "depth": 24,
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "out_hidden_size": 2048,
            "deepstack_visual_indexes": [5, 11, 17],
        },
    },
}
T4, L4, RTX_4090, H100 = (int(size * GIB) for size in (14.5, 22.0, 23.5, 79.1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @cache
    def read(name):
        folder = tmp_path_factory.mktemp(name)
        (folder / "config.json").write_text(json.dumps(CONFIGS[name]))
        return Checkpoint(str(folder))

    return read


def parts(checkpoints, card, **options):
    allotments = plan(checkpoints, card, "auto", options)
    return [each.vllm_options["gpu_memory_utilization"] * card for each in allotments]


def cache_tokens(checkpoints, card, **options):
    """What each part leaves for the cache, by the plan's own estimate of the rest."""
    given = plan(checkpoints, card, "auto", options)[0].vllm_options
    rows = given.get("max_num_seqs", BATCHES[0].rows)
    batch = Batch(rows, given.get("max_num_batched_tokens", sum(BATCHES[0])) - rows)
    return [
        (part - sum(needs_of(each, batch, "auto", options)[:2])) / (2 * each.cached_values)
        for each, part in zip(checkpoints, parts(checkpoints, card, **options), strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "billions"),
    [("turbo", 0.809), ("large-v3", 1.543), ("Qwen2-Audio-7B", 8.397), ("Qwen3-VL-2B", 2.128)],
)
def test_the_weights_are_the_published_size(model, name, billions):
    assert count_parameters(model(name)) / 1e9 == pytest.approx(billions, abs=0.001)


@pytest.mark.parametrize(
    "family", ["qwen2_5_omni", "qwen2_5_vl", "internvl", "internvl_chat", "llava", "gemma3_text"]
)
def test_every_family_can_be_planned(tiny, family):
    checkpoint = Checkpoint(tiny(family))
    stored = checkpoint.snapshot.weights_bytes()
    weights = needs_of(checkpoint, BATCHES[0], "float32", {}).weights
    assert weights == pytest.approx(stored, rel=0.3 if family == "internvl_chat" else 0.02)


@pytest.mark.parametrize(("card", "least"), [(L4, 3000), (RTX_4090, 5500)])
def test_qwen2_audio_fits_24_gb_beside_a_whisper(model, card, least):
    both = [model("turbo"), model("Qwen2-Audio-7B")]
    assert sum(parts(both, card)) <= card - GIB  # each process also has a CUDA context
    whisper, qwen = cache_tokens(both, card)
    assert whisper > 1500 + 17 * 448 and qwen > least


def test_qwen2_audio_alone_keeps_its_whole_context_on_24_gb(model):
    assert cache_tokens([model("Qwen2-Audio-7B")], L4)[0] >= 8191


@pytest.mark.parametrize(("whisper", "card"), [("turbo", L4), ("large-v3", L4), ("turbo", T4)])
def test_a_whisper_and_the_default_chat_model_each_have_room_for_width_60(model, whisper, card):
    hearing, seeing = cache_tokens([model(whisper), model("Qwen3-VL-2B")], card)
    assert hearing >= 1500 + 61 * 448 - 1 and seeing >= 16383


def test_a_roomy_card_keeps_the_widest_search_and_leaves_some_memory(model):
    for names, card in [(("turbo", "Qwen3-VL-2B"), L4), (("large-v3", "Qwen2-Audio-7B"), H100)]:
        allotments = plan(list(map(model, names)), card, "auto", {})
        assert [set(each.vllm_options) for each in allotments] == [{"gpu_memory_utilization"}] * 2
        assert sum(parts(list(map(model, names)), card)) == pytest.approx(0.85 * card)


def test_the_operators_share_of_the_card_is_for_all_engines_together(model):
    both = [model("turbo"), model("Qwen3-VL-2B")]
    assert sum(parts(both, H100, gpu_memory_utilization=0.6)) == pytest.approx(0.6 * H100)
    fixed = {"gpu_memory_utilization": 0.02, "kv_cache_memory_bytes": GIB}
    assert sum(parts(both, L4, **fixed)) == pytest.approx(0.02 * L4)
    for wrong in (0, 1.5, "half"):
        with pytest.raises(Refusal, match="gpu_memory_utilization cannot be"):
            parts(both, L4, gpu_memory_utilization=wrong)


@pytest.mark.parametrize(
    "remedy", [{"tensor_parallel_size": 2}, {"quantization": "fp8"}, {"cpu_offload_gb": 8}]
)
def test_weights_that_cannot_fit_are_refused_with_the_numbers(model, remedy):
    both = [model("turbo"), model("Qwen2-Audio-7B")]
    with pytest.raises(Refusal, match=r"take 17\.1 GiB, but only 13\.2 of this GPU's 14\.5 GiB"):
        parts(both, T4)
    assert min(cache_tokens(both, T4, **remedy)) > 2000


def test_each_engine_is_started_with_its_own_part(model, monkeypatch):
    started = []
    monkeypatch.setattr(pool, "choose_backend", lambda name: ("vllm", []))
    monkeypatch.setattr(pool, "gpu_memory", lambda backend: L4)
    monkeypatch.setattr(pool, "open_family", lambda checkpoint: checkpoint)
    monkeypatch.setattr(pool, "start_backend", lambda *arguments: started.append(arguments[-1]))
    names = [model("turbo").model_id, model("Qwen2-Audio-7B").model_id]
    decoder = Decoder(names, vllm_options={"gpu_memory_utilization": 0.95, "seed": 1})
    decoder.load()
    whisper, qwen = (options.pop("gpu_memory_utilization") for options in started)
    assert whisper + qwen == pytest.approx(0.95) and qwen > 0.8
    assert started == [{"max_num_seqs": 136, "max_num_batched_tokens": 2184, "seed": 1}] * 2
    assert decoder.max_width == 135


@needs_vllm
def test_a_gpu_that_others_use_is_explained_with_vllms_numbers():
    from types import SimpleNamespace

    from vllm.v1.worker.utils import request_memory

    memory = SimpleNamespace(total_memory=22 * GIB, free_memory=9 * GIB, device_="cuda:0")
    with pytest.raises(ValueError, match="Free memory") as error:
        request_memory(memory, SimpleNamespace(gpu_memory_utilization=0.5))
    assert "only 9.0 of the GPU's 22.0 GiB are free, and its part is 11.0" in short_cause(
        error.value
    )
