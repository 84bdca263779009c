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
        [Hypothesis([token], [value], value, value, "stop") for token, value in enumerate(values)]
        for values in logprobs
    ]
    found = [join(parts, SearchSpec((1,), 1)) for parts in best_sequences(segments, count)]
    assert [path.logprob for path in found] == sorted(map(sum, product(*logprobs)))[::-1][:count]
    assert len({tuple(path.token_ids) for path in found}) == len(found)


def test_a_cut_segment_makes_the_whole_cut():
    parts = [Hypothesis([1, 2], [-1, -1], -2, -1, "length"), Hypothesis([3], [-4], -4, -4, "stop")]
    whole = Hypothesis([1, 2, 3], [-1, -1, -4], -6, -2, "length", joints=(2,))
    assert join(parts, SearchSpec((1,), 2)) == whole
