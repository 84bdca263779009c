"""One steered search on the host: its beams, and its verdict on the pairs that the device ranks."""

import heapq
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from engine.search.record import GAVE_UP, STEERED_ROWS, UNFINISHED, Record
from engine.search.spec import SearchSpec
from engine.search.steering.distinct import Rivals
from engine.search.steering.grammars import Allowed, PatternError
from engine.search.steering.hotwords import Lifts
from engine.search.steering.paths import Path, Paths
from engine.search.steering.text import Lexicon


class Pair(NamedTuple):
    bound: float  # neither it nor any later pair can be worth more, bonuses included
    parent: int
    token: int
    logprob: float


Child = tuple[int, Path]  # with its parent's rank


class Guide:
    """For each step, call `masks`, then `at_risk`, `offsets` and `lifts`, then `choose`."""

    def __init__(self, spec: SearchSpec, lexicon: Lexicon | None) -> None:
        self.spec, self._paths = spec, Paths(spec, lexicon)
        self.greedy: Path | None = None
        self.beams: list[Path] = []  # best first
        self._step = 0
        self._gave_up = False
        self._answers: dict[Hashable, tuple[int, float]] = {}  # each one's number and best total
        self._best_score = -math.inf  # of the finished beams, with their bonuses

    def masks(self, width: int) -> list[Allowed | None]:
        """For greedy, then each beam. A width of 0 says that the beams are done."""
        try:
            if self._step == 0:
                self.greedy = self._paths.root()
                self.beams = [self.greedy]
            if not width:
                self.beams = []
            paths = (self.greedy, *self.beams)
            return [self._paths.allowed(path) if path else None for path in paths]
        except PatternError:
            self._give_up()
            return []

    def at_risk(self) -> list[int]:
        """The paths that have just spelled a banned word, by their places in `masks`."""
        paths = enumerate((self.greedy, *self.beams))
        return [place for place, path in paths if path and self._paths.at_risk(path)]

    def offsets(self) -> list[float]:
        """For each beam, the most that a token with no lift and no cost could be worth."""
        rate = self.spec.steering.diversity_rate
        return [
            beam.total + (beam.heat.settled if beam.heat else 0) + rate * rank
            for rank, beam in enumerate(self.beams)
        ]

    def lifts(self) -> list[list[Lifts]]:
        return [beam.heat.lifts() if beam.heat else [] for beam in self.beams]

    def choose(self, for_greedy: Iterable[Pair], pairs: Iterable[Pair], width: int) -> Record:
        """Both streams come best first, and are read only as far as needed."""
        columns = np.zeros((STEERED_ROWS, 1 + 2 * width))
        columns[2:4] = -np.inf
        try:
            greedy = self._first(for_greedy)
            live, finished = self._select(pairs, width)
        except PatternError:
            self._give_up()
            greedy, live, finished = None, [], []
        self._step += 1
        is_last = self._step == self.spec.max_tokens

        def write(column: int, parent: int, path: Path, mark: int) -> None:
            token, bonus = ord(path.tokens[-1]), path.heat.settled if path.heat else 0
            columns[:, column] = parent, token, path.logprob, path.total, mark, bonus

        columns[0, 0], columns[4, 0] = -1, GAVE_UP if self._gave_up else 0
        if greedy:
            write(0, -1, greedy, UNFINISHED if is_last and not greedy.obeys else greedy.ended)
        for column, (parent, path) in enumerate(finished, start=1 + width):
            write(column, parent, path, self._number(path))
        for column, (parent, path) in enumerate(live, start=1):
            counts = is_last and path.obeys and self._is_new(path)
            write(column, parent, path, self._number(path) if counts else 0)
        self.greedy = greedy if greedy and not greedy.ended else None
        self.beams = [path for _, path in live]
        data = columns.astype(np.float32).view(np.int32)
        data[[0, 1, 4]] = columns[[0, 1, 4]]
        return Record(data)

    def _first(self, pairs: Iterable[Pair]) -> Path | None:
        if (greedy := self.greedy) is None:
            return None
        last_resort = None
        for pair in pairs:
            path = self._paths.extend(greedy, pair.token, pair.logprob)
            if path and not self._paths.at_risk(path):
                return path
            last_resort = last_resort or path
        return last_resort

    def _select(self, pairs: Iterable[Pair], width: int) -> tuple[list[Child], list[Child]]:
        """The beams that live on, best first, and those that finish."""
        live: list[Child] = []
        finished: dict[Hashable, Child] = {}
        if not self.beams:
            return [], []
        steering = self.spec.steering
        # Choices are few and all wanted, so they are merged only once they have finished.
        merges = steering.distinct and not steering.choices
        rivals = Rivals([beam.trail for beam in self.beams]) if merges else None
        risks_left = width // 2  # so that some beams are sure to survive
        for parent, path in self._by_merit(pairs):
            if path.ended:
                if len(live) + len(finished) < width and self._is_new(path):
                    finished.setdefault(self._paths.answer(path), (parent, path))
                continue
            risky = self._paths.at_risk(path)
            if (risky and not risks_left) or (rivals and not rivals.admit(parent, path.trail)):
                continue
            risks_left -= risky
            live.append((parent, path))
            if len(live) == width:
                break
        live.sort(key=lambda child: -child[1].total)
        return self._within_margin(live, list(finished.values()))

    def _by_merit(self, pairs: Iterable[Pair]) -> Iterator[Child]:
        """A pair may be worth less than its bound, so it waits until no later one can beat it."""
        rate = self.spec.steering.diversity_rate
        waiting: list[tuple[float, int, int, Path]] = []
        for bound, parent, token, logprob in pairs:
            if path := self._paths.extend(self.beams[parent], token, logprob):
                heapq.heappush(waiting, (-(path.merit + rate * parent), parent, token, path))
            while waiting and -waiting[0][0] >= bound:
                _, rank, _, best = heapq.heappop(waiting)
                yield rank, best
        for _, rank, _, best in sorted(waiting):
            yield rank, best

    def _within_margin(
        self, live: list[Child], finished: list[Child]
    ) -> tuple[list[Child], list[Child]]:
        margin, length = self.spec.steering.margin, self._step + 1
        if margin is None:
            return live, finished
        # A finished beam stays in the race, as if it had gone on at its own score.
        pace = self._best_score * length**self.spec.length_penalty
        # One that a ban may yet end must not drop those that are sure to survive.
        safe = (path.merit for _, path in live + finished if not self._paths.at_risk(path))
        floor = max([pace, *safe]) - margin
        live, finished = ([c for c in part if c[1].merit >= floor] for part in (live, finished))
        scores = (self.spec.score(path.merit, length) for _, path in finished)
        self._best_score = max([self._best_score, *scores])
        return live, finished

    def _is_new(self, path: Path) -> bool:
        """Whether no finished beam gives the same answer with at least its probability."""
        known = self._answers.get(self._paths.answer(path))
        return known is None or path.total > known[1]

    def _number(self, path: Path) -> int:
        answer = self._paths.answer(path)
        number, _ = self._answers.get(answer, (len(self._answers) + 1, 0))
        self._answers[answer] = number, path.total
        return number

    def _give_up(self) -> None:
        self.greedy, self.beams, self._gave_up = None, [], True
