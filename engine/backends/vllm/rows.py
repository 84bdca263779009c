"""One admitted search in the scheduler: its extra rows of the batch, and their cache blocks."""

from dataclasses import replace

import numpy as np
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
from vllm.v1.request import Request

from engine.backends.vllm.plan import SearchPlan, first_own_block
from engine.backends.vllm.wire import Order
from engine.search.tree import Tree


class Rows:
    """Rows are entries of `SchedulerOutput`, not requests, so they always run with their leader."""

    def __init__(
        self,
        leader: Request,
        order: Order,
        seats: list[int],
        pool: BlockPool,
        block_size: int,
        group: int,
    ) -> None:
        self.leader, self.order, self.seats = leader, order, np.array(seats)
        self.tree = Tree(order.spec)  # under async scheduling, a step behind
        self._pool, self._block_size, self._group = pool, block_size, group
        self._ids = [leader.request_id, *(f"{leader.request_id}/{n}" for n in range(1, len(seats)))]
        self._in_batch = 1  # slots that the worker knows
        self._step = 0
        self._first_own = first_own_block(leader.num_prompt_tokens, block_size)
        self._table = np.zeros((len(seats), self._columns(order.spec.max_tokens)), np.int64)
        self._held: list[KVCacheBlock] = []
        self._borrowed: tuple[list[int], ...] = ()

    def start(self, leader_blocks: tuple[list[int], ...]) -> None:
        """Call when the leader's prompt has all its blocks, given for each cache group."""
        self._table[0, 0] = leader_blocks[self._group][self._first_own]
        self._borrowed = tuple(
            ids[: self._first_own] if group == self._group else ids
            for group, ids in enumerate(leader_blocks)
        )

    @property
    def started(self) -> bool:
        return bool(self._borrowed)

    @property
    def awaits_record(self) -> bool:
        return self._follows_record and len(self.tree.records) < self._step

    @property
    def runs_ahead(self) -> bool:
        """Whether its next pass can be scheduled before the one in flight is done."""
        return not self.order.spec.steering.applies_at(max(self._step - 1, 0))

    @property
    def _follows_record(self) -> bool:
        """After a steered step, the next pass has rows only for the beams that it left alive."""
        return self._step > 0 and self.order.spec.steering.applies_at(self._step - 1)

    def add_to(self, output: SchedulerOutput) -> SearchPlan:
        """Add this step's beams to a pass that already holds the leader."""
        spec, step, before = self.order.spec, self._step, self._in_batch
        searching = not self.tree.beams_done
        count = 1 + spec.width(step - 1) if step and searching else 1
        chosen = None
        if self._follows_record:
            record = self.tree.records[step - 1]
            count = min(count, record.live.stop)
            chosen = record.data[:4, :count]
        columns = self._columns(step)
        self._allocate(count, columns)

        output.finished_req_ids.update(self._ids[count:before])
        self._continue(output, range(1, min(before, count)))
        output.scheduled_new_reqs += [self._new_row(slot) for slot in range(before, count)]
        output.num_scheduled_tokens.update(dict.fromkeys(self._ids[1:count], 1))
        output.total_num_scheduled_tokens += count - 1
        # vLLM takes the leader's later blocks for shared too, as no other *request* is there.
        shared = output.num_common_prefix_blocks
        shared[self._group] = min(shared[self._group], self._first_own)

        self._step, self._in_batch = step + 1, count
        return SearchPlan(
            row_ids=self._ids[:count],
            joining=max(count - before, 0),
            seats=self.seats,
            blocks=self._table[: max(before, count), :columns].copy(),
            filled_blocks=self._columns(step - 1),
            prompt_length=self.leader.num_prompt_tokens,
            encoder_length=self.order.encoder_length,
            step=step,
            width=spec.width(step) if searching else 0,
            rules=spec.rules_at(step),
            spec=spec if step == 0 and spec.steering.applies_at(0) else None,
            chosen=chosen,
        )

    def release(self) -> list[str]:
        """Free the blocks. Returns the rows that the worker must now forget."""
        self._pool.free_blocks(self._held)
        return self._ids[1 : self._in_batch]

    def _position(self, step: int) -> int:
        """Of the token that the pass for `step` feeds the model."""
        position: int = self.leader.num_prompt_tokens + step - 1
        return position

    def _columns(self, step: int) -> int:
        return self._position(step) // self._block_size - self._first_own + 1

    def _allocate(self, count: int, columns: int) -> None:
        # A slot that leaves keeps its blocks: the next pass may still copy from them.
        table = self._table[1:count, :columns]
        missing = table == 0  # block 0 is vLLM's null block
        if needed := int(missing.sum()):
            blocks = self._pool.get_new_blocks(needed)
            table[missing] = [block.block_id for block in blocks]
            self._held += blocks

    def _continue(self, output: SchedulerOutput, slots: range) -> None:
        cached, ids = output.scheduled_cached_reqs, self._ids[slots.start : slots.stop]
        position = self._position(self._step)
        cached.req_ids += ids
        cached.num_computed_tokens += [position] * len(ids)
        cached.num_output_tokens += [self._step] * len(ids)
        if position % self._block_size:
            cached.new_block_ids += [None] * len(ids)
        else:
            column, groups = self._columns(self._step) - 1, range(len(self._borrowed))
            cached.new_block_ids += [
                tuple([block] if group == self._group else [] for group in groups)
                for block in self._table[slots, column].tolist()
            ]
        # The V1 runner asks for the tokens of rows that sat out a pass. Any will do.
        if (tokens := cached.all_token_ids.get(self.leader.request_id)) is not None:
            cached.all_token_ids.update(dict.fromkeys(ids, tokens))

    def _new_row(self, slot: int) -> NewRequestData:
        """A row joins as a decode with a one-token prompt, whatever the real prompt's length.

        The worker reads the prompt only from the cache, and gets the row's token from the step.
        """
        own = self._table[slot, : self._columns(self._step)].tolist()
        # Cross-attention needs the encoder's length, but not the audio.
        features = self.leader.mm_features if len(self._borrowed) > 1 else []
        return NewRequestData(
            req_id=self._ids[slot],
            prompt_token_ids=[0],
            prefill_token_ids=[0],
            mm_features=[replace(feature, data=None) for feature in features],
            sampling_params=self.leader.sampling_params,
            pooling_params=None,
            block_ids=tuple(
                ids + own if group == self._group else list(ids)
                for group, ids in enumerate(self._borrowed)
            ),
            num_computed_tokens=self._position(self._step),
            lora_request=None,
        )
