"""The probability that a word is right, from what the search already knows about it."""

import math
from collections.abc import Sequence

# A logistic regression on `evidence`. `python -m benchmarks.confidence` fits and checks it.
WEIGHTS = (-1.25, 0.52, 0.31, 0.21, 0.53)


def evidence(
    own: Sequence[float], around: Sequence[float], mean: float, agreement: float | None
) -> list[float]:
    """From the log-probabilities of the word's tokens, of its neighbours, and of its whole text.

    A lone beam has no `agreement`, and the word's own probability then stands in for it.
    """
    lowest = math.exp(min(own))
    return [
        1.0,
        _log_odds(lowest),
        _log_odds(lowest if agreement is None else agreement),
        _log_odds(math.exp(min(around, default=min(own)))),
        _log_odds(math.exp(mean)),
    ]


def confidence(values: Sequence[float]) -> float:
    return 1 / (1 + math.exp(-sum(w * x for w, x in zip(WEIGHTS, values, strict=True))))


def _log_odds(probability: float) -> float:
    bounded = min(max(probability, 1e-3), 1 - 1e-3)
    return math.log(bounded / (1 - bounded))
