"""Runs Whisper's decoder over one text inside a worker, to read its cross-attention.

vLLM's attention kernels keep their weights to themselves. So this pass goes through the model's
own layers with plain attention in their place, and needs neither the scheduler nor the cache.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from vllm.distributed import get_tensor_model_parallel_rank

from engine.backends.probe import Attention, Probe
from engine.backends.vllm.encodings import Encodings
from engine.models.prompt import Prompt


class Question(msgspec.Struct):
    """What the frontend sends. It has the audio, as the worker may no longer keep its encoding."""

    probe: Probe
    token_ids: list[int]
    key: int
    features: bytes  # float32

    @classmethod
    def encode(cls, prompt: Prompt, probe: Probe) -> bytes:
        assert prompt.audio is not None
        features = prompt.audio.features.numpy().tobytes()
        return msgspec.msgpack.encode(cls(probe, prompt.token_ids, prompt.audio.key, features))


@torch.inference_mode()
def answer(model: Any, encodings: Encodings, data: bytes) -> bytes:
    question = msgspec.msgpack.decode(data, type=Question)
    decoder = model.model.decoder
    if (encoded := encodings.kept(question.key)) is None:
        features = torch.frombuffer(bytearray(question.features), dtype=torch.float32)
        features = features.view(model.config.num_mel_bins, -1).to(decoder.embed_tokens.weight)
        (encoded,) = encodings.get([question.key], [features])
    share = _share(decoder, encoded, question.token_ids, question.probe)
    return share.cpu().numpy().tobytes()


def summed(answers: Sequence[bytes], probe: Probe) -> Attention:
    """From each of an engine's workers."""
    total: Attention = np.sum([np.frombuffer(each, np.float32) for each in answers], axis=0)
    return total.reshape(probe.tokens, probe.frames)


def _share(decoder: Any, encoded: Tensor, token_ids: Sequence[int], probe: Probe) -> Tensor:
    """This worker's heads' part of the mean. `encoded` is the encoder's output, [frames, width]."""
    shares = []

    def attend(own: Any, layer: int | None, *inputs: Tensor) -> Tensor:
        queries, keys, values = (
            x.unflatten(1, (own.num_heads, -1)).transpose(0, 1) for x in inputs
        )
        if layer is not None:
            first_head = get_tensor_model_parallel_rank() * own.num_heads
            shares.append(probe.share(layer, queries, keys, first_head))
        mixed = scaled_dot_product_attention(
            queries[None], keys[None], values[None], is_causal=layer is None
        )
        return mixed[0].transpose(0, 1).flatten(1)

    tokens = torch.tensor(token_ids, device=encoded.device)
    hidden = decoder.embed_input_ids(tokens) + decoder.embed_positions.weight[: len(tokens)]
    for index in range(1 + max(layer for layer, _ in probe.heads)):
        layer = decoder.layers[index]
        with (
            _replaced(layer.self_attn.attn, partial(attend, layer.self_attn, None)),
            _replaced(layer.encoder_attn.attn, partial(attend, layer.encoder_attn, index)),
        ):
            hidden = layer(hidden, encoder_hidden_states=encoded)
    return torch.stack(shares).sum(0)


@contextmanager
def _replaced(module: nn.Module, forward: Callable[..., Tensor]) -> Iterator[None]:
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
