"""What `Decoder.stream` yields before its result."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from engine.options import Options
from engine.result import Ranking
from engine.search.tree import Tree
from engine.stages import Stage

if TYPE_CHECKING:
    from PIL.Image import Image

    from engine.models.base import Family


@dataclass(frozen=True)
class Prepared:
    """Comes first, once the files are read and a model is chosen."""

    model: str
    thumbnails: Sequence[Sequence["Image"]]  # for each file, of its picture or its frames


@dataclass(frozen=True)
class Loading:
    """Comes whenever a model's start moves on, and once more when it is `done`."""

    model: str
    backend: str
    done: bool
    stage: Stage | None = None  # None once it is done


class Node(NamedTuple):
    """A token of the search tree. `parent` indexes the previous step's `beams`."""

    parent: int
    token_id: int
    token_logprob: float
    logprob: float  # summed from the root


class Draft(NamedTuple):
    text: str
    score: float


@dataclass(frozen=True)
class Step:
    """What one step of one search chose. Its views are worked out only when read."""

    segment: int  # numbers the request's searches, whose steps interleave; see `Ranking.search`
    index: int  # counts generated tokens from 0; at 0 every parent is 0, the prompt
    _tree: Tree = field(repr=False)
    _family: "Family" = field(repr=False)
    # The seconds of a recording that Whisper searches. A later search within them replaces this.
    span: tuple[float, float] = (0, 0)

    @property
    def width(self) -> int:
        """How many beams may live on. 0 once only greedy is left."""
        return self._tree.records[self.index].width

    @property
    def beams(self) -> list[Node]:
        """The beams that live on, best first."""
        live = self._tree.records[self.index].live
        return self._nodes(range(live.start, live.stop))

    @property
    def finished(self) -> list[Node]:
        """The beams that this step finished."""
        stop_tokens = self._tree.spec.rules_at(self.index).stop_tokens
        return self._nodes(self._tree.records[self.index].stopped(stop_tokens))

    @property
    def greedy(self) -> Node | None:
        """Greedy's token, with parent -1, or None once greedy has ended."""
        (node,) = self._nodes([0])
        return node if self._greedy_step == self.index and math.isfinite(node.logprob) else None

    def drafts(self, count: int) -> list[Draft]:
        """The text so far of the best live beams."""
        paths = self._tree.paths(self._tree.live_leaves(self.index, count))
        texts = self._family.vocabulary.texts([path.token_ids for path in paths])
        return [Draft(text, path.score) for text, path in zip(texts, paths, strict=True)]

    def greedy_draft(self) -> Draft:
        (path,) = self._tree.paths([self._tree.leaf(self._greedy_step, 0)])
        return Draft(self._family.vocabulary.texts([path.token_ids])[0], path.score)

    def added_text(self, token_ids: Sequence[int]) -> str | None:
        """What the last token adds to the others' text; None if it ends inside a character."""
        text = self._family.vocabulary.pieces(token_ids)[-1]
        return None if text.endswith("\N{REPLACEMENT CHARACTER}") else text

    def so_far(self, options: Options) -> Ranking:
        """What the search has found by now, as if `max_tokens` ended it. Blocks."""
        from engine.models.base import Found  # these import torch
        from engine.report import Ranker

        tree = copy(self._tree)
        tree.records = list(tree.records)
        last = len(tree.records) - 1
        tree.greedy_leaf = tree.greedy_leaf or tree.leaf(last, 0)
        if not tree.beams_done:
            leaves = sorted(tree.finished + tree.live_leaves(last), key=lambda leaf: leaf.order)
            tree.finished = leaves[: tree.spec.width(last)]
        return Ranking(**Ranker(self._family, options).ranking(Found.in_tree(tree, self.segment)))

    @property
    def _greedy_step(self) -> int:
        end = self._tree.greedy_leaf
        return min(end.step, self.index) if end else self.index

    def _nodes(self, columns: Sequence[int]) -> list[Node]:
        record, at = self._tree.records[self.index], list(columns)
        fields = (record.parents, record.tokens, record.logprobs, record.totals)
        return list(map(Node, *(values[at].tolist() for values in fields)))


Progress = Prepared | Loading | Step
