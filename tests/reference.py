"""Beam search and greedy decoding, written as plainly as possible. Shares no code with the engine.

`next_logprobs` maps a list of token tuples to one row of log-probabilities for each.
"""

from typing import NamedTuple

import numpy as np


class Path(NamedTuple):
    tokens: tuple
    logprob: float
    score: float = 0.0
    reason: str = ""


def masked(row, rules):
    row = np.array(row, dtype=np.float32)
    row[list(rules.banned)] = -np.inf
    if rules.allowed is not None:
        row[[token for token in range(len(row)) if token not in rules.allowed]] = -np.inf
    return row


def rules_for(spec, length):
    return spec.first_rules if length == 1 and spec.first_rules else spec.rules


def ended(path, spec, reason):
    score = float(path.logprob) / len(path.tokens) ** spec.length_penalty
    return path._replace(score=score, reason=reason)


def beam_search(next_logprobs, spec):
    widths = [*spec.widths, *[spec.widths[-1]] * spec.max_tokens][: spec.max_tokens]
    keep = widths[-1]
    live, finished = [Path((), np.float32(0))], []
    for length, width in enumerate(widths, start=1):
        rules = rules_for(spec, length)
        rows = next_logprobs([path.tokens for path in live])
        totals = np.stack(
            [p.logprob + masked(row, rules) for p, row in zip(live, rows, strict=True)]
        )
        order = np.argsort(-totals, axis=None, kind="stable")  # ties: by parent, then by token
        parents, live = live, []
        for rank, index in enumerate(order):
            parent, token = divmod(int(index), totals.shape[1])
            if len(live) == width or totals[parent, token] == -np.inf:
                break
            path = Path((*parents[parent].tokens, token), totals[parent, token])
            if token not in rules.stop_tokens:
                live.append(path)
            elif rank < width:
                finished.append(ended(path, spec, "stop"))
        if length == spec.max_tokens:
            finished += [ended(path, spec, "length") for path in live]
        finished = sorted(finished, key=lambda path: -path.score)[:keep]

        if not live:
            break
        if len(finished) == keep:
            hopeful = spec.early_stopping == "never" and spec.length_penalty > 0
            best_length = spec.max_tokens if hopeful else length
            best = float(live[0].logprob) / best_length**spec.length_penalty
            if spec.early_stopping is True or best <= finished[-1].score:
                break
    return finished


def greedy(next_logprobs, spec):
    path = Path((), np.float32(0))
    for length in range(1, spec.max_tokens + 1):
        rules = rules_for(spec, length)
        row = masked(next_logprobs([path.tokens])[0], rules)
        path = Path((*path.tokens, int(row.argmax())), path.logprob + row.max())
        if path.tokens[-1] in rules.stop_tokens:
            return ended(path, spec, "stop")
    return ended(path, spec, "length")
