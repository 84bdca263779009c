"""Calls transformers' models: an encoder for each prompt, a decoder for all searches at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText, WhisperForConditionalGeneration

from engine.backends.torch.cache import ATTENTION, KeysValues, TreeCache
from engine.backends.torch.linear import can_pack, exact_linear, replace_linears
from engine.models.base import Family
from engine.models.prompt import Prompt, Spectrogram
from engine.models.whisper import Whisper


class Runner(ABC):
    """Shapes: T tokens of one pass, over all its searches; H hidden size."""

    model: Any
    decoder: Any
    head: torch.nn.Module
    token_bytes: int  # of keys and values

    @abstractmethod
    def start(self, prompt: Prompt) -> tuple[Tensor, TreeCache]:
        """Run the encoder. Returns the prompt's embeddings, [length, H], and its empty cache."""

    def embed(self, tokens: Sequence[int]) -> Tensor:
        table = self.decoder.get_input_embeddings()
        embeddings: Tensor = table(torch.tensor(tokens, device=table.weight.device))
        return embeddings

    def forward(
        self, embeddings: Tensor, positions: Tensor, caches: Sequence[TreeCache], **extra: Tensor
    ) -> Tensor:
        """[T, H] and [T] to hidden states, [T, H]."""
        output = self.decoder(
            inputs_embeds=embeddings[None],
            position_ids=positions[None],
            use_cache=False,
            caches=caches,
            **extra,
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden


class WhisperRunner(Runner):
    def __init__(self, model_id: str, dtype: torch.dtype) -> None:
        self.model = WhisperForConditionalGeneration.from_pretrained(
            model_id, dtype=dtype, attn_implementation=ATTENTION
        )
        self.encoder, self.decoder = self.model.model.encoder, self.model.model.decoder
        config = self.model.config
        self.token_bytes = 2 * config.decoder_layers * config.d_model * dtype.itemsize
        # Language detection and the search that follows it share one encoder run.
        self._encoded: WeakKeyDictionary[Spectrogram, list[KeysValues]] = WeakKeyDictionary()

    @property
    def head(self) -> torch.nn.Module:
        return self.model.proj_out

    def start(self, prompt: Prompt) -> tuple[Tensor, TreeCache]:
        assert prompt.audio is not None
        embeddings = self.embed(prompt.token_ids)
        if prompt.audio not in self._encoded:
            features = prompt.audio.features[None].to(embeddings.device, self.encoder.dtype)
            states = self.encoder(features).last_hidden_state.to(embeddings.dtype)
            attentions = (layer.encoder_attn for layer in self.decoder.layers)
            self._encoded[prompt.audio] = [
                (_by_head(a.k_proj(states), a.head_dim), _by_head(a.v_proj(states), a.head_dim))
                for a in attentions
            ]
        return embeddings, TreeCache(len(embeddings), self._encoded[prompt.audio], embeddings[:0])

    def forward(
        self, embeddings: Tensor, positions: Tensor, caches: Sequence[TreeCache], **extra: Tensor
    ) -> Tensor:
        # Any encoder states switch cross-attention on; the real keys come from the caches.
        unused = embeddings[None, :1]
        return super().forward(embeddings, positions, caches, encoder_hidden_states=unused)


class SmolVLMRunner(Runner):
    def __init__(self, model_id: str, dtype: torch.dtype) -> None:
        attention = {"text_config": ATTENTION, "vision_config": "sdpa"}
        self.model = AutoModelForImageTextToText.from_pretrained(
            model_id, dtype=dtype, attn_implementation=attention
        )
        self.encoder, self.decoder = self.model.model.vision_model, self.model.model.text_model
        text = self.model.config.text_config
        heads = text.num_hidden_layers * text.num_key_value_heads
        self.token_bytes = 2 * heads * text.head_dim * dtype.itemsize

    @property
    def head(self) -> torch.nn.Module:
        return self.model.lm_head

    def start(self, prompt: Prompt) -> tuple[Tensor, TreeCache]:
        embeddings = self.embed(prompt.token_ids)
        if prompt.images:
            tiles = torch.cat([image.pixels for image in prompt.images])
            positions = [position for image in prompt.images for position in image.positions]
            # A CPU gains nothing from a batch of tiles, and would pay for it in memory.
            batches = tiles.split(1 if embeddings.is_cpu else 32)
            embeddings[positions] = torch.cat([self._see(batch, embeddings) for batch in batches])
        return embeddings, TreeCache(len(embeddings), (), embeddings[:0])

    def _see(self, tiles: Tensor, like: Tensor) -> Tensor:
        states = self.encoder(tiles.to(like.device, self.encoder.dtype)).last_hidden_state
        embeddings: Tensor = self.model.model.connector(states.to(like.dtype))
        return embeddings.flatten(0, 1)


def _by_head(states: Tensor, head_size: int) -> Tensor:
    return states.unflatten(2, (-1, head_size)).transpose(1, 2).contiguous()


def load_runner(family: Family, dtype: str, device: torch.device) -> tuple[Runner, str]:
    """The runner, and the name of the precision that it computes in."""
    if dtype == "auto":
        dtype = "float32"
    kind = WhisperRunner if isinstance(family, Whisper) else SmolVLMRunner
    runner = kind(family.model_id, getattr(torch, dtype))
    runner.model.to(device).requires_grad_(False)
    if device.type == "cpu" and can_pack():
        replace_linears(runner.model, exact_linear)
    return runner, dtype
