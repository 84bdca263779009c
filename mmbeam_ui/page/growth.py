"""A search's tree, one level for each step, as the page draws it and an export stores it."""

from typing import NamedTuple

from engine import Node, Step
from engine.received import Frozen

_LONGEST_CHARACTER = 8  # in tokens; beyond this, the model is writing bytes that are not text


class Twig(NamedTuple):
    parent: int  # indexes the previous level's `beams`; greedy's is -1
    token_id: int
    text: str  # a character that is split across tokens goes to the one that completes it
    logprob: float


class Level(Frozen):
    width: int
    beams: list[Twig]  # those that live on, best first
    finished: list[Twig]
    greedy: Twig | None


class _Tail(NamedTuple):
    """The end of a path, which is all that the next token's text depends on."""

    spelt: tuple[int, ...] = ()
    unfinished: tuple[int, ...] = ()


class Growth:
    """Takes one search's steps in order. A level costs the same however long the paths are."""

    def __init__(self) -> None:
        self._tails = {0: _Tail(), -1: _Tail()}  # of the last level, by `Twig.parent`
        self._texts: dict[tuple[int, ...], str | None] = {}

    def level(self, step: Step) -> Level:
        beams = [self._grow(step, node) for node in step.beams]
        finished = [self._grow(step, node)[0] for node in step.finished]
        tails = {rank: tail for rank, (_, tail) in enumerate(beams)}
        greedy = None
        if node := step.greedy:
            greedy, tails[-1] = self._grow(step, node)
        self._tails = tails
        twigs = [twig for twig, _ in beams]
        return Level.model_construct(
            width=step.width, beams=twigs, finished=finished, greedy=greedy
        )

    def _grow(self, step: Step, node: Node) -> tuple[Twig, _Tail]:
        before = self._tails[node.parent]
        unfinished = (*before.unfinished, node.token_id)
        tokens = before.spelt + unfinished
        if tokens not in self._texts:
            self._texts[tokens] = step.added_text(tokens)
        text = self._texts[tokens]
        if text is None and len(unfinished) == _LONGEST_CHARACTER:
            text = "\N{REPLACEMENT CHARACTER}"
        tail = _Tail(before.spelt, unfinished) if text is None else _Tail(unfinished)
        return Twig(node.parent, node.token_id, text or "", round(node.token_logprob, 5)), tail
