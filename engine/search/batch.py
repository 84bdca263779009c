"""Lays out the searches of one forward pass for `beam_step`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.search.spec import Rules

T = TypeVar("T")


def group_by_rules(searches: Iterable[T], rules: Callable[[T], Rules]) -> dict[Rules, list[T]]:
    """One model's searches differ in their rules only on their first step, so groups are few."""
    groups: dict[Rules, list[T]] = {}
    for search in searches:
        groups.setdefault(rules(search), []).append(search)
    return groups


def padded(
    rows: Sequence[ArrayLike], fill: float, dtype: type[np.generic], columns: int = 2
) -> NDArray[np.generic]:
    """Stack ragged rows. There are at least two columns: greedy, and one beam that may be void."""
    arrays = [np.asarray(row) for row in rows]
    table = np.full((len(arrays), max(columns, *map(len, arrays))), fill, dtype)
    for index, row in enumerate(arrays):
        table[index, : len(row)] = row
    return table
