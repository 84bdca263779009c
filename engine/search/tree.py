"""A search's history on the host: its finished beams, when it ends, and any path through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from engine.search.record import GAVE_UP, UNFINISHED, Record
from engine.search.spec import SearchSpec

# Only greedy is ever "blocked": it came to a point where the options allowed no token.
FinishReason = Literal["stop", "length", "blocked"]


@dataclass(frozen=True)
class Hypothesis:
    token_ids: list[int]
    token_logprobs: list[float]
    logprob: float
    score: float
    finish_reason: FinishReason
    joints: tuple[int, ...] = ()  # where each later segment starts, if it is several joined


class Leaf(NamedTuple):
    """Where a path ends: a column of one step's record."""

    step: int
    column: int
    score: float
    finish_reason: FinishReason


class Tree:
    """Takes a search's records in order. Greedy and the beams end independently."""

    def __init__(self, spec: SearchSpec) -> None:
        self.spec = spec
        self.records: list[Record] = []
        self.finished: list[Leaf] = []  # best first
        self.beams_done = False
        self.greedy_leaf: Leaf | None = None
        self.greedy_obeys = True  # False if it ended short of what the options demand
        self.gave_up = False  # on a pattern that proved too complex
        self._answers: dict[int, Leaf] = {}  # of steered steps, by their marks

    @property
    def done(self) -> bool:
        return self.beams_done and self.greedy_leaf is not None

    @property
    def rows_fed(self) -> int:
        """The beams that went through the model, summed over the steps. Greedy is not counted."""
        pairs = pairwise(self.records)
        return sum(fed.live.stop - fed.live.start for fed, then in pairs if then.width)

    def add(self, record: Record) -> None:
        step = len(self.records)
        if self.beams_done:
            record = Record.cut(record.data, 0)  # an engine that runs ahead sends one step more
        self.records.append(record)
        stop_tokens = self.spec.rules_at(step).stop_tokens
        is_last = step == self.spec.max_tokens - 1

        mark = 0 if record.marks is None else record.marks[0]
        if mark == GAVE_UP:
            self.gave_up, self.finished, self.beams_done = True, [], True

        if self.greedy_leaf is None:
            if record.totals[0] == -np.inf:
                self.greedy_leaf = self.leaf(max(step - 1, 0), 0, "blocked")
                self.greedy_obeys = False
            elif record.tokens[0] in stop_tokens or mark > 0:
                self.greedy_leaf = self.leaf(step, 0, "stop")
            elif is_last:
                self.greedy_leaf = self.leaf(step, 0, "length")
                self.greedy_obeys = bool(mark != UNFINISHED)

        if not self.beams_done:
            ended = [self.leaf(step, column, "stop") for column in record.stopped(stop_tokens)]
            if is_last:
                ended += self.live_leaves(step)
            if ended:
                self._finish(ended, record)
            self.beams_done = is_last or not self._can_improve(record, length=step + 1)

    def beams(self) -> list[Hypothesis]:
        return self.paths(self.finished)

    def greedy(self) -> Hypothesis:
        assert self.greedy_leaf is not None, "the search has not ended"
        return self.paths([self.greedy_leaf])[0]

    def leaf(self, step: int, column: int, reason: FinishReason = "length") -> Leaf:
        total = float(self.records[step].totals[column])
        return Leaf(step, column, self.spec.score(total, step + 1), reason)

    def live_leaves(self, step: int, limit: int | None = None) -> list[Leaf]:
        live = self.records[step].live
        return [self.leaf(step, column) for column in range(live.start, live.stop)[:limit]]

    def paths(self, leaves: Sequence[Leaf]) -> list[Hypothesis]:
        """Walk from each leaf to the root, all at once."""
        ends = np.array([leaf.step for leaf in leaves], dtype=int)
        columns = np.array([leaf.column for leaf in leaves], dtype=int)
        tokens = np.zeros((len(leaves), ends.max(initial=0) + 1), dtype=int)
        logprobs = np.zeros(tokens.shape)
        for step in range(ends.max(initial=-1), -1, -1):
            record, reached = self.records[step], ends >= step
            here = columns[reached]
            tokens[reached, step] = record.tokens[here]
            logprobs[reached, step] = record.logprobs[here]
            columns[reached] = record.parents[here] + 1  # greedy's parent is -1: its own column
        return [
            Hypothesis(
                token_ids=tokens[index, : leaf.step + 1].tolist(),
                token_logprobs=logprobs[index, : leaf.step + 1].tolist(),
                logprob=float(self.records[leaf.step].totals[leaf.column]),
                score=leaf.score,
                finish_reason=leaf.finish_reason,
            )
            for index, leaf in enumerate(leaves)
        ]

    def _finish(self, ended: list[Leaf], record: Record) -> None:
        leaves = self.finished + ended
        if (marks := record.marks) is not None:
            self._answers |= {int(marks[leaf.column]): leaf for leaf in ended if marks[leaf.column]}
            leaves = list(self._answers.values())
        self.finished = sorted(leaves, key=lambda leaf: -leaf.score)[: self.spec.beams_kept]

    def _can_improve(self, record: Record, length: int) -> bool:
        spec = self.spec
        if record.live.stop == record.live.start:
            return False
        if len(self.finished) < spec.beams_kept:
            return True
        if spec.early_stopping is True:
            return False
        if spec.early_stopping == "never" and spec.length_penalty > 0:
            length = spec.max_tokens
        return spec.score(float(record.totals[1]), length) > self.finished[-1].score
