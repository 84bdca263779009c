"""What each of an engine's workers sets up before it loads the model."""

from collections.abc import Iterator, Sequence
from functools import cache, wraps
from typing import Any, TypeVar

from vllm.platforms import current_platform
from vllm.v1.worker import gpu_model_runner
from vllm.v1.worker.gpu import cudagraph_utils
from vllm.v1.worker.gpu_worker import Worker

from engine.backends.vllm.postmortem import announce, keep_first_error

T = TypeVar("T")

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
        _announce_before(Worker, method, stage)
    if current_platform.is_cpu():
        from vllm.v1.worker.cpu_worker import CPUWorker

        _announce_before(CPUWorker, "compile_or_warm_up_model", "warming up")
    # These modules' only progress bars are those of their graphs.
    gpu_model_runner.tqdm = cudagraph_utils.tqdm = _count_graphs


def _announce_before(worker: type, name: str, stage: str) -> None:
    method = getattr(worker, name)

    @wraps(method)
    def announced(*args: Any, **kwargs: Any) -> Any:
        announce(stage)
        return method(*args, **kwargs)

    setattr(worker, name, announced)


def _count_graphs(graphs: Sequence[T], **_: Any) -> Iterator[T]:
    for number, graph in enumerate(graphs, 1):
        announce(f"capturing CUDA graph {number} of {len(graphs)}")
        yield graph
    announce("warming up")
