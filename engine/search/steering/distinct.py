"""Keeps one beam for each sequence of words.

A comma costs a token, so two beams that spell the same words rarely do so at the same step. Each
beam therefore carries a trail of what it spelled lately, and at what log-probability.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

MEMORY = 8  # spellings in a trail; variants meet at the first word after they part

Trail = tuple[tuple[Hashable, float], ...]


def extended(trail: Trail, spelling: Hashable, total: float) -> Trail:
    """A mark that takes several tokens leads back to the spelling from before its first byte."""
    for index in reversed(range(len(trail))):
        if trail[index][0] == spelling:
            return trail[: index + 1]
    return (*trail[1 - MEMORY :], (spelling, total))


class Rivals:
    """One step's verdicts. Ask about the candidates in order, best first."""

    def __init__(self, trails: Sequence[Trail]) -> None:
        self._trails = trails
        self._passed: dict[Hashable, list[tuple[int, float]]] = defaultdict(list)
        for parent, trail in enumerate(trails):
            for spelling, total in trail:
                self._passed[spelling].append((parent, total))
        self._taken: set[Hashable] = set()
        self._outdone: set[int] = set()

    def admit(self, parent: int, trail: Trail) -> bool:
        spelling, total = trail[-1]
        if parent in self._outdone or spelling in self._taken:
            return False
        if trail[-1] not in self._trails[parent]:  # it has spelled something new
            rivals = [pair for pair in self._passed[spelling] if pair[0] not in self._outdone]
            if any(theirs >= total for _, theirs in rivals):
                return False
            # They wrote the same words in fewer tokens but less well, and this beam will follow.
            self._outdone.update(rival for rival, _ in rivals)
        self._taken.add(spelling)
        return True
