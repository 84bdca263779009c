"""Hands vLLM a prompt that is already processed.

So both backends see the same tokens and pixels, and no cache in the frontend has to stay in step
with one in the engine.
"""

import torch
from blake3 import blake3
from transformers import BatchFeature
from vllm.inputs.engine import EncoderDecoderInput, EngineInput, mm_input, tokens_input
from vllm.multimodal.inputs import MultiModalFieldConfig, MultiModalKwargsItems, PlaceholderRange

from engine.models.prompt import Prompt, Spectrogram, Tiles


def engine_input(
    prompt: Prompt, request_id: str, encoder_length: int, dtype: torch.dtype
) -> EngineInput:
    if prompt.audio:
        return _with_audio(prompt.token_ids, prompt.audio, request_id, encoder_length, dtype)
    if prompt.images:
        return _with_images(prompt.token_ids, prompt.images, dtype)
    return tokens_input(prompt.token_ids)


def _with_audio(
    token_ids: list[int], audio: Spectrogram, request_id: str, length: int, dtype: torch.dtype
) -> EngineInput:
    items = MultiModalKwargsItems.from_hf_inputs(
        BatchFeature({"input_features": audio.features[None].to(dtype)}),
        {"input_features": MultiModalFieldConfig.batched("audio")},
    )
    # vLLM never reuses an encoder-decoder's encoding, so any unique name will do for a hash.
    decoder = mm_input(
        token_ids, items, {"audio": [request_id]}, {"audio": [PlaceholderRange(0, length)]}
    )
    return EncoderDecoderInput(
        type="enc_dec", encoder_prompt=tokens_input([0] * length), decoder_prompt=decoder
    )


def _with_images(
    token_ids: list[int], images: tuple[Tiles, ...], dtype: torch.dtype
) -> EngineInput:
    pixels = torch.cat([image.pixels.to(dtype) for image in images]).contiguous()
    counts = torch.tensor([len(image.pixels) for image in images])
    by_tile = MultiModalFieldConfig.flat_from_sizes("image", counts)
    tensors = {
        "pixel_values": pixels,
        "pixel_attention_mask": torch.ones_like(pixels[:, 0], dtype=torch.bool),
        "num_patches": counts,
    }
    fields = {
        "pixel_values": by_tile,
        "pixel_attention_mask": by_tile,
        "num_patches": MultiModalFieldConfig.batched("image", keep_on_cpu=True),
    }
    return mm_input(
        token_ids,
        MultiModalKwargsItems.from_hf_inputs(BatchFeature(tensors), fields),
        {"image": [_fingerprint(tiles) for tiles in pixels.split(counts.tolist())]},
        {"image": [_placeholder(image) for image in images]},
    )


def _fingerprint(pixels: torch.Tensor) -> str:
    """Of what the model receives, so different files or settings can never share a cache entry."""
    return blake3(
        pixels.view(torch.uint8).numpy().data.cast("B"), max_threads=blake3.AUTO
    ).hexdigest()


def _placeholder(image: Tiles) -> PlaceholderRange:
    start, length = image.positions[0], image.positions[-1] - image.positions[0] + 1
    is_embedding = torch.zeros(length, dtype=torch.bool)
    is_embedding[torch.tensor(image.positions) - start] = True
    return PlaceholderRange(start, length, is_embedding)
