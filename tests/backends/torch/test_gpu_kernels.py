"""What the torch backend does for a GPU, as far as a CPU can show it."""

import pytest
import torch
from torch.backends import python_native

from engine.backends.torch import cache, gpu


def test_the_prompt_goes_to_attention_in_the_form_that_every_fused_kernel_takes(monkeypatch):
    def attention(query, key, value, **settings):
        assert query.shape == key.shape == value.shape and not settings.get("enable_gqa")
        return plain(query, key, value, **settings)

    plain = cache.scaled_dot_product_attention
    monkeypatch.setattr(cache, "scaled_dot_product_attention", attention)
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 6, 9, 8), *torch.randn(2, 1, 2, 9, 8)
    tree = cache.TreeCache(9, (), key)
    expected = plain(query, key, value, is_causal=True, scale=0.5, enable_gqa=True)
    torch.testing.assert_close(tree.attend(0, query, key, value, 0.5), expected)
    assert tree._layers[0][0].shape == key.shape


def test_cudnns_attention_is_excluded_and_triton_too_without_a_compiler(monkeypatch):
    monkeypatch.setattr(gpu, "compiler_problem", lambda: "there is no C compiler")
    try:
        gpu.choose_kernels("bfloat16")
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert not python_native.triton.enabled
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)
        python_native.triton.enable()


def test_the_head_gives_float32_from_weights_in_16_bits():
    head = torch.nn.Linear(64, 100, dtype=torch.bfloat16, device="meta")
    gpu.keep_logits_in_float32(head)
    logits = head(torch.empty(1, 5, 64, dtype=torch.bfloat16, device="meta"))
    assert (logits.shape, logits.dtype) == ((1, 5, 100), torch.float32)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_logits_near_20_are_not_rounded_to_16_bits():
    torch.manual_seed(0)
    head = torch.nn.Linear(256, 1000, dtype=torch.float16, device="cuda")
    states = 30 * torch.randn(1, 5, 256, dtype=torch.float16, device="cuda")
    expected = states.double() @ head.weight.double().T + head.bias.double()
    gpu.keep_logits_in_float32(head)
    torch.testing.assert_close(head(states).double(), expected, atol=1e-3, rtol=0)
