"""Puts the beam step in the sampler's place, in either of vLLM's model runners."""

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.outputs import SamplerOutput as SamplerOutputV1
from vllm.v1.worker.gpu.input_batch import get_num_sampled_and_rejected
from vllm.v1.worker.gpu.sample.output import SamplerOutput as SamplerOutputV2

from engine.backends.vllm import wire
from engine.backends.vllm.beams import Beams
from engine.backends.vllm.pages import view_pages
from engine.backends.vllm.plan import PassPlan
from engine.backends.vllm.startup import prepare_process
from engine.errors import EngineError
from engine.memory import return_freed_memory

_TIDY_SECONDS = 5

prepare_process()  # vLLM imports this module before it loads the model


class BeamWorker:
    """vLLM mixes this into its worker class; the frontend calls these through `collective_rpc`."""

    model_runner: Any
    vllm_config: Any

    def install_beam_search(self) -> None:
        torch.backends.cudnn.allow_tf32 = False  # float32 means float32, in convolutions too
        hooks = _V2Hooks if self.vllm_config.use_v2_model_runner else _V1Hooks
        self._beam_hooks = hooks(self.model_runner, self.vllm_config)
        threading.Thread(target=_keep_tidy, args=[self._beam_hooks.counts], daemon=True).start()

    def install_lexicon(self, data: bytes) -> None:
        self._beam_hooks.beams.lexicon = wire.lexicon_from_bytes(data)

    def beam_usage(self) -> dict[str, int]:
        return self._beam_hooks.usage()


def _keep_tidy(counts: Counter[str]) -> None:
    """Once after each busy spell, since a trim would slow the passes beside it."""
    passes = tidied = 0
    while True:
        time.sleep(_TIDY_SECONDS)
        before, passes = passes, counts["passes"]
        if before == passes != tidied:
            return_freed_memory()
            tidied = passes


class _Hooks(ABC):
    version: int

    def __init__(self, runner: Any, config: Any) -> None:
        if not config.cache_config.get_resolved_kv_cache_layout().is_block_compact:
            raise EngineError("The cache layout must keep each block's heads together.")
        self.runner, self._uses_mrope = runner, config.model_config.uses_mrope
        self.beams = Beams(
            view_pages(runner.kv_cache_config, runner.kv_caches[0]),
            max_rows=config.scheduler_config.max_num_seqs,
            max_blocks=config.model_config.max_model_len // config.cache_config.block_size + 2,
        )
        self.plan = PassPlan([], 0)
        self.row_of: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        self._execute_model, runner.execute_model = runner.execute_model, self.execute_model

    @abstractmethod
    def rows_held(self) -> int: ...

    def joining_rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each leader with the rows that join it in this pass.

        With M-RoPE a token's position is not its index. The runner works the difference out from
        a request's prompt, which rows do not have, so they take their leader's.
        """
        for plan in (plan for group in self.plan.groups for plan in group):
            if self._uses_mrope and plan.joining:
                yield plan.row_ids[0], plan.row_ids[-plan.joining :]

    def usage(self) -> dict[str, int]:
        held = {
            "rows": self.rows_held() + len(self.beams.guides),
            "blocks": self.plan.blocks_in_use,
            "capacity": self.runner.kv_cache_config.num_blocks - 1,  # less vLLM's null block
        }
        return {"runner": self.version, **held, **self.counts}

    def execute_model(self, output: SchedulerOutput, *args: Any, **kwargs: Any) -> Any:
        self.plan = wire.attached_plan(output)
        self.beams.forget(output.finished_req_ids)
        self.counts["passes"] += bool(output.total_num_scheduled_tokens)
        self.counts["tokens"] += output.total_num_scheduled_tokens
        self.counts["encoder_items"] += sum(map(len, output.scheduled_encoder_inputs.values()))
        return self._execute_model(output, *args, **kwargs)

    def feed(self, input_ids: Tensor, row_ids: Sequence[str], starts: NDArray[np.int32]) -> None:
        self.row_of = {row_id: row for row, row_id in enumerate(row_ids)}
        plans = [plan for group in self.plan.groups for plan in group]
        self.beams.feed(input_ids, plans, self.row_of, starts)

    def choose(self, logits: Tensor, dtype: torch.dtype) -> tuple[Tensor, LogprobsTensors | None]:
        """Only leaders get a true token here. `feed` overwrites the others'."""
        sampled = logits.new_zeros((len(logits), 1), dtype=dtype)
        packed = [self.beams.choose(logits, g, self.row_of, sampled) for g in self.plan.groups]
        return sampled, wire.choices_to_logprobs(packed)


class _V1Hooks(_Hooks):
    version = 1

    def __init__(self, runner: Any, config: Any) -> None:
        super().__init__(runner, config)
        self._prepare_inputs, runner._prepare_inputs = runner._prepare_inputs, self.prepare_inputs
        runner._sample = self.sample

    def rows_held(self) -> int:
        return len(self.runner.requests)

    def prepare_inputs(self, *args: Any) -> Any:
        runner, states = self.runner, self.runner.requests
        for leader, rows in self.joining_rows():
            for row in rows:
                states[row].mrope_position_delta = states[leader].mrope_position_delta
        result = self._prepare_inputs(*args)
        self.feed(runner.input_ids.gpu, runner.input_batch.req_ids, runner.query_start_loc.np)
        return result

    def sample(self, logits: Tensor, speculation: None) -> SamplerOutputV1:
        return SamplerOutputV1(*self.choose(logits, torch.int32))


class _V2Hooks(_Hooks):
    version = 2

    def __init__(self, runner: Any, config: Any) -> None:
        super().__init__(runner, config)
        self._prepare_inputs, runner.prepare_inputs = runner.prepare_inputs, self.prepare_inputs
        runner.sample = self.sample
        if rope := getattr(runner.model_state, "rope_state", None):
            self._write_positions, rope.apply_staged_writes = (
                rope.apply_staged_writes,
                self.write_positions,
            )

    def write_positions(self) -> None:
        deltas = self.runner.model_state.rope_state.prefill_delta.np
        index = self.runner.req_states.req_id_to_index
        for leader, rows in self.joining_rows():
            deltas[[index[row] for row in rows]] = deltas[index[leader]]
        self._write_positions()

    def rows_held(self) -> int:
        return int(self.runner.req_states.num_reqs)

    def prepare_inputs(self, *args: Any) -> Any:
        batch = self._prepare_inputs(*args)
        self.feed(batch.input_ids, batch.req_ids, batch.query_start_loc_np)
        return batch

    def sample(
        self, hidden: Tensor, batch: Any, grammar: None
    ) -> tuple[SamplerOutputV2, Tensor, Tensor]:
        logits = self.runner.model.compute_logits(hidden[batch.logits_indices])
        tokens, records = self.choose(logits, torch.int64)
        sampled, rejected = get_num_sampled_and_rejected(
            batch.seq_lens.new_ones(batch.num_reqs),
            batch.seq_lens,
            batch.cu_num_logits,
            batch.idx_mapping,
            self.runner.req_states.prefill_len.gpu,
        )
        return SamplerOutputV2(tokens, records, None, sampled, rejected), sampled, rejected
