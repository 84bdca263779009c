"""How searches and their records travel in fields that vLLM already has.

frontend -> scheduler   `SamplingParams.extra_args`
scheduler -> worker     an attribute of `SchedulerOutput`
worker -> scheduler     an attribute of `ModelRunnerOutput`
scheduler -> frontend   the leader's new token ids
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput

from engine.backends.vllm.plan import PassPlan
from engine.search.record import Record
from engine.search.spec import SearchSpec
from engine.search.steering.text import Lexicon

_KEY = "mmbeam"


@dataclass(frozen=True)
class Order:
    spec: SearchSpec
    worst_case_blocks: int
    encoder_length: int = 0


def order_to_args(order: Order) -> dict[str, Any]:
    return {_KEY: msgspec.msgpack.encode(order)}


def take_order(extra_args: dict[str, Any]) -> Order:
    """Removes it, or it would travel on to the workers with every row that joins."""
    return msgspec.msgpack.decode(extra_args.pop(_KEY), type=Order)


def lexicon_to_bytes(lexicon: Lexicon) -> bytes:
    return msgspec.msgpack.encode(lexicon)


def lexicon_from_bytes(data: bytes) -> Lexicon:
    return msgspec.msgpack.decode(data, type=Lexicon)


def attach_plan(output: SchedulerOutput, plan: PassPlan) -> None:
    setattr(output, _KEY, plan)


def attached_plan(output: SchedulerOutput) -> PassPlan:
    plan: PassPlan = getattr(output, _KEY)
    return plan


def attach_records(output: ModelRunnerOutput, records: dict[str, Record]) -> None:
    setattr(output, _KEY, records)


def attached_records(output: ModelRunnerOutput) -> dict[str, Record]:
    """By their leaders. A pass that runs no model has none."""
    return getattr(output, _KEY, {})


def record_to_tokens(record: Record) -> list[int]:
    return [*record.data.shape, *record.data.ravel().tolist()]


def records_from_tokens(tokens: Sequence[int]) -> Iterator[Record]:
    """vLLM joins the outputs that a slow reader has not yet taken, so there may be several."""
    numbers = np.array(tokens, dtype=np.int32)
    while len(numbers):
        end = 2 + numbers[0] * numbers[1]
        yield Record(numbers[2:end].reshape(numbers[:2]))
        numbers = numbers[end:]
