"""Divides a GPU's memory between the served models, by their sizes.

The sizes come from the configs, so the plan exists before any weights are downloaded. vLLM then
measures what an engine really uses, and gives the rest of its part to the cache.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers as hf

from engine.backends.base import MAX_ROWS
from engine.errors import Refusal
from engine.models.checkpoint import Checkpoint

GIB = 2**30
USUAL_SHARE = 0.85  # of the card, over all models, unless they need more
STEP_COPIES = 4  # of the logits in float32, which a search's step may hold at once

_WHISPER_WEIGHT = 0.4  # of the spare memory that a chat model gets
_CONTEXT_BYTES = GIB // 2  # CUDA's own in each process, which vLLM's share does not count
_UNTOUCHED_BYTES = GIB // 4
_WORKSPACE_BYTES = GIB // 2  # libraries' kernels and scratch space, and our own
_GRAPH_BYTES_A_ROW = 0.75 * GIB / MAX_ROWS
# The search that every model should have room for first: its rows, a chat prompt, and an answer.
_USUAL_ROWS, _USUAL_PROMPT, _USUAL_ANSWER = 61, 1024, 80
# With these vLLM arguments, the operator may know better than the plan whether the weights fit.
_BY_HAND = ("quantization", "offload_group_size", "kv_cache_memory_bytes")


class Batch(NamedTuple):
    """The most that one forward pass holds."""

    rows: int
    prompt_tokens: int


BATCHES = (Batch(MAX_ROWS, 8192), Batch(264, 4096), Batch(136, 2048))


class Needs(NamedTuple):
    """Bytes on one card, in the order in which they are met."""

    weights: float = 0
    working: float = 0  # an estimate, of activations, graphs and the step
    usual_search: float = 0  # its cache
    full_context: float = 0  # the further cache for one


@dataclass(frozen=True)
class Allotment:
    share: float  # of what all the models get
    vllm_options: Mapping[str, Any] = field(default_factory=dict)


def plan(
    checkpoints: Sequence[Checkpoint | None],
    card_bytes: int | None,
    dtype: str,
    options: Mapping[str, Any],
) -> list[Allotment]:
    """For each model, or None for one that cannot be read now. `options` are the operator's."""
    pulls = np.array([_WHISPER_WEIGHT if each and each.is_whisper else 1 for each in checkpoints])
    pulls = pulls / pulls.sum()
    if card_bytes is None:  # on a CPU nothing is set aside, and a share only caps the cache
        return [Allotment(float(pull), options) for pull in pulls]

    ceiling = card_bytes - _UNTOUCHED_BYTES - len(checkpoints) * _CONTEXT_BYTES
    if given := _number(options, "gpu_memory_utilization", most=1):
        ceiling = int(given * card_bytes)
    batches = BATCHES[: 1 if "kv_cache_memory_bytes" in options else None]
    for batch in batches:
        batch = batch._replace(rows=int(_number(options, "max_num_seqs") or batch.rows))
        needs = np.array([needs_of(each, batch, dtype, options) for each in checkpoints])
        if needs.sum() <= ceiling:
            break
    if needs[:, 0].sum() >= ceiling and not any(map(options.get, _BY_HAND)):
        raise Refusal(_too_large(checkpoints, needs[:, 0].sum(), ceiling, card_bytes))

    total = ceiling if given else min(max(needs.sum(), USUAL_SHARE * card_bytes), ceiling)
    parts = np.zeros(len(checkpoints))
    for need in needs.T:  # where there is too little for all, each goes equally short
        parts += need * min(1, max(total - parts.sum(), 0) / max(need.sum(), 1))
    parts += pulls * max(total - parts.sum(), 0)
    sizes = {"max_num_seqs": batch.rows, "max_num_batched_tokens": sum(batch)}
    shared = {**({} if batch == BATCHES[0] else sizes), **options}
    return [
        Allotment(part / total, shared | {"gpu_memory_utilization": part / card_bytes})
        for part in parts.tolist()
    ]


def needs_of(
    checkpoint: Checkpoint | None, batch: Batch, dtype: str, options: Mapping[str, Any]
) -> Needs:
    if checkpoint is None:
        return Needs()
    text, context = checkpoint.text_config, checkpoint.info.context_length
    size = 4 if dtype == "float32" else 2
    own_code = checkpoint.trusted and hasattr(checkpoint.config, "auto_map")
    if own_code or getattr(checkpoint.config, "quantization_config", None):
        weights = checkpoint.snapshot.weights_bytes()
    else:  # vLLM can quantise them as they load, to 8 bits or fewer
        weights = count_parameters(checkpoint) * (1 if options.get("quantization") else size)
    cards = _number(options, "tensor_parallel_size") or 1
    offloaded = (options.get("cpu_offload_gb") and _number(options, "cpu_offload_gb")) or 0
    on_card = max(weights / cards - offloaded * GIB, 0)

    # These come one after another, so only the largest counts.
    peaks = [STEP_COPIES * 4 * batch.rows * text.vocab_size, sum(batch) * _layer(text) * size]
    encoded = context if checkpoint.info.sees else sum(batch)  # one video may fill the context
    peaks += [encoded * ratio * _layer(config) * size for config, ratio in _encoders(checkpoint)]
    working = _WORKSPACE_BYTES + batch.rows * _GRAPH_BYTES_A_ROW + max(peaks)

    if checkpoint.is_whisper:
        tokens = checkpoint.config.max_source_positions + _USUAL_ROWS * context
    else:
        tokens = min(_USUAL_PROMPT, context) + _USUAL_ROWS * _USUAL_ANSWER
    token = checkpoint.cached_values * size / cards
    return Needs(on_card, working, tokens * token, max(context - tokens, 0) * token)


@cache
def count_parameters(checkpoint: Checkpoint) -> int:
    """By building the model with no memory behind it."""
    config, kind, vision = deepcopy(checkpoint.config), checkpoint.traits.model_class, 0
    if checkpoint.is_whisper:
        kind = "WhisperForConditionalGeneration"
    elif checkpoint.model_type == "internvl_chat":  # transformers knows only its text model
        seeing, config, kind = config.vision_config, config.text_config, "AutoModelForCausalLM"
        width = seeing.hidden_size
        vision = seeing.num_hidden_layers * width * (4 * width + 2 * seeing.intermediate_size)
    config, model_class = getattr(config, "thinker_config", config), getattr(hf, kind)
    with torch.device("meta"):
        if kind.startswith("Auto"):
            model = model_class.from_config(config, trust_remote_code=checkpoint.trusted)
        else:
            model = model_class(config)
    return int(model.num_parameters() + vision)


def _encoders(checkpoint: Checkpoint) -> list[tuple[Any, int]]:
    """Each one's config, and how many of its positions make one token of the prompt."""
    config = getattr(checkpoint.config, "thinker_config", checkpoint.config)
    ratios = {
        "audio_config": 2 * checkpoint.info.hears,
        "vision_config": getattr(config, "scale_factor", 2) ** 2 * checkpoint.info.sees,
    }
    return [(getattr(config, name), n) for name, n in ratios.items() if hasattr(config, name)]


def _layer(config: Any) -> int:
    """About how many values a transformer layer holds at once, for each position."""
    width = getattr(config, "d_model", None) or config.hidden_size
    inner = getattr(config, "encoder_ffn_dim", None) or getattr(config, "intermediate_size", None)
    return int(6 * width + 3 * (inner if isinstance(inner, int) else 4 * width))


def _number(options: Mapping[str, Any], name: str, most: float = np.inf) -> float | None:
    value = options.get(name)
    if value is None or (type(value) in (int, float) and 0 < value <= most):
        return value
    raise Refusal(f"The vLLM option {name} cannot be {value!r:.40}.")


def _too_large(
    checkpoints: Sequence[Checkpoint | None], weights: float, ceiling: int, card_bytes: int
) -> str:
    names = [each.model_id for each in checkpoints if each]
    remedy = "fewer or smaller models" if len(names) > 1 else "a smaller or quantised model"
    return (
        f"The weights of {' and '.join(names)} take {weights / GIB:.1f} GiB, but only "
        f"{ceiling / GIB:.1f} of this GPU's {card_bytes / GIB:.1f} GiB can be used; serve {remedy}."
    )
