"""How probability is spread over the texts that a search found."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from engine.result import Beam, Choice, ChoiceSet


class Odds:
    """Equal texts are merged. Sums stay logarithms, as a long text's probability underflows."""

    def __init__(self, found: Iterable[tuple[str, float]]) -> None:
        self.logprobs: dict[str, float] = {}
        for text, logprob in found:
            self.logprobs[text] = float(np.logaddexp(self.logprobs.get(text, -math.inf), logprob))
        self._log_total = float(np.logaddexp.reduce(list(self.logprobs.values())))

    @property
    def total(self) -> float:
        return min(1.0, math.exp(self._log_total))  # float32 can round a sum past 1

    def share(self, text: str) -> float:
        return math.exp(self.logprobs[text] - self._log_total)

    def lead(self, text: str) -> float | None:
        """Nats by which `text` is likelier than the likeliest other, if there is one."""
        others = [logprob for other, logprob in self.logprobs.items() if other != text]
        return self.logprobs[text] - max(others) if others else None


def choice_set(beams: Sequence[Beam], choices: Sequence[str]) -> ChoiceSet:
    """A beam that was cut off is no choice, and nor is the tokenless one that silence gives."""
    odds = Odds((b.text, b.logprob) for b in beams if b.finish_reason == "stop" and b.token_ids)
    found = [
        Choice(text=text, logprob=logprob, probability=math.exp(logprob), share=odds.share(text))
        for text, logprob in sorted(odds.logprobs.items(), key=lambda pair: -pair[1])
    ]
    not_reached = max(0, len({choice.strip() for choice in choices}) - len(found))
    return ChoiceSet(found=found, total=odds.total, exact=not not_reached, not_reached=not_reached)
