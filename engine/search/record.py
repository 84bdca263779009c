"""What one step chose, on the host: the unit in which a search is streamed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Greedy's marks, besides 0 for going on and 1 for having ended.
UNFINISHED = -1  # max_tokens cut it off before it satisfied the pattern
GAVE_UP = -2  # the pattern proved too complex, which ends the whole search

STEERED_ROWS = 6


@dataclass(frozen=True)
class Record:
    """One search's part of `Choices.pack()`: int32 [4, 1 + 2w], in the same column order.

    A steered step adds a row of `marks`, and one of bonuses.
    """

    data: NDArray[np.int32]

    @classmethod
    def cut(cls, packed: NDArray[np.int32], width: int) -> "Record":
        """Drop the columns that only pad this search to its batch's width."""
        padded = packed.shape[1] // 2
        parts = (packed[:, : 1 + width], packed[:, 1 + padded : 1 + padded + width])
        return cls(np.concatenate(parts, axis=1))

    @property
    def width(self) -> int:
        return int(self.data.shape[1]) // 2

    @property
    def parents(self) -> NDArray[np.int32]:
        return self.data[0, :]

    @property
    def tokens(self) -> NDArray[np.int32]:
        return self.data[1, :]

    @property
    def logprobs(self) -> NDArray[np.float32]:
        return self.data[2, :].view(np.float32)

    @property
    def totals(self) -> NDArray[np.float32]:
        return self.data[3, :].view(np.float32)

    @property
    def marks(self) -> NDArray[np.int32] | None:
        """For a beam, the number of the answer that it completes, or 0.

        It replaces any finished beam with the same number.
        """
        return self.data[4, :] if len(self.data) > 4 else None

    def bonus(self, column: int) -> float:
        """What hotwords have earned that path, in nats."""
        return float(self.data[5].view(np.float32)[column]) if len(self.data) > 5 else 0.0

    @property
    def live(self) -> slice:
        """The columns of the beams that live on, best first. The beam of rank r is in 1 + r."""
        return slice(1, 1 + int(np.isfinite(self.totals[1 : 1 + self.width]).sum()))

    def stopped(self, stop_tokens: frozenset[int]) -> list[int]:
        """The columns of the beams that this step finished."""
        first = 1 + self.width
        if self.marks is not None:
            return [first + at for at in np.flatnonzero(self.marks[first:]).tolist()]
        tokens = enumerate(self.tokens[first:].tolist(), start=first)
        return [at for at, token in tokens if token in stop_tokens and np.isfinite(self.totals[at])]
