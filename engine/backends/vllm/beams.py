"""The worker's side of every search in flight. It never reads from the device.

Shapes: S searches of a group, P and W beams in and out, N rows of a pass, B own blocks.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from engine.backends.vllm.launcher import Array, Launcher
from engine.backends.vllm.outcome import Outcome, SteeredGroup
from engine.backends.vllm.pages import copy_blocks
from engine.backends.vllm.placement import place
from engine.backends.vllm.plan import FIRST_SEAT, ROOT, SCRATCH, VOID, SearchPlan
from engine.search.batch import padded
from engine.search.steering.guide import Guide
from engine.search.steering.text import Lexicon
from engine.search.step import Choices, Dense, Logprobs, Masks, masked_logprobs, masks_for, select

Group = list[SearchPlan]


class Beams:
    """Each pass calls `feed` before the model runs, and `choose` on its logits."""

    def __init__(
        self, pages: Tensor, input_ids: Tensor, logits: Tensor, max_rows: int, max_blocks: int
    ) -> None:
        """`input_ids` is the runner's own buffer, and `logits` a sample of the model's."""
        self._pages, self._input_ids, self._vocabulary = pages, input_ids, logits.shape[1]
        self._device = pages.device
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
        self.launcher = Launcher(self._device)
        self.lexicon: Lexicon | None = None  # arrives before the first search that reads text
        self.guides: dict[str, Guide] = {}  # of steered searches, by their leaders
        self._steps: list[Callable[[Tensor, Outcome], None]] = []

    def feed(self, groups: Sequence[Group], row_of: Mapping[str, int], row_starts: Array) -> None:
        """Upload the whole pass's plan, and give each row its token and its parent's cache."""
        plans = [plan for group in groups for plan in group]
        rows = {p.row_ids[0]: np.array([row_of[row] for row in p.row_ids]) for p in plans}
        jobs = []
        if steered := [plan for plan in plans if plan.chosen is not None]:
            jobs.append(self._plan_seating(steered))
        if fed := [plan for plan in plans if plan.step]:
            jobs.append(self._plan_feed(fed, [row_starts[rows[p.row_ids[0]]] for p in fed]))
        self._steps = [
            self._plan_step(group, [rows[plan.row_ids[0]] for plan in group], len(row_of))
            for group in groups
        ]
        if plans:
            self.launcher.upload()
        for job in jobs:
            job()

    def choose(self, logits: Tensor) -> Outcome:
        outcome = Outcome()
        for step in self._steps:
            step(logits, outcome)
        self._steps = []
        return outcome

    def forget(self, row_ids: Iterable[str]) -> None:
        for row_id in row_ids:
            self.guides.pop(row_id, None)

    def _plan_step(
        self, group: Group, rows: list[Array], batch_size: int
    ) -> Callable[[Tensor, Outcome], None]:
        reading = [p.seats[: len(p.row_ids)] if p.step else (ROOT, ROOT) for p in group]
        if not group[0].rules.steered:
            return self._plan_selection(group, reading, rows, batch_size)
        self.guides |= {p.row_ids[0]: Guide(p.spec, self.lexicon) for p in group if p.spec}
        guides = [self.guides[plan.row_ids[0]] for plan in group]
        own_logits, rows = self._own_logits(rows, batch_size)
        reads = self.launcher.stage(padded(reading, VOID, np.int64))
        by_slot = self.launcher.stage(padded(rows, 0, np.int64))

        def step(logits: Tensor, outcome: Outcome) -> None:
            by_rank = by_slot().gather(1, self._slots[reads()])
            outcome.steered.append(SteeredGroup(group, guides, own_logits(logits), by_rank))

        return step

    def _plan_selection(
        self, group: Group, reading: Sequence[Any], rows: list[Array], batch_size: int
    ) -> Callable[[Tensor, Outcome], None]:
        rules, widths = group[0].rules, [plan.width for plan in group]
        masks = masks_for(rules, self._vocabulary, self._device)
        scan, logprobs, rows = self._plan_scan(group, masks, rows, batch_size)
        beams = 1 + self.launcher.size(max(map(len, reading)) - 1 or 1)
        arrays = self._pad(
            padded(reading, VOID, np.int64, beams),
            padded(rows, 0, np.int64, beams),
            *self._destinations(group, widths),
        )
        job = self.launcher.job(rules, partial(self._select, logprobs, masks), *arrays)

        def step(logits: Tensor, outcome: Outcome) -> None:
            scan(logits)
            outcome.add(group, job()[: len(group)])

        return step

    def _plan_scan(
        self, group: Group, masks: Masks, rows: list[Array], batch_size: int
    ) -> tuple[Callable[[Tensor], None], Callable[[], Logprobs], list[Array]]:
        """The pass over a group's logits, the way to its result, and the group's rows in that."""
        own_logits, rows = self._own_logits(rows, batch_size)
        found: list[Logprobs] = []

        def scan(logits: Tensor) -> None:
            found.append(Dense(masked_logprobs(own_logits(logits), group[0].rules)))

        return scan, found.pop, rows

    def _own_logits(
        self, rows: list[Array], batch_size: int
    ) -> tuple[Callable[[Tensor], Tensor], list[Array]]:
        """Numbers a group's rows afresh, so that only those are normalised."""
        own = np.concatenate(rows)
        if len(own) == batch_size:
            return lambda logits: logits, rows
        staged, ends = self.launcher.stage(own), np.cumsum([len(part) for part in rows])
        return lambda logits: logits[staged()], np.split(np.arange(len(own)), ends[:-1])

    def _select(
        self,
        logprobs: Callable[[], Logprobs],
        masks: Masks,
        reads: Tensor,
        rows: Tensor,
        writes: Tensor,
        widths: Tensor,
    ) -> Tensor:
        slots, width = self._slots[reads], writes.shape[1] - 1  # [S, 1 + P]
        choices = select(logprobs(), rows.gather(1, slots), self._totals[reads], width, masks)
        self._seat(Choices(*(field[:, : 1 + width] for field in choices)), slots, writes, widths)
        return choices.pack()

    def _plan_seating(self, plans: Group) -> Callable[[], None]:
        """For the beams that a steered step chose. They come back from the scheduler."""
        reading = [p.seats[: len(p.blocks)] if p.step > 1 else (ROOT, ROOT) for p in plans]
        beams = 1 + self.launcher.size(max(map(len, reading)) - 1 or 1)
        writes, widths = self._destinations(plans, [len(plan.row_ids) - 1 for plan in plans])
        packed = np.zeros((len(plans), 4, writes.shape[1]), np.int32)
        for own, plan in zip(packed, plans, strict=True):
            assert plan.chosen is not None
            own[:, : len(plan.row_ids)] = plan.chosen

        def seat(packed: Tensor, reads: Tensor, writes: Tensor, widths: Tensor) -> None:
            self._seat(Choices.unpack(packed.int()), self._slots[reads], writes, widths)

        arrays = self._pad(packed, padded(reading, VOID, np.int64, beams), writes, widths)
        return self.launcher.job("seat", seat, *arrays)

    def _destinations(self, plans: Group, widths: list[int]) -> tuple[Array, Array]:
        seats = [plan.seats[: 1 + width] for plan, width in zip(plans, widths, strict=True)]
        columns = 1 + self.launcher.size(max(1, *widths))
        return padded(seats, SCRATCH, np.int64, columns), np.array(widths)[:, None]

    def _seat(self, living: Choices, slots: Tensor, writes: Tensor, widths: Tensor) -> None:
        """Give greedy and each living beam its slot. All are [S, 1 + W], but `slots` [S, 1 + P]."""
        sources = slots.gather(1, living.parents + 1)
        placed = pad(place(sources[:, 1:], widths), (1, 0))
        self._totals[writes] = living.totals
        self._slots[writes] = placed
        seats = writes.gather(1, placed)
        self._tokens[seats] = living.tokens
        self._sources[seats] = sources

    def _plan_feed(self, plans: Group, inputs: list[Array]) -> Callable[[], None]:
        most = max(plan.blocks.shape[1] for plan in plans)
        table, table_seats, *rows = _lay_out(
            plans, min(self.launcher.size(most), self._authors.shape[1])
        )
        # Last to first, so that the row which pads the rest is a leader, and copies nothing.
        rows = [array[::-1] for array in (np.concatenate(inputs), *rows)]
        arrays = *self._pad(table, table_seats), *self._pad(*rows)
        return self.launcher.job("feed", self._feed, *arrays)

    def _feed(self, table: Tensor, table_seats: Tensor, *rows: Tensor) -> None:
        inputs, slots, offsets, current_block, filled_blocks, is_joining = rows  # [N]
        own = offsets + slots  # rows of `table`
        seats, targets = table_seats[own], table[own]
        self._input_ids[inputs] = self._tokens[seats].to(self._input_ids.dtype)

        parents = offsets + self._sources[seats]
        authors = self._authors[:, : table.shape[1]]
        inherited = authors[table_seats[parents]]  # [N, B]
        # A joining row's blocks and authors are left over from another.
        differs = (inherited != authors[seats]) | is_joining[:, None].bool()
        is_filled = torch.arange(table.shape[1], device=self._device) < filled_blocks[:, None]
        self._copy(torch.where(differs & is_filled, table[parents], targets), targets)
        authors[seats] = inherited.scatter_(1, current_block[:, None], slots[:, None])

    def _copy(self, sources: Tensor, targets: Tensor) -> None:
        copy_blocks(self._pages, sources, targets)

    def _pad(self, *arrays: Array) -> list[Array]:
        """Repeats the last entry. A job reads before it writes, so repeats only write the same."""
        count = len(arrays[0])
        entries = np.arange(self.launcher.size(count)).clip(max=count - 1)
        return [array[entries] for array in arrays]


def _lay_out(plans: Group, columns: int) -> list[Array]:
    """One table of every slot's blocks, its seats, and what `_feed` needs to know of each row."""
    sizes = np.array([plan.blocks.shape for plan in plans])  # slots, blocks
    starts = np.cumsum(sizes[:, 0]) - sizes[:, 0]
    table = np.zeros((sizes[:, 0].sum(), columns), np.int64)
    for plan, start, (height, blocks) in zip(plans, starts, sizes, strict=True):
        table[start : start + height, :blocks] = plan.blocks
    table_seats = np.concatenate([plan.seats[: len(plan.blocks)] for plan in plans])

    counts = np.array([len(plan.row_ids) for plan in plans])
    search = np.repeat(np.arange(len(plans)), counts)  # [N]
    slots = np.concatenate([np.arange(count) for count in counts])
    staying = (counts - [plan.joining for plan in plans])[search]
    filled = np.array([plan.filled_blocks for plan in plans])[search]
    return [
        table,
        table_seats,
        slots,
        starts[search],
        sizes[search, 1] - 1,
        filled,
        slots >= staying,
    ]
