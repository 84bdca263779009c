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
    word: int | None = None  # that one
    words: set[int] = field(default_factory=set)  # those that end here or further on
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
    # Words that have paid, and pay no more, or a beam would loop on them. None lets them pay again.
    spent: frozenset[int | None] | None = None

    @classmethod
    def start(cls, hotwords: Iterable[Hotword], once: bool) -> "Heat":
        root = _Node()
        for tokens, worth, word in hotwords:
            node = root
            for count, token in enumerate(tokens, start=1):
                node = node.children.setdefault(token, _Node())
                node.credit = max(node.credit, worth * count / len(tokens))
                node.words.add(word)
            if worth > node.worth:
                node.worth, node.word = worth, word
        return cls(root, spent=frozenset() if once else None)

    @property
    def bonus(self) -> float:
        return max([self.kept, *(base + node.credit for node, base in self.matches)])

    @property
    def settled(self) -> float:
        """The bonus if the word ends here, and so the most that any token without a lift leaves."""
        return max([self.kept, *(base + node.worth for node, base in self._paying())])

    def lifts(self) -> list[Lifts]:
        return [self.root.lifts, *(node.lifts for node, _ in self.matches)]

    def after(self, token: int, before: Text, after: Text) -> "Heat":
        matches = [
            (node.children[token], base) for node, base in self.matches if token in node.children
        ]
        kept, spent = self.kept, self.spent
        if not before.in_word or after.words.startswith(" ", len(before.words)):
            kept = self.settled
            if spent is not None:
                spent |= {node.word for node, _ in self._paying()}
            if token in self.root.children:
                matches.append((self.root.children[token], kept))
        if spent:
            matches = [match for match in matches if not match[0].words <= spent]
        return Heat(self.root, kept, tuple(matches), spent)

    def _paying(self) -> list[tuple[_Node, float]]:
        """The matches that are whole words as they stand."""
        spent = self.spent or ()
        return [
            (node, base) for node, base in self.matches if node.worth and node.word not in spent
        ]
