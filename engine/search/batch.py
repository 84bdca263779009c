"""Lays out the searches of one forward pass for `beam_step`."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.search.spec import Rules

# A group is padded to its widest search, so the very wide are kept apart from the rest.
_WIDE = 64


def group_searches[T](
    searches: Iterable[T], shape: Callable[[T], tuple[Rules, int]]
) -> list[list[T]]:
    """Sort searches, by their rules and their most beams in or out, into calls of the step.

    One model's searches differ in their rules only on their first step, so groups are few.
    """
    groups: dict[tuple[Rules, bool], list[T]] = {}
    for search in searches:
        rules, beams = shape(search)
        groups.setdefault((rules, beams > _WIDE), []).append(search)
    return list(groups.values())


def padded(
    rows: Sequence[ArrayLike], fill: float, dtype: type[np.generic], columns: int = 2
) -> NDArray[np.generic]:
    """Stack ragged rows. There are at least two columns: greedy, and one beam that may be void."""
    arrays = [np.asarray(row) for row in rows]
    table = np.full((len(arrays), max(columns, *map(len, arrays))), fill, dtype)
    for index, row in enumerate(arrays):
        table[index, : len(row)] = row
    return table
