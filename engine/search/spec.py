"""Everything that defines one search, apart from the model and its prompt."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from engine.search.steering.closed_set import ClosedSet

EarlyStopping = bool | Literal["never"]


@dataclass(frozen=True)
class Rules:
    """What one step may choose. Searches with equal rules are stepped in one batch."""

    stop_tokens: frozenset[int] = frozenset()
    banned: frozenset[int] = frozenset()
    allowed: frozenset[int] | None = None  # None allows all that is not banned
    steered: bool = False  # the host has a say, so this step reads from the device


class Hotword(NamedTuple):
    tokens: tuple[int, ...]  # one way to write it
    worth: float  # in nats, for the whole of it
    word: int = 0  # the same for all the ways to write one


@dataclass(frozen=True)
class Steering:
    """What a search asks for beyond the most probable pairs. docs/search.md defines each field."""

    prefix: tuple[int, ...] = ()
    space_after_prefix: bool = False
    choices: ClosedSet = field(default_factory=ClosedSet)  # without their stop token
    grammar: str = ""  # in llguidance's Lark
    hotwords: tuple[Hotword, ...] = ()
    banned_words: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    no_repeat_ngram_size: int = 0
    distinct: bool = False
    diversity_rate: float = 0.0
    margin: float | None = None

    @property
    def reads_text(self) -> bool:
        words = self.hotwords or self.banned_words or self.distinct
        return bool(words or self.grammar or self.stop or self.space_after_prefix)

    def applies_at(self, step: int) -> bool:
        """After a prefix, a search with nothing else to steer goes on as a plain one."""
        if step < len(self.prefix) + self.space_after_prefix:
            return True
        words = self.hotwords or self.banned_words or self.distinct or self.stop
        numbers = self.no_repeat_ngram_size or self.diversity_rate or self.margin
        return bool(words or numbers or self.choices or self.grammar)


@dataclass(frozen=True)
class SearchSpec:
    """Steps count from 0: step `t` chooses generated token `t`."""

    widths: tuple[int, ...]
    max_tokens: int
    rules: Rules = Rules()
    first_rules: Rules | None = None  # replaces `rules` at step 0
    length_penalty: float = 1.0
    early_stopping: EarlyStopping = False
    min_tokens: int = 0  # before a stop token
    steering: Steering = field(default_factory=Steering)
    plain: bool = True  # if not, repeats earn nothing, loops rank last and hotwords' bonuses count
    pace: int | None = None  # more tokens than anyone could have spoken

    def width(self, step: int) -> int:
        return self.widths[min(step, len(self.widths) - 1)]

    def rules_at(self, step: int) -> Rules:
        rules = self.first_rules if step == 0 and self.first_rules else self.rules
        steering = self.steering
        # Whoever says exactly what may be written overrules the model's own masks.
        dictated = bool(step < len(steering.prefix) or steering.choices or steering.grammar)
        return _adjusted(rules, dictated, step < self.min_tokens, steering.applies_at(step))

    def score(self, logprob: float, length: int) -> float:
        return float(logprob / length**self.length_penalty)

    @property
    def beams_kept(self) -> int:
        return self.width(self.max_tokens - 1)

    @property
    def widths_fed(self) -> list[int]:
        """How many beams feed each generated token back to the model. The last is never fed."""
        return [self.width(step) for step in range(self.max_tokens - 1)]

    @property
    def peak_rows(self) -> int:
        """The most rows that one forward pass needs, greedy's included."""
        return 1 + max(self.widths[: self.max_tokens - 1], default=0)


@lru_cache(maxsize=64)
def _adjusted(rules: Rules, unmasked: bool, must_go_on: bool, steered: bool) -> Rules:
    if unmasked:
        rules = Rules(rules.stop_tokens)
    banned = rules.banned | rules.stop_tokens if must_go_on else rules.banned
    return replace(rules, banned=banned, steered=steered)
