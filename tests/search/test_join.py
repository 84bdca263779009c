from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from engine.search.join import best_sequences, join
from engine.search.spec import SearchSpec
from engine.search.tree import Hypothesis


@given(
    st.lists(st.lists(st.integers(-20, 0), min_size=1, max_size=5), max_size=4), st.integers(1, 12)
)
def test_the_best_sequences_are_those_that_brute_force_finds(logprobs, count):
    segments = [
        [
            Hypothesis([token], [value], value, value, "stop")
            for token, value in enumerate(sorted(values)[::-1])
        ]
        for values in logprobs
    ]
    spec = SearchSpec((count,), 1)
    found = [join(parts, spec) for parts in best_sequences(segments, spec)]
    assert [path.logprob for path in found] == sorted(map(sum, product(*logprobs)))[::-1][:count]
    assert len({tuple(path.token_ids) for path in found}) == len(found)


def test_a_cut_segment_makes_the_whole_cut():
    parts = [Hypothesis([1, 2], [-1, -1], -2, -1, "length"), Hypothesis([3], [-4], -4, -4, "stop")]
    whole = Hypothesis([1, 2, 3], [-1, -1, -4], -6, -2, "length", joints=(2,))
    assert join(parts, SearchSpec((1,), 2)) == whole


def test_a_likelier_beam_that_says_less_does_not_lead_the_whole():
    full = Hypothesis([1, 2, 3, 4], [-1] * 4, -4, -1, "stop")
    short = Hypothesis([1], [-2], -2, -2, "stop")
    flawed = Hypothesis([1, 2], [-0.1] * 2, -0.2, -0.1, "stop", flaw="incomplete")
    ways = best_sequences([[full, short, flawed]] * 2, SearchSpec((4,), 4))
    assert ways[0] == [full, full]
    assert not any(flawed in way for way in ways)
