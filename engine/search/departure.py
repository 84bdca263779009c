"""Where greedy and the beams parted."""

import numpy as np

from engine.search.tree import Tree


def greedy_left_at(tree: Tree) -> int | None:
    """The first step, from 1, after which no beam held greedy's tokens. None if there is none."""
    assert tree.greedy_leaf is not None, "the search has not ended"
    last, rank = tree.greedy_leaf.step, 0
    for step, record in enumerate(tree.records[: last + 1]):
        if record.width == 0:  # the beams ended first
            break
        # Its last token may be a stop token, which is among the best pairs and does not live on.
        columns = slice(1, None) if step == last else record.live
        same = (record.parents[columns] == rank) & (record.tokens[columns] == record.tokens[0])
        same &= np.isfinite(record.totals[columns])
        if not same.any():
            return step + 1
        rank = int(same.argmax())
    return None
