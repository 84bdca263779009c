"""A search's keys and values, stored once for each node of its tree.

The beams enter the model as the tokens of one sequence, and a mask shows each its own ancestors.
So the prompt, the encoder's output and every shared prefix exist once and are read once, and a
fork copies nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from engine.errors import Refusal

ATTENTION = "mmbeam_tree"

_GROUP = 128  # beams that attend together; keeps the cost linear in the width

KeysValues = tuple[Tensor, Tensor]  # each [1, key-value heads, positions, head size]


class _Group(NamedTuple):
    rows: slice
    slots: slice | Tensor
    mask: Tensor  # [rows, slots], added to the scores


class TreeCache:
    def __init__(
        self, prompt_length: int, encoded: Sequence[KeysValues], like: Tensor, position: int = 0
    ) -> None:
        self.prompt_length = prompt_length
        self.encoded = encoded  # for cross-attention, by layer
        self.rows = prompt_length  # tokens in the coming forward pass
        self.position = position  # of the last of them; with M-RoPE, not their count
        self._like = like
        self._layers: dict[int, KeysValues] = {}
        self._paths = np.empty((1, 0), np.int64)  # each row's slots after the prompt
        self._used = prompt_length
        self._new_slots = torch.empty(0)
        self._groups: dict[int | None, list[_Group]] = {}  # by window

    @property
    def windows(self) -> set[int | None]:
        """Those of the layers in the last pass. None is full attention."""
        return set(self._groups)

    def branch(self, parents: NDArray[np.int64]) -> None:
        """Prepare a pass in which row i extends row `parents[i]` of the pass before."""
        ancestors = self._paths[parents]
        taken = np.zeros(self._used + len(parents), bool)
        taken[: self.prompt_length] = taken[ancestors] = True
        new_slots = np.flatnonzero(~taken)[: len(parents)]  # reuses those of dead branches
        self._paths = np.column_stack((ancestors, new_slots))
        self._used = int(self._paths.max()) + 1
        self._new_slots = torch.from_numpy(new_slots).to(self._like.device)
        self.rows = len(parents)
        self.position += 1
        self._groups = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        window: int | None = None,
    ) -> Tensor:
        """Store this pass's keys and values, then attend. Each is [1, heads, rows, head size]."""
        if layer not in self._layers:
            self._layers[layer] = key, value
            return _attend_to_prompt(query, key, value, scale, window)
        if window not in self._groups:
            starts = range(0, self.rows, _GROUP)
            self._groups[window] = [self._group(slice(i, i + _GROUP), window) for i in starts]
        keys, values = self._layers[layer]
        if keys.shape[2] < self._used:
            generated = self._used - self.prompt_length
            extra = self._used - keys.shape[2] + max(generated // 2, 64)
            keys, values = self._layers[layer] = _extend(keys, extra), _extend(values, extra)
        keys.index_copy_(2, self._new_slots, key)
        values.index_copy_(2, self._new_slots, value)
        parts = [
            _attend(query[:, :, rows], keys[:, :, slots], values[:, :, slots], mask, scale)
            for rows, slots, mask in self._groups[window]
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=2)

    def _group(self, rows: slice, window: int | None) -> _Group:
        first = max(self.prompt_length + self._paths.shape[1] - window, 0) if window else 0
        paths = self._paths[rows, max(first - self.prompt_length, 0) :]
        visible = np.zeros((len(paths), self._used), bool)
        visible[:, first : self.prompt_length] = True
        np.put_along_axis(visible, paths, True, axis=1)
        slots: slice | Tensor = slice(self._used)
        if self.rows > _GROUP or first:
            needed = np.flatnonzero(visible.any(axis=0))
            visible, slots = visible[:, needed], torch.from_numpy(needed).to(self._like.device)
        mask = np.where(visible, np.float32(0), np.float32(-np.inf))
        return _Group(rows, slots, torch.from_numpy(mask).to(self._like))


def _extend(stored: Tensor, slots: int) -> Tensor:
    return nn.functional.pad(stored, (0, 0, 0, slots))


def _attend_to_prompt(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
) -> Tensor:
    length = query.shape[2]
    if not window or length <= window:
        # With `enable_gqa`, float32 or an older GPU would hold every score: the length squared.
        if (sharing := query.shape[1] // key.shape[1]) > 1:
            key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
        return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
    parts, places = [], torch.arange(length, device=query.device)
    for start in range(0, length, window):  # so that the mask is never the prompt's size squared
        rows, seen = slice(start, start + window), slice(max(start - window, 0), start + window)
        age = places[rows, None] - places[seen]
        mask = (age >= 0) & (age < window)
        parts.append(_attend(query[:, :, rows], key[:, :, seen], value[:, :, seen], mask, scale))
    return torch.cat(parts, dim=2)


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """Query heads that share a key head become further rows, so the keys are read once."""
    sharing = query.shape[1] // keys.shape[1]
    if sharing == 1:
        return scaled_dot_product_attention(query, keys, values, mask, scale=scale)
    stacked = query.reshape(1, keys.shape[1], -1, query.shape[3])
    mask = None if mask is None else mask.repeat(sharing, 1)
    output = scaled_dot_product_attention(stacked, keys, values, mask, scale=scale)
    return output.reshape(query.shape)


def _tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    caches: Sequence[TreeCache] = (),
    **options: Any,
) -> tuple[Tensor, None]:
    """transformers calls this for every attention layer. Each cache owns a run of the tokens."""
    if not caches:  # an encoder's layer
        return sdpa_attention_forward(
            module, query, key, value, attention_mask, scaling=scaling, **options
        )
    if options.get("softcap") or options.get("s_aux") is not None:
        raise Refusal("The torch backend has no capped attention or attention sinks; use vLLM.")
    window = options.get("sliding_window")
    sizes = [cache.rows for cache in caches]
    layer, queries = module.layer_idx, query.split(sizes, 2)
    if module.is_causal:
        runs = zip(caches, queries, key.split(sizes, 2), value.split(sizes, 2), strict=True)
        outputs = [cache.attend(layer, q, k, v, scaling, window) for cache, q, k, v in runs]
    else:
        pairs = zip((cache.encoded[layer] for cache in caches), queries, strict=True)
        outputs = [_attend(q, k, v, None, scaling) for (k, v), q in pairs]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


AttentionInterface.register(ATTENTION, _tree_attention)
