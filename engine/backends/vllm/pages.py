"""Copies blocks of vLLM's cache, in every layer at once."""

import torch
from torch import Tensor
from vllm.utils.gpu_sync_debug import gpu_sync_allowed
from vllm.v1.kv_cache_interface import (
    CrossAttentionSpec,
    FullAttentionSpec,
    KVCacheConfig,
    SlidingWindowSpec,
)

from engine.errors import EngineError


def decoder_group(config: KVCacheConfig) -> int:
    """The one cache group that differs between beams."""
    specs = [group.kv_cache_spec for group in config.kv_cache_groups]
    own = [index for index, spec in enumerate(specs) if not isinstance(spec, CrossAttentionSpec)]
    if len(own) != 1 or type(specs[own[0]]) not in (FullAttentionSpec, SlidingWindowSpec):
        raise EngineError("Only caches of full or sliding-window attention can be forked.")
    return own[0]


def view_pages(config: KVCacheConfig, any_layer: Tensor) -> Tensor:
    """The decoder's cache as int32 [layers, blocks, words]. All layers share one allocation."""
    group = config.kv_cache_groups[decoder_group(config)]
    (place,) = (place for place in config.kv_cache_tensors if place.layers[0] in group.layer_names)
    words = any_layer.new_empty(0, dtype=torch.int32).set_(any_layer.untyped_storage())
    return words.as_strided(
        (len(place.layers), config.num_blocks, group.kv_cache_spec.page_size_bytes // 4),
        (place.layer_stride // 4, place.block_stride // 4, 1),
        place.offset // 4,
    )


def copy_blocks(pages: Tensor, sources: Tensor, targets: Tensor) -> None:
    """Copy each block in `sources` to its place in `targets`, unless the two are the same block.

    Both are [rows, blocks]. No target of a copy is the source of one, so order does not matter.
    """
    differs = sources != targets
    with gpu_sync_allowed():
        pairs = torch.stack((sources[differs], targets[differs]), dim=1).tolist()
    for source, target in pairs:
        pages[:, target] = pages[:, source]
