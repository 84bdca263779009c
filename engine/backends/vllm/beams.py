"""The worker's side of every search in flight. Only a steered step reads from the device.

Shapes: S searches of a group, P and W beams in and out, N beam rows of a pass, B own blocks.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.utils.gpu_sync_debug import gpu_sync_allowed

from engine.backends.vllm.pages import copy_blocks
from engine.backends.vllm.placement import place
from engine.backends.vllm.plan import FIRST_SEAT, ROOT, SCRATCH, VOID, SearchPlan, group_width
from engine.search.batch import padded
from engine.search.steering.guide import Guide
from engine.search.steering.step import steered_step
from engine.search.steering.text import Lexicon
from engine.search.step import Choices, beam_step, upload


class Beams:
    def __init__(self, pages: Tensor, max_rows: int, max_blocks: int) -> None:
        self._pages, self._device = pages, pages.device
        seats = FIRST_SEAT + max_rows
        # A search's seat r holds these for its beam of rank r - 1, and seat 0 for greedy:
        self._totals = torch.zeros(seats, dtype=torch.float32, device=self._device)
        self._totals[VOID] = -torch.inf
        self._slots = torch.zeros(seats, dtype=torch.int64, device=self._device)
        # and these for the row in slot r:
        self._tokens = torch.zeros_like(self._slots)
        self._sources = torch.zeros_like(self._slots)  # the parent's slot
        # The slot that last wrote into each block's content. Two rows' blocks are equal where
        # these are, which is up to their common ancestor.
        self._authors = self._slots.new_zeros((seats, max_blocks))
        self.lexicon: Lexicon | None = None  # arrives before the first search that reads text
        self.guides: dict[str, Guide] = {}  # of steered searches, by their leaders
        # Copies nothing, but compiles the kernel now and not in the middle of a search.
        copy_blocks(pages, self._authors[:1], self._authors[:1])

    def choose(
        self, logits: Tensor, group: list[SearchPlan], row_of: Mapping[str, int], sampled: Tensor
    ) -> Tensor:
        """Step one group. Writes greedy's tokens into `sampled` and returns the packed choices."""
        width = group_width(group)
        reading = [p.seats[: len(p.row_ids)] if p.step else (ROOT, ROOT) for p in group]
        batch_rows = [[row_of[row_id] for row_id in plan.row_ids] for plan in group]
        own_rows = np.concatenate(batch_rows)
        is_whole_batch, step_rows = len(own_rows) == len(logits), batch_rows
        if not is_whole_batch:  # number the rows afresh, to normalise only this group's
            numbers = iter(range(len(own_rows)))
            step_rows = [[next(numbers) for _ in rows] for rows in batch_rows]
        reads, rows, writes, widths, own, leaders = self._upload(
            padded(reading, VOID, np.int64),
            padded(step_rows, 0, np.int64),
            padded([p.seats[: 1 + p.width] for p in group], SCRATCH, np.int64, 1 + width),
            np.array([[plan.width] for plan in group]),
            own_rows,
            np.array([rows[0] for rows in batch_rows]),
        )
        slots = self._slots[reads]  # [S, 1 + P]
        inputs = logits if is_whole_batch else logits[own], rows.gather(1, slots)
        if group[0].rules.steered:
            packed = self._steer(*inputs, group)
            choices = Choices.unpack(packed)
            # Only the beams that are alive get a slot, so the next pass can leave the rest out.
            widths = choices.totals[:, 1 : 1 + width].isfinite().sum(1, keepdim=True)
        else:
            choices = beam_step(*inputs, self._totals[reads], width, group[0].rules)
            packed = choices.pack()

        living = slice(1, 1 + width)
        sources = slots.gather(1, choices.parents[:, living] + 1)  # [S, W]
        placed = place(sources, widths)
        self._totals[writes] = choices.totals[:, : 1 + width]
        self._slots[writes] = torch.nn.functional.pad(placed, (1, 0))
        seats = writes.gather(1, placed)
        self._tokens[seats] = choices.tokens[:, living]
        self._sources[seats] = sources
        sampled[leaders] = choices.tokens[:, :1].to(sampled.dtype)
        return packed

    def forget(self, row_ids: Iterable[str]) -> None:
        for row_id in row_ids:
            self.guides.pop(row_id, None)

    def feed(
        self,
        input_ids: Tensor,
        plans: Sequence[SearchPlan],
        row_of: Mapping[str, int],
        row_starts: NDArray[np.int32],
    ) -> None:
        """Just before a pass, give each beam's row its token and its parent's cache."""
        plans = [plan for plan in plans if len(plan.row_ids) > 1]
        if not plans:
            return
        beam_rows = [row_of[row_id] for plan in plans for row_id in plan.row_ids[1:]]
        inputs, table, table_seats, *beams = self._upload(row_starts[beam_rows], *_lay_out(plans))
        seats, slots, offsets, current_block, must_copy, may_copy, targets = beams
        input_ids[inputs] = self._tokens[seats].to(input_ids.dtype)

        parents = self._sources[seats] + offsets  # [N], rows of `table`
        authors = self._authors[:, : table.shape[1]]
        inherited = authors[table_seats[parents]]  # [N, B]
        copied = ((inherited != authors[seats]) | must_copy) & may_copy
        copy_blocks(self._pages, torch.where(copied.bool(), table[parents], targets), targets)
        authors[seats] = inherited.scatter_(1, current_block, slots)

    def _steer(self, logits: Tensor, rows: Tensor, group: list[SearchPlan]) -> Tensor:
        self.guides |= {p.row_ids[0]: Guide(p.spec, self.lexicon) for p in group if p.spec}
        guides, widths = [self.guides[p.row_ids[0]] for p in group], [p.width for p in group]
        with gpu_sync_allowed():
            records = steered_step(logits, rows, guides, widths, group[0].rules)
        return upload(torch.from_numpy(records), self._device)

    def _upload(self, *arrays: NDArray[np.generic]) -> list[Tensor]:
        """In one transfer, as int64."""
        flat = np.concatenate([array.ravel() for array in arrays], dtype=np.int64)
        parts = upload(torch.from_numpy(flat), self._device).split([a.size for a in arrays])
        return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


def _lay_out(plans: Sequence[SearchPlan]) -> list[NDArray[np.generic]]:
    """One table of every slot's blocks, and what `feed` needs to know about each beam row."""
    sizes = np.array([plan.blocks.shape for plan in plans])  # slots, blocks
    starts = np.cumsum(sizes[:, 0]) - sizes[:, 0]
    table = np.zeros((sizes[:, 0].sum(), sizes[:, 1].max()), np.int64)
    for plan, start, (height, blocks) in zip(plans, starts, sizes, strict=True):
        table[start : start + height, :blocks] = plan.blocks
    table_seats = np.concatenate([plan.seats[: len(plan.blocks)] for plan in plans])

    counts = np.array([len(plan.row_ids) - 1 for plan in plans])
    search = np.repeat(np.arange(len(plans)), counts)  # [N]
    slots = np.concatenate([np.arange(1, 1 + count) for count in counts])
    offsets = starts[search]
    staying = (counts - [plan.joining for plan in plans])[search]
    filled = np.array([plan.filled_blocks for plan in plans])[search]
    return [
        table,
        table_seats,
        table_seats[offsets + slots],
        slots[:, None],
        offsets,
        sizes[search, 1:] - 1,
        (slots > staying)[:, None],  # a joining row's blocks and authors are left over
        np.arange(table.shape[1]) < filled[:, None],
        table[offsets + slots],
    ]
