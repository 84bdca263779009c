"""The engine's settings, and the ones that a search cannot survive."""

from collections.abc import Mapping
from typing import Any

from vllm import AsyncEngineArgs
from vllm.config import ModelConfig, VllmConfig
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from engine.backends.base import MAX_ROWS
from engine.backends.budget import BATCHES, USUAL_SHARE
from engine.backends.host import has_nvcc
from engine.backends.vllm.inputs import engine_modality
from engine.errors import Refusal
from engine.models.base import Family
from engine.models.table import UNLISTED

_PACKAGE = "engine.backends.vllm"
_OURS = (
    "model",
    "dtype",
    "max_model_len",
    "trust_remote_code",
    "mm_device_do_normalize",
    "scheduler_cls",
    "worker_extension_cls",
)
_CPU_CACHE_BYTES = 2 * 1024**3  # left alone, vLLM would take most of the machine's memory

# vLLM captures no graph above 512 rows unless asked, which would be a cliff for wide searches.
_GRAPH_ROWS = [1, 2, 4, *range(8, 137, 8), *range(160, 513, 32), *range(576, MAX_ROWS + 1, 64)]


def platform_settings(family: Family, dtype: str, memory_share: float) -> dict[str, Any]:
    """Everything but the search's own parts, so that benchmarks can run plain vLLM alike."""
    if current_platform.is_cpu():
        context_bytes = 4 * family.checkpoint.cached_values * family.context_length
        return {
            "dtype": "float32" if dtype == "auto" else dtype,
            "enforce_eager": True,
            "block_size": 32,
            "kv_cache_memory_bytes": max(_CPU_CACHE_BYTES, int(1.25 * context_bytes)),
            "skip_mm_profiling": True,
            "max_num_seqs": MAX_ROWS,
            "max_num_batched_tokens": MAX_ROWS + 2048,
        }
    return {
        "dtype": dtype,
        "gpu_memory_utilization": USUAL_SHARE * memory_share,
        "compilation_config": {"cudagraph_capture_sizes": list(_GRAPH_ROWS)},
        "max_num_seqs": MAX_ROWS,
        "max_num_batched_tokens": MAX_ROWS + BATCHES[0].prompt_tokens,
    }


def model_settings(family: Family) -> dict[str, Any]:
    checkpoint = family.checkpoint
    settings = {
        "model": checkpoint.folder,
        "max_model_len": family.context_length,
        "trust_remote_code": checkpoint.trusted,
        "generation_config": "vllm",  # a checkpoint's sampling defaults are not for us
    }
    if checkpoint.traits.modalities:
        limits = {name: checkpoint.info.limits.get(name, 0) for name in ("audio", "image", "video")}
        if limits["video"] and not limits[engine_modality(family, "video")]:
            limits["image"] = 1  # or vLLM would not load the encoder
        settings["limit_mm_per_prompt"] = limits
    if not checkpoint.is_whisper:
        # Layers with a sliding window then share the others' block table, so one copy forks all.
        settings["disable_hybrid_kv_cache_manager"] = True
    if checkpoint.model_type == "qwen3_vl" and current_platform.is_cpu():
        # vLLM's CPU platform reads this name, which the checkpoints do not have.
        settings["hf_overrides"] = {"text_config": {"architectures": ["Qwen3ForCausalLM"]}}
    return settings


def engine_config(
    family: Family, dtype: str, memory_share: float, overrides: Mapping[str, Any]
) -> VllmConfig:
    settings = {
        **model_settings(family),
        "mm_processor_cache_gb": 0,
        "mm_device_do_normalize": False,  # our pixels are normalised already
        "use_tqdm_on_load": False,
        "worker_extension_cls": f"{_PACKAGE}.worker.BeamWorker",
        **platform_settings(family, dtype, memory_share),
    }
    if graphs := settings.get("compilation_config"):
        rows = overrides.get("max_num_seqs") or MAX_ROWS
        graphs["cudagraph_capture_sizes"] = [*(n for n in _GRAPH_ROWS if n < rows), rows]
    settings |= overrides
    if family.checkpoint.traits is UNLISTED:
        # vLLM's model may want its pixels in another form, and would not always say so.
        raise Refusal(
            f"{family.model_id} is a {family.checkpoint.model_type} model, "
            "which runs only on the torch backend."
        )
    for name in overrides:
        if name in _OURS or name not in AsyncEngineArgs.__dataclass_fields__:
            why = "mmbeam sets it" if name in _OURS else "vLLM has no such engine argument"
            raise Refusal(f"The vLLM option {name!r:.60} cannot be used: {why}.")
    config = AsyncEngineArgs(**settings).create_engine_config()
    _check(config)
    # This lets vLLM shorten the context to the cache that it finds room for, rather than fail.
    config.model_config.original_max_model_len = -1
    if not current_platform.is_cpu():  # there it would copy the head's weights at every step
        keep_logits_in_float32(config.model_config)
    scheduling = config.scheduler_config
    scheduler = "AsyncBeamScheduler" if scheduling.async_scheduling else "BeamScheduler"
    scheduling.scheduler_cls = f"{_PACKAGE}.scheduler.{scheduler}"
    if family.checkpoint.info.sees:  # one video may fill the context
        budget = max(scheduling.encoder_cache_size, family.context_length)
        scheduling.encoder_cache_size = scheduling.max_num_encoder_input_tokens = budget
    return config


def keep_logits_in_float32(model: ModelConfig) -> None:
    """In bfloat16, logits near 20 come in steps of 0.125, so beams would tie."""
    quantisation = getattr(model.hf_config, "quantization_config", None) or {}
    choice = "model" if quantisation.get("lm_head") else "float32"
    choice = getattr(model.hf_config, "head_dtype", None) or choice
    # A multimodal model's head is built from the text config alone.
    model.hf_config.head_dtype = model.hf_text_config.head_dtype = choice


def _check(config: VllmConfig) -> None:
    parallel, scheduling = config.parallel_config, config.scheduler_config
    model, media = config.model_config, config.model_config.multimodal_config
    contexts = parallel.decode_context_parallel_size, parallel.prefill_context_parallel_size
    unsupported = {
        # In each of these, some process holds cache but never sees the logits, or only a part.
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": max(contexts) > 1,
        "batch-sharded sampling": parallel.enable_batch_sharded_sampling,
        # An idle engine then runs passes that no scheduler planned.
        "a mixture of experts in data parallel": model.is_moe and parallel.data_parallel_size > 1,
        "micro-batching": parallel.use_ubatching,
        "a media cache in the frontend": bool(media and media.mm_processor_cache_gb),
        "speculative decoding": config.speculative_config is not None,
        "a KV connector": config.kv_transfer_config is not None,
        "priority scheduling": scheduling.policy != "fcfs",
        "recurrent layers": model.is_hybrid or model.is_attention_free,
    }
    for feature, used in unsupported.items():
        if used:
            raise Refusal(f"Beam search does not run with {feature}.")
    if config.attention_config.backend == AttentionBackendEnum.FLASHINFER and not has_nvcc():
        raise Refusal(
            "FlashInfer compiles its kernels with nvcc, which is not installed; "
            "install the CUDA toolkit, or leave the attention backend to mmbeam."
        )
