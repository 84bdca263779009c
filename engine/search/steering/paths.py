"""One beam on the host, and which tokens its own history lets it take."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from engine.search.spec import SearchSpec
from engine.search.steering.closed_set import Trie
from engine.search.steering.distinct import Trail, extended
from engine.search.steering.grammars import Allowed, Pattern
from engine.search.steering.hotwords import Heat
from engine.search.steering.text import Lexicon, Phrases, Text


class Path(NamedTuple):
    tokens: str  # a character for each, so that `in` finds a repeat
    logprob: float  # of the last
    total: float
    text: Text
    grammar: Trie | Pattern | None
    heat: Heat | None
    trail: Trail
    ended: bool = False

    @property
    def merit(self) -> float:
        """What it is selected by."""
        if self.heat is None:
            return self.total
        return self.total + (self.heat.settled if self.ended else self.heat.bonus)

    @property
    def obeys(self) -> bool:
        """Whether it could end here."""
        return self.grammar is None or self.grammar.complete


class Paths:
    """The rules that a beam and greedy both follow."""

    def __init__(self, spec: SearchSpec, lexicon: Lexicon | None) -> None:
        self._spec, self._steering = spec, spec.steering
        self._lexicon = lexicon if spec.steering.reads_text else None
        self._banned = Phrases(banned) if (banned := spec.steering.banned_words) else None

    def root(self) -> Path:
        steering = self._steering
        grammar: Trie | Pattern | None = steering.choices.root() if steering.choices else None
        if steering.grammar:
            assert self._lexicon is not None
            grammar = Pattern.start(steering.grammar, self._lexicon)
        once = not self._spec.plain
        heat = Heat.start(steering.hotwords, once) if steering.hotwords else None
        return Path("", 0.0, 0.0, Text(), grammar, heat, ())

    def allowed(self, path: Path) -> Allowed | None:
        """What the device should rank. None is everything; `extend` may still turn a token down."""
        if len(path.tokens) < len(self._steering.prefix):
            return [self._steering.prefix[len(path.tokens)]]
        if path.grammar is None:
            return None
        allowed = path.grammar.allowed()
        stops = list(self._spec.rules.stop_tokens) if path.obeys else []
        if isinstance(allowed, list):
            return allowed + stops
        allowed[stops] = True
        return allowed

    def extend(self, path: Path, token: int, logprob: float) -> Path | None:
        steering, step = self._steering, len(path.tokens)
        tokens, total = path.tokens + chr(token), float(np.float32(path.total + logprob))
        forced = step < len(steering.prefix)
        piece = self._lexicon.piece(token) if self._lexicon else b""
        if steering.space_after_prefix and step == len(steering.prefix) and piece[:1] != b" ":
            return None
        if token in self._spec.rules.stop_tokens:
            if self._at_banned_word(path.text):
                return None
            return path._replace(tokens=tokens, logprob=logprob, total=total, ended=True)

        size = steering.no_repeat_ngram_size
        if 0 < size <= step and not forced and tokens[-size:] in path.tokens:
            return None
        text = path.text.plus(piece) if piece else path.text
        ended = not forced and step >= self._spec.min_tokens and self._stops(path.text, text)
        if self._banned and self._banned.closed_since(text.words, len(path.text.words)):
            return None
        if (ended or step + 1 == self._spec.max_tokens) and self._at_banned_word(text):
            return None
        return Path(
            tokens,
            logprob,
            total,
            text,
            path.grammar and path.grammar.after(token),
            path.heat and path.heat.after(token, path.text, text),
            extended(path.trail, text.spelling, total) if steering.distinct else (),
            ended,
        )

    def at_risk(self, path: Path) -> bool:
        """It has just spelled a banned word, and is lost unless that grows into a longer one."""
        return len(path.tokens) > len(self._steering.prefix) and self._at_banned_word(path.text)

    def answer(self, path: Path) -> Hashable:
        """Equal for the finished beams of which only the most probable is kept."""
        if self._steering.distinct:
            return path.text.spelling
        if self._steering.grammar:
            return path.text.raw.rstrip(), path.text.partial
        return path.tokens[:-1] if self._steering.choices else path.tokens

    def _at_banned_word(self, text: Text) -> bool:
        return self._banned is not None and self._banned.end(text.words, len(text.words))

    def _stops(self, before: Text, after: Text) -> bool:
        seen = len(before.raw)
        return any(after.raw.find(s, max(seen - len(s) + 1, 0)) >= 0 for s in self._steering.stop)
