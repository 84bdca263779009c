from hypothesis import given

from engine.search.departure import greedy_left_at
from tests.search.test_step import run_together
from tests.search.toy import batches


@given(batches())
def test_greedy_leaves_at_the_first_step_that_keeps_no_copy_of_it(pairs):
    for tree in run_together(pairs):
        tokens, missed = tree.greedy().token_ids, []
        for step, record in enumerate(tree.records[: len(tokens)]):
            stopped = record.stopped(tree.spec.rules_at(step).stop_tokens)
            kept = tree.paths(tree.live_leaves(step) + [tree.leaf(step, at) for at in stopped])
            if record.width and tokens[: step + 1] not in [path.token_ids for path in kept]:
                missed.append(step + 1)
        assert greedy_left_at(tree) == min(missed, default=None)
