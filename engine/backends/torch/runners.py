"""Calls transformers' models: once for each prompt, then once a step for all searches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import transformers as hf
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPooling

from engine.backends.probe import Attention, Probe
from engine.backends.torch.cache import ATTENTION, KeysValues, TreeCache
from engine.backends.torch.cpu import can_pack, has_fast_bfloat16, pack_linears, packed
from engine.backends.torch.gpu import choose_kernels, keep_logits_in_float32
from engine.backends.torch.positions import rope_positions
from engine.errors import Refusal
from engine.models.base import Family
from engine.models.prompt import Prompt, Spectrogram
from engine.models.table import FAMILIES
from engine.stages import announce

# transformers builds no mask when it is given a four-dimensional one. The caches hold ours.
_NO_MASK = torch.empty(0, 0, 0, 0)


class _UnwantedError(Exception):
    pass


class Runner(ABC):
    """Runs the model's own `forward`, with hooks that put our caches into its decoder.

    Shapes: T tokens of one pass, over all its searches; V tokens of the vocabulary.
    """

    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model.to(device), device
        self.decoder: Any = model.get_decoder()
        self._caches: Sequence[TreeCache] = ()
        self._is_prompt = False
        self._wanted: Callable[[], bool] = lambda: True

    @abstractmethod
    def speed_up_encoder(self) -> bool:
        """Run the encoder in bfloat16, if this model allows that."""

    def install(self) -> None:
        self.decoder.config._attn_implementation_internal = ATTENTION
        self.decoder.register_forward_pre_hook(self._give_caches, with_kwargs=True)
        self.model.get_output_embeddings().register_forward_pre_hook(self._keep_last)
        decoding = set(self.decoder.modules())
        for module in self.model.modules():
            if isinstance(module, GradientCheckpointingLayer) and module not in decoding:
                module.register_forward_pre_hook(self._give_up_if_unwanted)

    def start(self, prompt: Prompt, wanted: Callable[[], bool]) -> tuple[Tensor, TreeCache] | None:
        """The first logits, [1, V]. An encoder gives up, with None, once no longer `wanted`."""
        self._wanted, self._is_prompt = wanted, True
        try:
            return self._prefill(prompt)
        except _UnwantedError:
            return None
        finally:
            self._is_prompt = False

    def advance(self, tokens: Sequence[int], caches: Sequence[TreeCache]) -> Tensor:
        """Each cache's rows in turn: [T, V]."""
        positions = [cache.position for cache in caches for _ in range(cache.rows)]
        return self._run(tokens, torch.tensor([positions]), caches)

    @abstractmethod
    def _prefill(self, prompt: Prompt) -> tuple[Tensor, TreeCache]: ...

    @abstractmethod
    def _inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]: ...

    def _run(
        self, tokens: Sequence[int], positions: Tensor, caches: Sequence[TreeCache], **media: Tensor
    ) -> Tensor:
        inputs = self._inputs(torch.tensor([tokens], device=self.device), positions.to(self.device))
        self._caches = caches
        try:
            logits: Tensor = self.model(**inputs, **media, use_cache=False).logits[0]
        finally:
            self._caches = ()
        return logits

    def _cache(self, length: int, position: int, encoded: Sequence[KeysValues] = ()) -> TreeCache:
        like = self.model.get_input_embeddings().weight[:0]
        return TreeCache(length, encoded, like, position)

    def _give_caches(self, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        return args, kwargs | {"attention_mask": _NO_MASK, "caches": self._caches}

    def _keep_last(self, _: nn.Module, args: tuple[Tensor]) -> Tensor:
        """Of a prompt's positions, only the last has a next token to choose."""
        return args[0][:, -1:] if self._is_prompt else args[0]

    def _give_up_if_unwanted(self, *_: object) -> None:
        if not self._wanted():
            raise _UnwantedError


class WhisperRunner(Runner):
    def __init__(self, family: Family, dtype: torch.dtype, device: torch.device) -> None:
        folder = family.checkpoint.folder
        model = hf.WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype)
        super().__init__(model, device)
        self.encoder = model.model.encoder
        # Cross-attention's keys and values are made once, in `_prefill`, not by the layers.
        self._projections = []
        for attention in (layer.encoder_attn for layer in self.decoder.layers):
            self._projections.append((attention.k_proj, attention.v_proj))
            attention.k_proj = attention.v_proj = nn.Identity()
        # Any encoder states switch cross-attention on; the real keys come from the caches.
        self._unused = torch.zeros(1, 1, model.config.d_model, dtype=dtype, device=device)
        # Language detection, the search and the timing of its words share one encoder run.
        self._encoded: WeakKeyDictionary[Spectrogram, list[KeysValues]] = WeakKeyDictionary()

    def speed_up_encoder(self) -> bool:
        self.encoder.to(torch.bfloat16)
        return True

    def attend(self, prompt: Prompt, probe: Probe) -> Attention:
        queries: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self.decoder.layers:
                project = layer.encoder_attn.q_proj
                hooks.enter_context(project.register_forward_hook(lambda *a: queries.append(a[2])))
            started = self.start(prompt, lambda: True)
        assert started is not None
        shares = [
            probe.share(layer, self._by_head(queries[layer])[0], keys[0])
            for layer, (keys, _) in enumerate(started[1].encoded)
        ]
        return torch.stack(shares).sum(0).cpu().numpy()

    def _prefill(self, prompt: Prompt) -> tuple[Tensor, TreeCache]:
        assert prompt.audio is not None
        if prompt.audio not in self._encoded:
            features = prompt.audio.features[None].to(self.device, self.encoder.dtype)
            states = self.encoder(features).last_hidden_state.to(self._unused.dtype)
            self._encoded[prompt.audio] = [
                (self._by_head(key(states)), self._by_head(value(states)))
                for key, value in self._projections
            ]
        length = len(prompt.token_ids)
        cache = self._cache(length, length - 1, self._encoded[prompt.audio])
        return self._run(prompt.token_ids, torch.arange(length)[None], [cache]), cache

    def _inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]:
        return {
            "decoder_input_ids": tokens,
            "decoder_position_ids": positions,
            "encoder_outputs": (self._unused,),
        }

    def _by_head(self, states: Tensor) -> Tensor:
        heads = self.model.config.decoder_attention_heads
        return states.unflatten(2, (heads, -1)).transpose(1, 2).contiguous()


class ChatRunner(Runner):
    def __init__(self, family: Family, dtype: torch.dtype, device: torch.device) -> None:
        self._checkpoint = checkpoint = family.checkpoint
        model = getattr(hf, checkpoint.traits.model_class).from_pretrained(
            checkpoint.folder, dtype=dtype, trust_remote_code=checkpoint.trusted
        )
        super().__init__(model, device)
        self._dtype, self._mixed = dtype, False
        if checkpoint.traits.layout == "tiles":
            self._see, model.model.get_image_features = model.model.get_image_features, self._tiles

    def speed_up_encoder(self) -> bool:
        self._mixed = self._checkpoint.traits.layout == "tiles"
        return self._mixed

    def install(self) -> None:
        if self._checkpoint.model_type in FAMILIES:
            super().install()
        elif not (self.model._supports_attention_backend and self._install_and_compare()):
            raise Refusal(
                f"The torch backend cannot reproduce the scores of {self._checkpoint.model_id}, "
                "so it does not run it; try vLLM."
            )

    def _install_and_compare(self) -> bool:
        """An unlisted model may keep state, or mask, in ways that the caches do not know."""
        tokens = [11, 12, 13, 14]
        own = self.model(torch.tensor([tokens], device=self.device), use_cache=False).logits[0, -1]
        super().install()
        _, cache = self._prefill(Prompt(tokens[:2]))
        for token in tokens[2:]:
            cache.branch(np.zeros(2, np.int64))
            ours = self.advance([token, token], [cache])[1]
        tolerance = max(1e-3, 16 * torch.finfo(self._dtype).eps) * own.abs().max()
        # A window that only the model's own mask applies would show no sooner than its end.
        text = self._checkpoint.text_config
        window = getattr(text, "sliding_window", None)
        slides = "sliding_attention" in (
            getattr(text, "layer_types", None) or ["sliding_attention"]
        )
        matters = slides and window and window < self._checkpoint.info.context_length
        attended = any(cache.windows) if matters else cache.windows
        return bool(attended and (ours - own).abs().max() <= tolerance)

    def _prefill(self, prompt: Prompt) -> tuple[Tensor, TreeCache]:
        positions = rope_positions(prompt, self._checkpoint)
        media = {
            name: tensor.to(self.device, self._dtype if tensor.is_floating_point() else None)
            for name, tensor in prompt.tensors().items()
            if name != "second_per_grid_ts"  # already in the positions
        }
        cache = self._cache(len(prompt.token_ids), int(positions.max()))
        return self._run(prompt.token_ids, positions, [cache], **media), cache

    def _inputs(self, tokens: Tensor, positions: Tensor) -> dict[str, Any]:
        return {"input_ids": tokens, "position_ids": positions}

    def _tiles(self, pixel_values: Tensor, *args: Any, **kwargs: Any) -> Any:
        """A CPU gains nothing from a batch of tiles, and would pay for it in memory."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self._mixed):
            batches = pixel_values.split(1 if pixel_values.is_cpu else 32)
            seen = [self._see(batch, *args, **kwargs).pooler_output for batch in batches]
        # SmolVLM gives a list of tiles and InternVL a tensor. Both take a tensor back.
        features = torch.stack([tile for batch in seen for tile in batch])
        return BaseModelOutputWithPooling(pooler_output=features.to(self._dtype))


@torch.no_grad()
def load_runner(family: Family, dtype: str, device: torch.device) -> tuple[Runner, str]:
    """The runner, and the name of the precision that it computes in."""
    if family.checkpoint.model_type == "internvl_chat":
        raise Refusal(
            f"{family.model_id} is InternVL's original form, which runs only on vLLM; "
            "on the torch backend use its -hf form."
        )
    family.checkpoint.snapshot.fetch_weights()
    announce("loading the weights")
    # The encoder is bound by arithmetic; the decoder, by reading its weights.
    mixed = dtype == "auto" and device.type == "cpu" and has_fast_bfloat16()
    if dtype == "auto":
        dtype = "float32" if device.type == "cpu" else _gpu_dtype(family)
    kind = WhisperRunner if family.checkpoint.is_whisper else ChatRunner
    runner = kind(family, getattr(torch, dtype), device)
    if device.type == "cuda":
        choose_kernels(dtype)
    if device.type == "cpu" and dtype == "float32" and can_pack():
        pack_linears(runner.decoder)
        runner.model.set_output_embeddings(packed(runner.model.get_output_embeddings()))
    runner.install()
    if device.type == "cuda":
        keep_logits_in_float32(runner.model.get_output_embeddings())
    return runner, "float32, bfloat16 encoder" if mixed and runner.speed_up_encoder() else dtype


def _gpu_dtype(family: Family) -> str:
    """Whisper was trained in float16, and the others in bfloat16."""
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native and not family.checkpoint.is_whisper else "float16"
