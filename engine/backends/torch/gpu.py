"""What a model needs in order to be quick and exact on a GPU."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.backends import python_native

from engine.backends.host import compiler_problem


def choose_kernels(dtype: str) -> None:
    # cuDNN's attention makes a new plan for each new shape, and every step has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if dtype == "float32":
        torch.backends.cudnn.allow_tf32 = False  # float32 means float32, in convolutions too
    if compiler_problem():  # torch would run rotary embeddings' outer product through Triton
        python_native.triton.disable()  # type: ignore[attr-defined]


def keep_logits_in_float32(head: nn.Module) -> None:
    """In bfloat16, logits near 20 come in steps of 0.125, so beams would tie."""
    if type(head) is nn.Linear and head.weight.dtype != torch.float32:
        head.forward = partial(_project, head)  # type: ignore[method-assign]


def _project(head: nn.Linear, states: Tensor) -> Tensor:
    logits = torch.mm(states.flatten(0, -2), head.weight.T, out_dtype=torch.float32)
    if head.bias is not None:
        logits += head.bias
    return logits.unflatten(0, states.shape[:-1])
