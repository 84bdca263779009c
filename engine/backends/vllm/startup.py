"""What each of an engine's workers sets up before it loads the model."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker import gpu_model_runner
from vllm.v1.worker.gpu import cudagraph_utils, model_runner
from vllm.v1.worker.gpu_worker import Worker

from engine.backends.budget import STEP_COPIES
from engine.backends.host import has_nvcc
from engine.backends.vllm import encodings
from engine.backends.vllm.postmortem import announce, keep_first_error

_TUNED_BYTES, _TUNED_BYTES_A_ROW = 64 * 2**20, 200 * 2**10  # an allowance for graphs and scratch

# By the method of vLLM's worker that does the work.
_STAGES = {
    "load_model": "loading the weights",
    "determine_available_memory": "compiling the model and measuring its memory",
    "initialize_from_config": "allocating the cache",
    "compile_or_warm_up_model": "warming up",
}


@cache
def prepare_process() -> None:
    keep_first_error()
    for method, stage in _STAGES.items():
        _before(Worker, method, _announcing(stage))
    # These modules' only progress bars are those of their graphs.
    gpu_model_runner.tqdm = cudagraph_utils.tqdm = _count_graphs
    if current_platform.is_cpu():
        from vllm.v1.worker.cpu_worker import CPUWorker

        _before(CPUWorker, "compile_or_warm_up_model", _announcing("warming up"))
    else:
        _before(Worker, "init_device", lambda worker: avoid_flashinfer(worker.vllm_config))
        for runner in (gpu_model_runner.GPUModelRunner, model_runner.GPUModelRunner):
            _before(runner, "profile_run", hold_memory_for_later)
            _before(runner, "_dummy_sampler_run", hold_the_steps_memory)


def avoid_flashinfer(config: Any) -> None:
    """vLLM prefers it on Blackwell and for an fp8 cache, but it must be compiled with nvcc.

    vLLM passes over a backend that it cannot import, and takes the next that suits the layer.
    """
    named = config.attention_config.backend == AttentionBackendEnum.FLASHINFER
    # Before Ada, no other backend has an fp8 cache.
    if not (named or (config.cache_config.cache_dtype.startswith("fp8") and has_nvcc())):
        register_backend(AttentionBackendEnum.FLASHINFER, "flashinfer_is_not_used.Backend")


def hold_the_steps_memory(runner: Any, hidden_states: Tensor) -> None:
    """For a moment, so that vLLM's profile sees the step's peak, and the cache leaves it room."""
    logits = 4 * len(hidden_states) * runner.model_config.get_vocab_size()
    hidden_states.new_empty(STEP_COPIES * logits, dtype=torch.uint8)


def hold_memory_for_later(runner: Any) -> None:
    """The tuned paths and Whisper's encodings come after the cache is sized, and then stay."""
    config, model = runner.vllm_config, runner.vllm_config.model_config
    size = _TUNED_BYTES + _TUNED_BYTES_A_ROW * config.scheduler_config.max_num_seqs
    if model.is_encoder_decoder:
        encoding = model.hf_config.max_source_positions * model.hf_config.d_model
        size += encodings.capacity(config) * encoding * model.dtype.itemsize
    runner.held_for_later = torch.empty(size, dtype=torch.uint8, device=runner.device)


def _announcing(stage: str) -> Callable[..., None]:
    return lambda *args, **kwargs: announce(stage)


def _before(owner: type, name: str, action: Callable[..., None]) -> None:
    method = getattr(owner, name)

    @wraps(method)
    def both(*args: Any, **kwargs: Any) -> Any:
        action(*args, **kwargs)
        return method(*args, **kwargs)

    setattr(owner, name, both)


def _count_graphs[T](graphs: Sequence[T], **_: Any) -> Iterator[T]:
    for number, graph in enumerate(graphs, 1):
        announce(f"capturing CUDA graph {number} of {len(graphs)}")
        yield graph
    announce("warming up")
