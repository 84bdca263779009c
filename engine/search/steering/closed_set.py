"""A closed set of answers, and the trie through which a search walks it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClosedSet:
    """Sequences of tokens, sorted, and packed so that a large set reaches an engine quickly."""

    tokens: bytes = b""  # int32, one sequence after another
    starts: bytes = b""  # int32, of each sequence and then of the end

    @classmethod
    def of(cls, sequences: Iterable[tuple[int, ...]]) -> Self:
        if not (ordered := sorted(set(sequences))):
            return cls()
        starts = np.cumsum([0, *map(len, ordered)], dtype=np.int32)
        return cls(np.fromiter(chain.from_iterable(ordered), np.int32).tobytes(), starts.tobytes())

    def __len__(self) -> int:
        return max(len(self.starts) // 4 - 1, 0)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        tokens, starts = (array.tolist() for array in self._arrays())
        return (tuple(tokens[start:end]) for start, end in pairwise(starts))

    def longest(self) -> list[int]:
        tokens, starts = self._arrays()
        index = np.diff(starts).argmax()
        return tokens[starts[index] : starts[index + 1]].tolist()

    def root(self) -> "Trie":
        return Trie(*self._arrays(), depth=0)

    def _arrays(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        return np.frombuffer(self.tokens, np.int32), np.frombuffer(self.starts, np.int32)


class Trie:
    """The sequences that share their first `depth` tokens. It grows only where a search goes."""

    def __init__(self, tokens: NDArray[np.int32], starts: NDArray[np.int32], depth: int) -> None:
        self._tokens, self._starts, self._depth = tokens, starts, depth
        self.complete = starts.item(1) - starts.item(0) == depth  # the shortest sorts first

    def allowed(self) -> list[int]:
        return list(self._branches)

    def after(self, token: int) -> "Trie":
        first, last = self._branches[token]
        return Trie(self._tokens, self._starts[first : last + 1], self._depth + 1)

    @cached_property
    def _branches(self) -> dict[int, tuple[int, int]]:
        """For each next token, the range of the sequences that go on with it."""
        first, count = int(self.complete), len(self._starts) - 1
        if first == count:
            return {}
        if first + 1 == count:  # most nodes are such, and NumPy's overhead would dominate
            return {self._tokens.item(self._starts.item(first) + self._depth): (first, count)}
        following = self._tokens[self._starts[first:-1] + self._depth]
        tokens, places = np.unique(following, return_index=True)
        return dict(
            zip(tokens.tolist(), pairwise([*(first + places).tolist(), count]), strict=True)
        )
