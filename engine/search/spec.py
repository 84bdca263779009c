"""Everything that defines one search, apart from the model and its prompt."""

from dataclasses import dataclass
from typing import Literal

EarlyStopping = bool | Literal["never"]


@dataclass(frozen=True)
class Rules:
    """What one step may choose. Searches with equal rules are stepped in one batch."""

    stop_tokens: frozenset[int] = frozenset()
    banned: frozenset[int] = frozenset()
    allowed: frozenset[int] | None = None  # None allows all that is not banned


@dataclass(frozen=True)
class SearchSpec:
    """Steps count from 0: step `t` chooses generated token `t`."""

    widths: tuple[int, ...]
    max_tokens: int
    rules: Rules = Rules()
    first_rules: Rules | None = None  # replaces `rules` at step 0
    length_penalty: float = 1.0
    early_stopping: EarlyStopping = False

    def width(self, step: int) -> int:
        return self.widths[min(step, len(self.widths) - 1)]

    def rules_at(self, step: int) -> Rules:
        return self.first_rules if step == 0 and self.first_rules else self.rules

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
