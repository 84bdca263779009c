"""Gives the V2 runner's attention layers a path on which a search's rows share their prompt."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.v1.kv_cache_interface import CrossAttentionSpec

from engine.backends.vllm.kernels.attention import SharedAttention, Span
from engine.backends.vllm.launcher import Launcher
from engine.backends.vllm.plan import PassPlan, SearchPlan

# The attention backends whose cache `split_cache` can read.
_BACKENDS = ("FLASH_ATTN", "TRITON_ATTN", "CPU_ATTN")


class Unshareable(Exception):  # noqa: N818
    """No layer of this model can take the path."""


class Threshold(NamedTuple):
    """Sharing pays for a search with this many rows and prompt tokens, or more."""

    rows: int
    prompt: int
    answer: float = math.inf  # until it has generated more tokens than this

    def is_met(self, span: Span) -> bool:
        is_early = span.length - span.shared <= self.answer
        return is_early and span.rows >= self.rows and span.shared >= self.prompt

    def __str__(self) -> str:
        until = f" for {self.answer} steps" if self.answer < math.inf else ""
        return f"width {self.rows - 1} from {self.prompt} prompt tokens{until}"


ALWAYS = Threshold(rows=2, prompt=1)


class Sharing:
    """An encoder-decoder shares its cross-attention, and any other model its self-attention."""

    def __init__(self, runner: Any) -> None:
        config, self._runner = runner.vllm_config, runner
        self.is_cross = config.model_config.is_encoder_decoder
        group, *_ = (
            group
            for groups in runner.attn_groups
            for group in groups
            if isinstance(group.kv_cache_spec, CrossAttentionSpec) == self.is_cross
        )
        if not (backend := group.backend.get_name()).endswith(_BACKENDS):
            raise Unshareable(f"the attention backend is {backend}")
        layers = [config.compilation_config.static_forward_context[n] for n in group.layer_names]
        self.layers = [layer for layer in layers if _is_ordinary(layer, layers[0], config)]
        if not self.layers:
            raise Unshareable("every layer has a window, a bias, a cap or a quantised cache")
        self._is_whole_group = len(self.layers) == len(layers)
        self.builder, first = group.get_metadata_builder(0), self.layers[0]
        self.max_rows = config.scheduler_config.max_num_seqs
        self.longest = runner.model_state.max_encoder_len if self.is_cross else runner.max_model_len
        self.table_width = runner.block_tables.input_block_tables[group.kv_cache_group_id].shape[1]
        self.attention = SharedAttention(
            *split_cache(first.kv_cache), first.num_heads, self.max_rows
        )
        self.thresholds: list[Threshold] = []
        self.passes = 0
        self._rows = 0  # at the start of this pass's batch, that share
        self._has_others = False
        self._graphs: dict[bool, dict[Any, Any]] = {}  # by whether they share

    @property
    def is_active(self) -> bool:
        """In the pass under way."""
        return self._rows > 0

    def install(self, thresholds: list[Threshold]) -> None:
        self.thresholds = thresholds
        for layer in self.layers:
            layer.impl.forward = partial(self._forward, layer.impl.forward)
        self.builder.build = partial(self._build, self.builder.build)
        if self._runner.cudagraph_manager.graphs:
            self._capture()

    def plan(
        self, plan: PassPlan, batch: Any, graph: Any, launcher: Launcher
    ) -> Callable[[], object] | None:
        """Decide for one pass. If it shares, call the result after the upload."""
        by_leader = {search.row_ids[0]: search for search in plan.searches if search.step}
        spans = [self._span(by_leader[row]) for row in batch.req_ids if row in by_leader]
        rows = sum(span.rows for span in spans)
        self._has_others = rows < batch.num_reqs
        if graph.cg_mode == CUDAGraphMode.FULL:
            possible = graph in self._graphs.get(True, ()) and not self._has_others
        else:
            possible = self._is_whole_group or not self._has_others
        shares = possible and any(each.is_met(span) for each in self.thresholds for span in spans)
        self._rows = rows if shares else 0
        if self._graphs:
            self._runner.cudagraph_manager.graphs = self._graphs[shares]
        if not shares:
            return None
        self.passes += 1
        work = launcher.stage(self.attention.plan(spans))
        return lambda: self.attention.work[: len(work())].copy_(work())

    def attend(self, layer: Any, query: Tensor, block_table: Tensor, output: Tensor) -> None:
        self.attention(query, *split_cache(layer.kv_cache), block_table, layer.impl.scale, output)

    def _span(self, plan: SearchPlan) -> Span:
        if self.is_cross:
            return Span(len(plan.row_ids), plan.encoder_length, plan.encoder_length)
        return Span(len(plan.row_ids), plan.prompt_length, plan.prompt_length + plan.step)

    def _forward(
        self,
        own: Callable[..., Tensor],
        layer: Any,
        query: Tensor,
        key: Tensor | None,
        value: Tensor | None,
        cache: Tensor,
        metadata: Any,
        output: Tensor,
        **scales: Any,
    ) -> Tensor:
        if not self._rows or self._has_others:
            own(layer, query, key, value, cache, metadata, output, **scales)
        if self._rows and metadata is not None:
            self.attend(layer, query, metadata.block_table, output)
        return output

    def _build(
        self, own: Callable[..., Any], common_prefix_len: int, common_attn_metadata: Any, **kw: Any
    ) -> Any:
        """Beside a prefill, vLLM's kernel runs too. It gets one token of each row that shares."""
        if self._rows and self._has_others:
            field = "encoder_seq_lens" if self.is_cross else "seq_lens"
            lengths = getattr(common_attn_metadata, field).clone()
            lengths[: self._rows].fill_(1)
            common_attn_metadata = replace(common_attn_metadata, **{field: lengths})
        return own(common_prefix_len, common_attn_metadata, **kw)

    def _capture(self) -> None:
        """A graph holds its kernels, so each decode graph gets a twin that shares."""
        manager, least = self._runner.cudagraph_manager, min(self.thresholds).rows
        plain, wanted = manager.graphs, manager._capture_descs
        twins = [graph for graph in plain if graph.num_tokens >= least]
        manager.graphs, manager._capture_descs = {}, {CUDAGraphMode.FULL: twins}
        self._rows, self._has_others = 1, False
        self.attention.work.zero_()  # the batches of a capture are made up
        try:
            self._runner.capture_model()
            self._graphs = {False: plain, True: manager.graphs}
        finally:
            manager.graphs, manager._capture_descs, self._rows = plain, wanted, 0


def split_cache(cache: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's keys and values, as [blocks, key heads, tokens, head size]."""
    if cache.is_cuda:
        keys, values = cache.chunk(2, dim=-1)
        return keys, values
    page = cache.shape[2]  # the CPU backend stores a block's keys, transposed, and then its values
    keys, values = cache.flatten(2).chunk(2, dim=-1)
    return keys.unflatten(2, (-1, page)).mT, values.unflatten(2, (page, -1))


def _is_ordinary(layer: Any, first: Any, config: Any) -> bool:
    impl = layer.impl
    return (
        (layer.sliding_window or torch.inf) >= config.model_config.max_model_len
        and getattr(impl, "chunk_lookback", -1) < 0
        and impl.alibi_slopes is None
        and impl.sinks is None
        and not impl.logits_soft_cap
        and layer.kv_cache.dtype == config.model_config.dtype
        and not config.compilation_config.pass_config.fuse_attn_quant
        and (layer.num_heads, layer.head_size_v) == (first.num_heads, first.head_size)
    )
