"""A made-up model whose logits depend on the whole prefix, and random searches to run on it."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st

from engine.search.spec import Rules, SearchSpec
from tests import reference


@dataclass(frozen=True)
class Toy:
    seed: int
    vocabulary: int
    levels: int  # few distinct logits make ties; 0 means continuous
    eager_to_stop: frozenset

    def logits(self, prefix):
        # With ties, all rows hold the same values, so that totals tie across parents too.
        random = np.random.default_rng([self.seed, len(prefix), *prefix])
        if self.levels:
            row = random.permutation(np.arange(self.vocabulary) % self.levels).astype(float)
        else:
            row = random.normal(size=self.vocabulary) * 2
        if random.random() < 0.4:
            row[list(self.eager_to_stop)] = row.max()
        return torch.tensor(row, dtype=torch.float32)

    def next_logprobs(self, prefixes):
        return [self.logits(prefix).log_softmax(-1).numpy() for prefix in prefixes]


@st.composite
def batches(draw):
    """Several (model, spec) pairs with one vocabulary and one set of rules."""
    vocabulary = draw(st.sampled_from([3, 5, 40, 128, 129, 300]))
    tokens = st.integers(0, vocabulary - 1)
    stops = draw(st.frozensets(tokens, max_size=3))
    bans = st.frozensets(tokens, max_size=2)
    rules = Rules(stops, draw(bans))
    allowed = st.frozensets(tokens, min_size=1).map(lambda ids: Rules(stops, allowed=ids))
    first_rules = draw(st.none() | allowed | bans.map(lambda ids: Rules(stops, ids)))
    specs = st.builds(
        SearchSpec,
        widths=st.lists(st.integers(1, 9) | st.just(70), min_size=1, max_size=6).map(tuple),
        max_tokens=st.integers(1, 12),
        rules=st.just(rules),
        first_rules=st.just(first_rules),
        length_penalty=st.sampled_from([1.0, 0.0, 0.6, 2.0, -1.0]),
        early_stopping=st.sampled_from([False, True, "never"]),
    )
    models = st.builds(
        Toy, st.integers(0, 999), st.just(vocabulary), st.sampled_from([0, 1, 3]), st.just(stops)
    )
    return draw(st.lists(st.tuples(models, specs), min_size=1, max_size=4))


def assert_tree_is_right(tree, model):
    def plain(path):
        return tuple(path.token_ids), path.logprob, path.score, path.finish_reason

    assert tree.done
    assert list(map(plain, tree.beams())) == reference.beam_search(model.next_logprobs, tree.spec)
    assert plain(tree.greedy()) == reference.greedy(model.next_logprobs, tree.spec)
    for path in [*tree.beams()[:3], tree.greedy()]:
        tokens = path.token_ids
        rows = model.next_logprobs([tokens[:length] for length in range(len(tokens))])
        assert path.token_logprobs == [row[t] for row, t in zip(rows, tokens, strict=True)]
