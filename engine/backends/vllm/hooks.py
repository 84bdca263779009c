"""Puts the beam step in the sampler's place, in either of vLLM's model runners."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import AsyncModelRunnerOutput, LogprobsTensors, ModelRunnerOutput
from vllm.v1.outputs import SamplerOutput as SamplerOutputV1
from vllm.v1.worker.gpu.input_batch import get_num_sampled_and_rejected
from vllm.v1.worker.gpu.sample.output import SamplerOutput as SamplerOutputV2

from engine.backends.vllm import wire
from engine.backends.vllm.outcome import Outcome
from engine.backends.vllm.pages import view_pages
from engine.backends.vllm.plan import PassPlan
from engine.backends.vllm.tuning import tune_attention, tune_step
from engine.errors import EngineError


class Hooks(ABC):
    version: int

    def __init__(self, runner: Any, input_ids: Tensor) -> None:
        config = runner.vllm_config
        if not config.cache_config.get_resolved_kv_cache_layout().is_block_compact:
            raise EngineError("The cache layout must keep each block's heads together.")
        model, rows = config.model_config, config.scheduler_config.max_num_seqs
        self.runner, self._uses_mrope = runner, model.uses_mrope
        hidden = input_ids.new_zeros((2, model.get_hidden_size()), dtype=model.dtype)
        logits = runner.model.compute_logits(hidden)
        beams, step = tune_step(logits)
        self.sharing, attention = tune_attention(runner)
        self.tuned = {"step": step, "shared_prompt": attention}
        pages = view_pages(runner.kv_cache_config, runner.kv_caches[0])
        max_blocks = model.max_model_len // config.cache_config.block_size + 2
        self.beams = beams(pages, input_ids, logits, rows, max_blocks)
        # What vLLM takes for the sampled tokens. `feed` gives each row its true one.
        self.placeholders = input_ids.new_zeros((rows, 1))
        self.plan = PassPlan([], 0)
        self.counts: Counter[str] = Counter()
        self._outcome = Outcome()
        self._execute_model, runner.execute_model = runner.execute_model, self.execute_model
        self._sample_tokens, runner.sample_tokens = runner.sample_tokens, self.sample_tokens

    @abstractmethod
    def rows_held(self) -> int: ...

    def joining_rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each leader with the rows that join it in this pass.

        With M-RoPE a token's position is not its index. The runner works the difference out from
        a request's prompt, which rows do not have, so they take their leader's.
        """
        for plan in self.plan.searches:
            if self._uses_mrope and plan.joining:
                yield plan.row_ids[0], plan.row_ids[-plan.joining :]

    def usage(self) -> dict[str, int]:
        held = {
            "rows": self.rows_held() + len(self.beams.guides),
            "blocks": self.plan.blocks_in_use,
            "capacity": self.runner.kv_cache_config.num_blocks - 1,  # less vLLM's null block
            "shared_passes": self.sharing.passes if self.sharing else 0,
        }
        return {"runner": self.version, **held, **self.counts}

    def execute_model(self, output: SchedulerOutput, *args: Any, **kwargs: Any) -> Any:
        self.plan = wire.attached_plan(output)
        self.beams.forget(output.finished_req_ids)
        self.counts["passes"] += bool(output.total_num_scheduled_tokens)
        self.counts["tokens"] += output.total_num_scheduled_tokens
        self.counts["encoder_items"] += sum(map(len, output.scheduled_encoder_inputs.values()))
        return self._execute_model(output, *args, **kwargs)

    def feed(self, row_ids: Sequence[str], starts: NDArray[np.int32]) -> None:
        row_of = {row_id: row for row, row_id in enumerate(row_ids)}
        self.beams.feed(self.plan.groups, row_of, starts)

    def choose(self, logits: Tensor) -> tuple[Tensor, LogprobsTensors | None]:
        """The choices pass for log-probabilities, which vLLM copies without waiting."""
        self._outcome = self.beams.choose(logits)
        flat = self._outcome.on_device()
        choices = None if flat is None else LogprobsTensors(flat, flat[:0], flat[:0])
        return self.placeholders[: len(logits)], choices

    def sample_tokens(self, *args: Any) -> AsyncModelRunnerOutput:
        output = self._sample_tokens(*args)
        outcome, self._outcome = self._outcome, Outcome()
        return _Output(output, outcome)


class _Output(AsyncModelRunnerOutput):
    """vLLM asks one worker for it, after it has launched the next pass if there is one."""

    def __init__(self, output: Any, outcome: Outcome) -> None:
        self._output, self._outcome = output, outcome

    def get_output(self) -> ModelRunnerOutput:
        records = self._outcome.steer()  # first, since it has work to do while the pass runs
        output = self._output
        if isinstance(output, AsyncModelRunnerOutput):
            output = output.get_output()
        if output.logprobs:
            records |= self._outcome.read(output.logprobs.logprob_token_ids)
            output.logprobs = None
        wire.attach_records(output, records)
        return output


class V1Hooks(Hooks):
    version = 1

    def __init__(self, runner: Any) -> None:
        super().__init__(runner, runner.input_ids.gpu)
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
        self.feed(runner.input_batch.req_ids, runner.query_start_loc.np)
        return result

    def sample(self, logits: Tensor, speculation: None) -> SamplerOutputV1:
        return SamplerOutputV1(*self.choose(logits))


class V2Hooks(Hooks):
    version = 2

    def __init__(self, runner: Any) -> None:
        super().__init__(runner, runner.input_buffers.input_ids)
        self._zeros = self.placeholders[:, 0]
        self._ones = self._zeros + 1
        self.placeholders = self.placeholders.long()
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

    def prepare_inputs(self, output: SchedulerOutput, requests: Any, graph: Any) -> Any:
        batch = self._prepare_inputs(output, requests, graph)
        share = self.sharing and self.sharing.plan(self.plan, batch, graph, self.beams.launcher)
        self.feed(batch.req_ids, batch.query_start_loc_np)
        if share:
            share()
        return batch

    def sample(
        self, hidden: Tensor, batch: Any, grammar: None
    ) -> tuple[SamplerOutputV2, Tensor, Tensor]:
        rows = batch.num_reqs
        sampled, rejected = self._ones[:rows], self._zeros[:rows]
        if batch.has_prefill:
            hidden = hidden[batch.logits_indices]
            sampled, rejected = get_num_sampled_and_rejected(
                sampled.clone(),
                batch.seq_lens,
                batch.cu_num_logits,
                batch.idx_mapping,
                self.runner.req_states.prefill_len.gpu,
            )
        tokens, choices = self.choose(self.runner.model.compute_logits(hidden[:rows]))
        return SamplerOutputV2(tokens, choices, None, sampled, rejected), sampled, rejected
