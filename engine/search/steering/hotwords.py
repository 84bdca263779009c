"""A bonus for writing a hotword. It builds up token by token, and only a whole word keeps it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.search.spec import Hotword
from engine.search.steering.text import Text

Lifts = tuple[NDArray[np.int64], NDArray[np.float32]]  # tokens, and the most that each can add


@dataclass(eq=False)
class _Node:
    credit: float = 0  # for coming this far
    worth: float = 0  # of the hotword that ends here, if one does
    children: dict[int, "_Node"] = field(default_factory=dict)

    @cached_property
    def lifts(self) -> Lifts:
        credits = [child.credit for child in self.children.values()]
        return np.array(list(self.children), np.int64), np.array(credits, np.float32)


class Heat(NamedTuple):
    """One beam's progress through the hotwords."""

    root: _Node
    kept: float = 0  # for the whole words behind it
    matches: tuple[tuple[_Node, float], ...] = ()  # under way, each with `kept` at its start

    @classmethod
    def start(cls, hotwords: Iterable[Hotword]) -> "Heat":
        root = _Node()
        for tokens, worth in hotwords:
            node = root
            for count, token in enumerate(tokens, start=1):
                node = node.children.setdefault(token, _Node())
                node.credit = max(node.credit, worth * count / len(tokens))
            node.worth = max(node.worth, worth)
        return cls(root)

    @property
    def bonus(self) -> float:
        return max([self.kept, *(base + node.credit for node, base in self.matches)])

    @property
    def settled(self) -> float:
        """The bonus if the word ends here, and so the most that any token without a lift leaves."""
        return max([self.kept, *(base + node.worth for node, base in self.matches)])

    def lifts(self) -> list[Lifts]:
        return [self.root.lifts, *(node.lifts for node, _ in self.matches)]

    def after(self, token: int, before: Text, after: Text) -> "Heat":
        matches = [
            (node.children[token], base) for node, base in self.matches if token in node.children
        ]
        if before.in_word and not after.words.startswith(" ", len(before.words)):
            return Heat(self.root, self.kept, tuple(matches))
        kept = self.settled
        if token in self.root.children:
            matches.append((self.root.children[token], kept))
        return Heat(self.root, kept, tuple(matches))
