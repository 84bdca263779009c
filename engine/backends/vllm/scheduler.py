"""vLLM's scheduler, with each request widened into a search."""

from itertools import islice
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutputs, FinishReason
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from engine.backends.vllm import wire
from engine.backends.vllm.pages import decoder_group
from engine.backends.vllm.plan import FIRST_SEAT, PassPlan, SearchPlan
from engine.backends.vllm.rows import Rows
from engine.search.batch import group_searches


class BeamScheduler(Scheduler):
    """Admits searches first in, first out, against their worst cases, so none is ever preempted.

    The leader's cache holds only its own greedy tokens, and rows' blocks are never hashed, so
    the prefix cache stays true.
    """

    max_num_scheduled_tokens: int
    max_num_running_reqs: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pool = self.kv_cache_manager.block_pool
        self._capacity = self._pool.get_num_free_blocks()
        self._token_budget = self.max_num_scheduled_tokens
        self._seats = list(range(FIRST_SEAT, FIRST_SEAT + self.max_num_running_reqs))
        self._unreserved_blocks = self._capacity
        self._queued: dict[str, wire.Order] = {}
        self._admitted: dict[str, Rows] = {}

    def add_request(self, request: Request) -> None:
        self._queued[request.request_id] = wire.take_order(request.sampling_params.extra_args)
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        self._admit()
        # vLLM's queue is in the same order as ours, so this limit lets in just the admitted.
        self.max_num_running_reqs = len(self._admitted)
        beams = sum(len(rows.seats) - 1 for rows in self._admitted.values())
        self.max_num_scheduled_tokens = self._token_budget - beams
        output = super().schedule(*args, **kwargs)

        stepping = [
            self._admitted[leader]
            for leader in output.num_scheduled_tokens
            if not self.requests[leader].is_prefill_chunk
        ]
        plans = [self._widen(rows, output) for rows in stepping]
        # The V2 runner keeps this order, and shared attention needs each search's rows together.
        decoding = dict.fromkeys((row for plan in plans if plan.step for row in plan.row_ids), 1)
        output.num_scheduled_tokens = decoding | output.num_scheduled_tokens
        groups = group_searches(plans, lambda p: (p.rules, max(p.width, len(p.row_ids) - 1)))
        wire.attach_plan(
            output, PassPlan(groups, self._capacity - self._pool.get_num_free_blocks())
        )
        return output

    def update_from_output(
        self, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
    ) -> dict[int, EngineCoreOutputs]:
        records = wire.attached_records(model_runner_output)
        for leader, record in records.items():  # the prefix cache hashes a leader's tokens
            row = model_runner_output.req_id_to_index[leader]
            model_runner_output.sampled_token_ids[row] = [int(record.tokens[0])]

        # A search that has ended or was aborted gets no output, so a step run ahead is dropped.
        outputs = super().update_from_output(scheduler_output, model_runner_output)
        for output in (output for client in outputs.values() for output in client.outputs):
            record = records[output.request_id]
            output.new_token_ids = wire.record_to_tokens(record)
            if rows := self._admitted.get(output.request_id):
                rows.tree.add(record)
                if rows.tree.done:
                    self.finish_requests(output.request_id, RequestStatus.FINISHED_STOPPED)
                    output.finish_reason = FinishReason.STOP
        return outputs

    def _admit(self) -> None:
        for leader, order in list(islice(self._queued.items(), len(self._seats))):
            needed = order.spec.peak_rows
            if needed > len(self._seats) or order.worst_case_blocks > self._unreserved_blocks:
                break
            seats, self._seats = self._seats[:needed], self._seats[needed:]
            self._unreserved_blocks -= order.worst_case_blocks
            del self._queued[leader]
            group = decoder_group(self.kv_cache_config)
            request = self.requests[leader]
            self._admitted[leader] = Rows(request, order, seats, self._pool, self.block_size, group)

    def _widen(self, rows: Rows, output: SchedulerOutput) -> SearchPlan:
        if not rows.started:
            rows.start(self.kv_cache_manager.get_block_ids(rows.leader.request_id))
        return rows.add_to(output)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._queued.pop(request.request_id, None)
        if rows := self._admitted.pop(request.request_id, None):
            self.finished_req_ids.update(rows.release())
            self._seats += rows.seats.tolist()
            self._unreserved_blocks += rows.order.worst_case_blocks
        result = super()._free_request(request, *args, **kwargs)
        assert self.requests or self._pool.get_num_free_blocks() == self._capacity, "leaked blocks"
        return result

    def reset_prefix_cache(self, reset_running_requests: bool = False, *args: Any) -> bool:
        # vLLM would preempt running leaders, and their rows would borrow blocks that are gone.
        return super().reset_prefix_cache(False, *args)


class AsyncBeamScheduler(BeamScheduler, AsyncScheduler):
    """Schedules the next pass while the device is still on this one.

    A steered search needs this pass's record first, so it sits out the next.
    """

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        for rows in self._admitted.values():
            if rows.awaits_record:
                rows.leader.next_decode_eligible_step = self.current_step + 2
        return super().schedule(*args, **kwargs)

    def has_requests(self) -> bool:
        # With only steered searches, the engine collects the pass in flight before it asks for
        # another, so that they keep stepping together.
        searches = self._admitted.values()
        stalled = any(s.awaits_record for s in searches) and not any(s.runs_ahead for s in searches)
        return not stalled and super().has_requests()
