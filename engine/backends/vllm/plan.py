"""What the scheduler tells the worker about each forward pass.

A search's rows are numbered by *slot*. Slot 0 is its engine request, the *leader*, which decodes
greedily; slots 1 to w hold the beams, in no particular order. Each slot has a *seat* in the
worker's tables, and its own cache blocks from the prompt's last block on.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.search.spec import Rules, SearchSpec

# Seats that belong to no search: the prompt, a beam that does not exist, and a place for waste.
ROOT, VOID, SCRATCH = 0, 1, 2
FIRST_SEAT = 3


@dataclass(frozen=True)
class SearchPlan:
    row_ids: list[str]  # of this pass, by slot
    joining: int  # how many of the last rows were not in the search's previous pass
    seats: NDArray[np.int64]  # by slot
    blocks: NDArray[np.int64]  # [slots of this pass or the previous, own blocks so far]
    filled_blocks: int  # how many of those columns hold anything before this pass
    prompt_length: int
    encoder_length: int  # of what cross-attention reads, or 0
    step: int
    width: int
    rules: Rules
    spec: SearchSpec | None = None  # sent once, at the first step of a steered search
    chosen: NDArray[np.int32] | None = None  # after a steered step, its record for these rows


@dataclass(frozen=True)
class PassPlan:
    groups: list[list[SearchPlan]]  # each is one call of the beam step
    blocks_in_use: int

    @property
    def searches(self) -> list[SearchPlan]:
        return [plan for group in self.groups for plan in group]


def first_own_block(prompt_length: int, block_size: int) -> int:
    return (prompt_length - 1) // block_size


def worst_case_blocks(
    spec: SearchSpec, prompt_length: int, encoder_length: int, block_size: int
) -> int:
    """The most blocks that a search can hold. A slot keeps its blocks until the search ends."""
    leader = -(-(prompt_length + spec.max_tokens) // block_size) - (-encoder_length // block_size)
    widest_from = np.maximum.accumulate(np.array(spec.widths_fed[::-1], dtype=int))[::-1]
    if not len(widest_from):
        return leader
    start = first_own_block(prompt_length, block_size) * block_size - prompt_length
    first_steps = np.arange(start, len(widest_from), block_size).clip(min=0)
    return leader + int(widest_from[first_steps].sum())
