"""What the CPU offers, and the layers that make a model quick on it.

`nn.Linear` repacks its weights on every call, so that a few rows cost several times one row:
just the case of beam search. The layers here pack them once.
"""

import torch
from torch import Tensor, nn


def has_fast_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def can_pack() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def pack_linears(root: nn.Module) -> None:
    for module in list(root.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Linear:  # a subclass may do more
                setattr(module, name, packed(child))


def packed(linear: nn.Linear) -> nn.Module:
    """Computes in float32. Weights that were trained in 16 bits are read at half the cost."""
    weight = linear.weight.detach()
    # The allowance is for float16's subnormals, which are spaced this far apart.
    fits_half = (weight.half().float() - weight).abs().max() <= 2**-25
    return _HalfWeights(linear) if fits_half else _FullWeights(linear)


class _HalfWeights(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight, linear.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs, self.packed)
        return outputs


class _FullWeights(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs, self.packed, self.bias, "none", [], ""
        )
        return outputs
