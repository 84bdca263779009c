"""Hands vLLM a prompt that is already processed.

So both backends see the same tokens and pixels, and no cache in the frontend has to stay in step
with one in the engine.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from blake3 import blake3
from torch import Tensor
from transformers import BatchFeature
from vllm.inputs.engine import EncoderDecoderInput, EngineInput, mm_input, tokens_input
from vllm.multimodal.inputs import (
    MultiModalFieldConfig,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)

from engine.backends.vllm.encodings import KEY_FIELD
from engine.errors import Refusal
from engine.models.base import Family
from engine.models.prompt import Item, Prompt

Tensors = Mapping[str, Tensor]


def _smolvlm(tensors: Tensors, token: int) -> Tensors:
    pixels = tensors["pixel_values"].flatten(0, 1)
    return {
        "pixel_values": pixels,
        "pixel_attention_mask": torch.ones_like(pixels[:, 0], dtype=torch.bool),
        "num_patches": torch.tensor([len(pixels)]),
    }


def _internvl(tensors: Tensors, token: int) -> Tensors:
    pixels = tensors["pixel_values"]
    return {
        "pixel_values": pixels,  # each form reads one of these two
        "pixel_values_flat": pixels,
        "image_num_patches": torch.tensor([len(pixels)]),
        "image_token_id": torch.tensor(token),
    }


def _omni(tensors: Tensors, token: int) -> Tensors:
    if "input_features" not in tensors:
        return tensors
    lengths = tensors["feature_attention_mask"].sum(-1)
    features = tensors["input_features"][0, :, : int(lengths)]
    return {**tensors, "input_audio_features": features, "audio_feature_lengths": lengths}


# Where vLLM's model takes other fields than the processor gives.
_FIELDS: dict[str, Callable[[Tensors, int], Tensors]] = {
    "smolvlm": _smolvlm,
    "idefics3": _smolvlm,
    "internvl": _internvl,
    "internvl_chat": _internvl,
    "qwen2_5_omni": _omni,
}


def engine_modality(family: Family, modality: str) -> str:
    """A tiling model encodes a frame as it does a tile, so its videos travel as images.

    vLLM offers SmolVLM no video, and InternVL's original form only with a `<|video_pad|>` token.
    """
    return "image" if family.checkpoint.traits.layout == "tiles" else modality


class Inputs:
    def __init__(self, family: Family, renderer: Any, model_config: Any) -> None:
        self._family, self._dtype = family, model_config.dtype
        self._fields = _FIELDS.get(family.checkpoint.model_type, lambda tensors, token: tensors)
        if not (offered := family.checkpoint.info.limits):
            return
        self._processor = renderer.get_mm_processor()
        # The configured limits may name what the model cannot take; these are the true ones.
        allowed = self._processor.info.allowed_mm_limits
        for modality in offered:
            if not allowed.get(engine_modality(family, modality)):
                raise Refusal(
                    f"vLLM takes no {modality} for {family.model_id}; "
                    f"start with --limit {modality}=0, or use the torch backend."
                )

    def build(self, prompt: Prompt, request_id: str) -> EngineInput:
        if prompt.audio:
            length = self._family.encoder_length
            tensors = {"input_features": prompt.audio.features[None]}
            item = self._convert("audio", {**tensors, KEY_FIELD: torch.tensor([prompt.audio.key])})
            # vLLM never reuses an encoder-decoder's encoding, so any unique name is its hash.
            decoder = mm_input(
                prompt.token_ids,
                MultiModalKwargsItems({"audio": [item]}),
                {"audio": [request_id]},
                {"audio": [PlaceholderRange(0, length)]},
            )
            return EncoderDecoderInput(
                type="enc_dec", encoder_prompt=tokens_input([0] * length), decoder_prompt=decoder
            )
        if not prompt.items:
            return tokens_input(prompt.token_ids)

        items, hashes, places = defaultdict(list), defaultdict(list), defaultdict(list)
        for each in prompt.items:
            modality = engine_modality(self._family, each.modality)
            item = self._convert(
                modality, self._fields(each.tensors, prompt.token_ids[each.places[0]])
            )
            items[modality].append(item)
            hashes[modality].append(_fingerprint(item))
            places[modality].append(self._placeholder(each))
        return mm_input(prompt.token_ids, MultiModalKwargsItems(items), hashes, places)

    def _convert(self, modality: str, tensors: Tensors) -> MultiModalKwargsItem:
        inputs = BatchFeature(dict(tensors))
        fields = self._processor._get_mm_fields_config(inputs, {})
        if KEY_FIELD in inputs:
            fields[KEY_FIELD] = MultiModalFieldConfig.batched(modality, keep_on_cpu=True)
        for name in fields.keys() & inputs.keys():
            if inputs[name].is_floating_point() and inputs[name].ndim > 1:  # not a time
                inputs[name] = inputs[name].to(self._dtype).contiguous()
        (item,) = MultiModalKwargsItems.from_hf_inputs(inputs, fields)[modality]
        return item

    def _placeholder(self, item: Item) -> PlaceholderRange:
        # Where words stand between the frames, vLLM finds each by the marker before it.
        lead = item.modality == "video" and self._family.checkpoint.traits.times_in_words
        start = item.places[0] - lead
        length = item.places[-1] - start + 1
        if length == len(item.places):
            return PlaceholderRange(start, length)
        is_embedding = torch.zeros(length, dtype=torch.bool)
        is_embedding[torch.tensor(item.places) - start] = True
        return PlaceholderRange(start, length, is_embedding)


def _fingerprint(item: MultiModalKwargsItem) -> str:
    """Of what the model receives, so different files or settings can never share a cache entry."""
    digest = blake3(max_threads=blake3.AUTO)
    for name, field in sorted(item.items()):
        digest.update(f"{name}{field.data.shape}".encode())
        digest.update(field.data.contiguous().flatten().view(torch.uint8).numpy().data)
    return str(digest.hexdigest())
