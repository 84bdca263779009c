"""Calls transformers' models: an encoder for each prompt, a decoder for all searches at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText, WhisperForConditionalGeneration

from engine.backends.torch.cache import ATTENTION, KeysValues, TreeCache
from engine.backends.torch.cpu import can_pack, has_fast_bfloat16, pack_linears, packed
from engine.models.base import Family
from engine.models.prompt import Prompt, Spectrogram
from engine.models.whisper import Whisper

# transformers builds no mask when it is given a four-dimensional one. The caches hold ours.
_NO_MASK = torch.empty(0, 0, 0, 0)

Started = tuple[Tensor, TreeCache]  # a prompt's embeddings, [length, H], and its empty cache


class Runner(ABC):
    """Shapes: T tokens of one pass, over all its searches; H hidden size."""

    model: Any
    encoder: Any
    decoder: Any
    token_bytes: int  # of keys and values

    @abstractmethod
    def start(self, prompt: Prompt, wanted: Callable[[], bool]) -> Started | None:
        """Run the encoder. A long run gives up, with None, once it is no longer `wanted`."""

    def embed(self, tokens: Sequence[int]) -> Tensor:
        table = self.decoder.embed_tokens
        embeddings: Tensor = table(torch.tensor(tokens, device=table.weight.device))
        return embeddings

    def forward(
        self, embeddings: Tensor, positions: Tensor, caches: Sequence[TreeCache], **extra: Tensor
    ) -> Tensor:
        """[T, H] and [T] to hidden states, [T, H]."""
        output = self.decoder(
            inputs_embeds=embeddings[None],
            position_ids=positions[None],
            attention_mask=_NO_MASK,
            use_cache=False,
            caches=caches,
            **extra,
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        return logits


class WhisperRunner(Runner):
    def __init__(self, model_id: str, dtype: torch.dtype, device: torch.device) -> None:
        self.model = WhisperForConditionalGeneration.from_pretrained(
            model_id, dtype=dtype, attn_implementation=ATTENTION
        ).to(device)
        self.encoder, self.decoder = self.model.model.encoder, self.model.model.decoder
        config = self.model.config
        self.token_bytes = 2 * config.decoder_layers * config.d_model * dtype.itemsize
        self._heads = config.decoder_attention_heads
        # Cross-attention's keys and values are made once, in `start`, not by the layers.
        self._projections = []
        for attention in (layer.encoder_attn for layer in self.decoder.layers):
            self._projections.append((attention.k_proj, attention.v_proj))
            attention.k_proj = attention.v_proj = torch.nn.Identity()
        # Language detection and the search that follows it share one encoder run.
        self._encoded: WeakKeyDictionary[Spectrogram, list[KeysValues]] = WeakKeyDictionary()

    def start(self, prompt: Prompt, wanted: Callable[[], bool]) -> Started | None:
        assert prompt.audio is not None
        embeddings = self.embed(prompt.token_ids)
        if prompt.audio not in self._encoded:
            features = prompt.audio.features[None].to(embeddings.device, self.encoder.dtype)
            states = self.encoder(features).last_hidden_state.to(embeddings.dtype)
            self._encoded[prompt.audio] = [
                (self._by_head(key(states)), self._by_head(value(states)))
                for key, value in self._projections
            ]
        return embeddings, TreeCache(len(embeddings), self._encoded[prompt.audio], embeddings[:0])

    def forward(
        self, embeddings: Tensor, positions: Tensor, caches: Sequence[TreeCache], **extra: Tensor
    ) -> Tensor:
        # Any encoder states switch cross-attention on; the real keys come from the caches.
        unused = embeddings[None, :1]
        return super().forward(embeddings, positions, caches, encoder_hidden_states=unused)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(2, (self._heads, -1)).transpose(1, 2).contiguous()


class SmolVLMRunner(Runner):
    def __init__(self, model_id: str, dtype: torch.dtype, device: torch.device) -> None:
        attention = {"text_config": ATTENTION, "vision_config": "sdpa"}
        self.model = AutoModelForImageTextToText.from_pretrained(
            model_id, dtype=dtype, attn_implementation=attention
        ).to(device)
        self.encoder, self.decoder = self.model.model.vision_model, self.model.model.text_model
        text = self.model.config.text_config
        heads = text.num_hidden_layers * text.num_key_value_heads
        self.token_bytes = 2 * heads * text.head_dim * dtype.itemsize

    def start(self, prompt: Prompt, wanted: Callable[[], bool]) -> Started | None:
        embeddings = self.embed(prompt.token_ids)
        if prompt.images:
            tiles = torch.cat([image.pixels for image in prompt.images])
            positions = [position for image in prompt.images for position in image.positions]
            # A CPU gains nothing from a batch of tiles, and would pay for it in memory.
            batches = tiles.split(1 if embeddings.is_cpu else 32)
            seen = [self._see(batch, embeddings) for batch in batches if wanted()]
            if not wanted():
                return None
            embeddings[positions] = torch.cat(seen)
        return embeddings, TreeCache(len(embeddings), (), embeddings[:0])

    def _see(self, tiles: Tensor, like: Tensor) -> Tensor:
        states = self.encoder(tiles.to(like.device, self.encoder.dtype)).last_hidden_state
        embeddings: Tensor = self.model.model.connector(states.to(like.dtype))
        return embeddings.flatten(0, 1)


def load_runner(family: Family, dtype: str, device: torch.device) -> tuple[Runner, str]:
    """The runner, and the name of the precision that it computes in."""
    mixed = dtype == "auto" and device.type == "cpu" and has_fast_bfloat16()
    if dtype == "auto":
        dtype = "float32" if device.type == "cpu" else _gpu_dtype(family)
    kind = WhisperRunner if isinstance(family, Whisper) else SmolVLMRunner
    runner = kind(family.model_id, getattr(torch, dtype), device)
    if device.type == "cuda" and dtype == "float32":
        torch.backends.cudnn.allow_tf32 = False  # float32 means float32, in convolutions too
    if mixed:  # the encoder is bound by arithmetic; the decoder, by reading its weights
        runner.encoder.to(torch.bfloat16)
    if device.type == "cpu" and dtype == "float32" and can_pack():
        pack_linears(runner.decoder)
        runner.model.set_output_embeddings(packed(runner.model.get_output_embeddings()))
    return runner, "float32, bfloat16 encoder" if mixed else dtype


def _gpu_dtype(family: Family) -> str:
    """Whisper was trained in float16, and SmolVLM in bfloat16."""
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native and not isinstance(family, Whisper) else "float16"
