"""Turns each tuned path on, once it has proved itself on this device."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group

from engine.backends.base import TunedPath
from engine.backends.vllm.beams import Beams
from engine.backends.vllm.postmortem import announce
from engine.errors import short_cause

_NO_KERNELS = TunedPath(on=False, detail="Triton's kernels need a GPU")


def runs_kernels(device: torch.device) -> bool:
    from vllm.triton_utils import HAS_TRITON

    return device.type == "cuda" or HAS_TRITON


def tune_step(logits: Tensor) -> tuple[type[Beams], TunedPath]:
    if not runs_kernels(logits.device):
        return Beams, _NO_KERNELS
    from engine.backends.vllm.trials import check_step
    from engine.backends.vllm.tuned_beams import TunedBeams

    announce("checking the tuned step")
    fault = _fault_of(partial(check_step, TunedBeams, logits))
    gc.collect()  # the check's graphs would spoil any capture during which they were destroyed
    if fault:
        return Beams, fault
    return TunedBeams, TunedPath(on=True, detail="one pass over the logits, and captured graphs")


def tune_attention(runner: Any) -> tuple[Any, TunedPath]:
    """The runner's `Sharing`, if it has one from now on."""
    if not runs_kernels(runner.device):
        return None, _NO_KERNELS
    if not runner.vllm_config.use_v2_model_runner:
        return None, TunedPath(on=False, detail="it needs vLLM's V2 model runner")
    from triton.testing import do_bench_cudagraph

    from engine.backends.vllm.sharing import ALWAYS, Sharing, Unshareable
    from engine.backends.vllm.trials import check_attention, time_sharing

    try:
        sharing = Sharing(runner)
    except Unshareable as reason:
        return None, TunedPath(on=False, detail=str(reason))
    thresholds = [ALWAYS]  # the interpreter's times would say nothing

    def prove() -> None:
        nonlocal thresholds
        check_attention(sharing)
        if runner.device.type == "cuda":
            thresholds = time_sharing(sharing, partial(do_bench_cudagraph, rep=1))

    announce("checking and timing shared attention")
    if fault := _fault_of(prove):
        return None, fault
    if not (thresholds := _from_all_workers(thresholds)[0]):
        return None, TunedPath(on=False, detail="it was not faster on this device")
    if fault := _fault_of(partial(sharing.install, thresholds)):
        return None, fault
    limits = "; ".join(map(str, thresholds))
    return sharing, TunedPath(on=True, detail=f"in {len(sharing.layers)} layers, at {limits}")


def _fault_of(attempt: Callable[[], object]) -> TunedPath | None:
    cause = None
    try:
        attempt()
    except Exception as error:  # Triton and CUDA raise many kinds
        cause = short_cause(error)
        logging.getLogger("vllm").info("A tuned path failed its check.", exc_info=True)
    cause = next(filter(None, _from_all_workers(cause)), None)
    return TunedPath(on=False, detail=cause, failed=True) if cause else None


def _from_all_workers[T](value: T) -> list[T]:
    """Under tensor parallelism, all must choose the same beams and replay the same graphs."""
    group = get_tp_group()
    values = [value] * group.world_size
    if group.world_size > 1:
        torch.distributed.all_gather_object(values, value, group.cpu_group)
    return values
