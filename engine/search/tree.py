"""A search's history on the host: its finished beams, when it ends, and any path through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from engine.search.loops import History
from engine.search.record import GAVE_UP, UNFINISHED, Record
from engine.search.spec import SearchSpec

# Only greedy is ever "blocked": it came to a point where the options allowed no token.
FinishReason = Literal["stop", "length", "blocked"]
Flaw = Literal["loop", "incomplete"]


@dataclass(frozen=True)
class Hypothesis:
    token_ids: list[int]
    token_logprobs: list[float]
    logprob: float
    score: float
    finish_reason: FinishReason
    joints: tuple[int, ...] = ()  # where each later segment starts, if it is several joined
    bonus: float = 0.0  # for its hotwords
    flaw: Flaw | None = None


class Leaf(NamedTuple):
    """Where a path ends: a column of one step's record."""

    step: int
    column: int
    score: float
    finish_reason: FinishReason
    bonus: float = 0.0
    is_loop: bool = False

    @property
    def order(self) -> tuple[bool, float]:
        """Sorts the best first."""
        return self.is_loop, -self.score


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
        self._histories: dict[tuple[int, int], History] = {}  # by step and column, on demand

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
            elif is_last or self._runs_away(step, 0):
                self.greedy_leaf = self.leaf(step, 0, "length")
                self.greedy_obeys = bool(mark != UNFINISHED)

        if not self.beams_done:
            ended = [self.leaf(step, column, "stop") for column in record.stopped(stop_tokens)]
            live = range(record.live.start, record.live.stop)
            is_last = is_last or all(self._runs_away(step, column) for column in live)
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
        record, spec = self.records[step], self.spec
        total, length = float(record.totals[column]), step + 1
        if spec.plain:
            return Leaf(step, column, spec.score(total, length), reason)
        history = self._history(step, column)
        if spec.length_penalty > 0:
            length = min(history.fresh, spec.pace or length)
        # What the model ends by itself, in time, is repetition and no loop.
        if reason == "stop":
            is_loop = step > 0 and self._runs_away(step - 1, int(record.parents[column]) + 1)
        else:
            is_loop = history.is_looping
        bonus = record.bonus(column)
        return Leaf(step, column, spec.score(total + bonus, length), reason, bonus, is_loop)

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
                bonus=leaf.bonus,
                flaw="loop" if leaf.is_loop else None,
            )
            for index, leaf in enumerate(leaves)
        ]

    def _finish(self, ended: list[Leaf], record: Record) -> None:
        leaves = self.finished + ended
        if (marks := record.marks) is not None:
            unnumbered = [leaf for leaf in ended if leaf.is_loop and not marks[leaf.column]]
            self._answers |= {int(marks[leaf.column]): leaf for leaf in ended if marks[leaf.column]}
            leaves = list(self._answers.values()) or (unnumbered if self.spec.pace else [])
        self.finished = sorted(leaves, key=lambda leaf: leaf.order)[: self.spec.beams_kept]

    def _can_improve(self, record: Record, length: int) -> bool:
        spec = self.spec
        if record.live.stop == record.live.start:
            return False
        if len(self.finished) < spec.beams_kept:
            return True
        if spec.early_stopping is True:
            return False
        worst, step = self.finished[-1], length - 1
        if spec.early_stopping == "never" and spec.length_penalty > 0:
            return spec.score(float(record.totals[1]), spec.max_tokens) > worst.score
        live = range(record.live.start, record.live.stop)
        if spec.plain:  # the first is then the best
            live = live[:1]
        return any(self.leaf(step, column).score > worst.score for column in live)

    def _runs_away(self, step: int, column: int) -> bool:
        """Whether that path has outrun human speech, in a loop."""
        pace = self.spec.pace
        return pace is not None and step >= pace and self._history(step, column).is_looping

    def _history(self, step: int, column: int) -> History:
        unknown = []
        while step >= 0 and (step, column) not in self._histories:
            unknown.append((step, column))
            step, column = step - 1, int(self.records[step].parents[column]) + 1
        history = self._histories[step, column] if step >= 0 else History()
        for step, column in reversed(unknown):
            history = history.after(int(self.records[step].tokens[column]))
            self._histories[step, column] = history
        return history
