import pytest
import torch
from hypothesis import given, settings

from engine.search.record import Record
from engine.search.spec import Rules, SearchSpec
from engine.search.step import beam_step
from tests.search.steered import run_together
from tests.search.toy import Toy, assert_tree_is_right, batches


@settings(max_examples=300)
@given(batches())
def test_a_batch_of_searches_equals_the_reference(pairs):
    for (model, _), tree in zip(pairs, run_together(pairs), strict=True):
        assert_tree_is_right(tree, model)


@pytest.mark.parametrize("widths", [(1024,), (1, 128), (6, 8, 128), (64, 1, 64)])
@pytest.mark.parametrize("levels", [0, 3])
def test_wide_schedules_equal_the_reference(widths, levels):
    stops = frozenset({5, 1999})
    model = Toy(1, 2000, levels, stops)
    (tree,) = run_together([(model, SearchSpec(widths, 4, Rules(stops)))])
    assert len(tree.beams()) == widths[-1]
    assert_tree_is_right(tree, model)


def test_stop_tokens_finish_beams_and_the_full_width_lives_on():
    logits = torch.tensor([[9.0, 8, 7, 3, 2, 1, 0]])
    stops = frozenset({0, 1, 4})
    choices = beam_step(logits, torch.zeros(1, 2, dtype=int), torch.zeros(1, 2), 3, Rules(stops))
    record = Record(choices.pack()[0].numpy())
    assert record.tokens[record.live].tolist() == [2, 3, 5]
    assert record.tokens[record.stopped(stops)].tolist() == [0, 1]


def test_a_mask_reaches_an_unlikely_token_and_leaves_its_logprob_alone():
    logits = -torch.arange(1000, dtype=torch.bfloat16)[None] / 64
    rules = Rules(allowed=frozenset({500}))
    choices = beam_step(logits, torch.zeros(1, 2, dtype=int), torch.zeros(1, 2), 4, rules)
    record = Record(choices.pack()[0].numpy())
    assert record.tokens[record.live].tolist() == [500]
    assert record.logprobs[:2].tolist() == [logits.float().log_softmax(-1)[0, 500]] * 2
