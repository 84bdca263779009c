"""Each kernel against torch: on a GPU, or in a process where Triton is interpreted."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.backends.vllm.kernels import INTERPRETED
from engine.backends.vllm.kernels.attention import SharedAttention, Span
from engine.backends.vllm.kernels.copy import copy_blocks_on_device
from engine.backends.vllm.kernels.logits import Scanned, Scanner
from engine.backends.vllm.pages import copy_blocks
from engine.backends.vllm.trials import MismatchError, check_step
from engine.backends.vllm.tuned_beams import TunedBeams
from engine.search.spec import Rules
from engine.search.step import CHUNK, Dense, masked_logprobs, masks_for, select
from tests.backends.vllm.paper import PaperEngine
from tests.search.steered import LEXICON, assert_steered_tree_is_right, steered_batches
from tests.search.toy import batches

DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
EXAMPLES = 25 if INTERPRETED else 6  # on a GPU, each new shape is compiled
PRECISIONS = [torch.float32, torch.float16]
seeds = st.integers(0, 999).map(lambda seed: torch.Generator().manual_seed(seed))


@pytest.fixture(autouse=True, scope="module")
def _tiles_of_a_gpu():
    """Small tiles, so that the interpreter meets the same edges."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine.backends.vllm.kernels.attention.INTERPRETED", False)
        patch.setattr("engine.backends.vllm.kernels.logits._CHUNKS_AT_ONCE", 32)
        patch.setattr("engine.backends.vllm.kernels.copy._WORDS_AT_ONCE", 2048)
        yield


@settings(max_examples=EXAMPLES)
@given(seeds, st.sampled_from([3, 2048, 2500]))
def test_the_copy(seed, words):
    pages = torch.randint(99, (13, 3, words), generator=seed, dtype=torch.int32).transpose(0, 1)
    targets = torch.arange(7, 13).view(2, 3)
    sources = torch.randint(7, (2, 3), generator=seed).where(targets % 3 > 0, targets)
    found = pages.to(DEVICE, copy=True)
    copy_blocks_on_device(found, sources.to(DEVICE), targets.to(DEVICE))
    assert not torch.equal(found.cpu(), pages)
    copy_blocks(pages, sources, targets)
    assert torch.equal(found.cpu(), pages)


def scanned(logits, rules, rows):
    masks, scanner = masks_for(rules, logits.shape[1], DEVICE), Scanner.like(logits, len(logits))
    scanner.scan(logits, rows, masks.is_banned)
    return Scanned(scanner, masks.is_banned), masks


@settings(max_examples=EXAMPLES)
@given(
    seeds,
    st.sampled_from([3, 128, 129, 4096, 9000]),
    st.sampled_from([*PRECISIONS, torch.bfloat16]),
    st.sampled_from([Rules(), Rules(banned=frozenset({0, 2})), Rules(allowed=frozenset({1}))]),
)
def test_the_scan(seed, vocabulary, dtype, rules):
    logits = 9 * torch.randn((5, vocabulary + 7), generator=seed)
    logits[1, 2:4200] = -torch.inf  # a whole tile
    logits = logits.to(DEVICE, dtype)[:, :vocabulary]
    rows = torch.tensor([4, 1, 2], device=DEVICE)
    found, expected = scanned(logits, rules, rows)[0], Dense(masked_logprobs(logits, rules))
    tokens = torch.arange(-(-vocabulary // CHUNK) * CHUNK, device=DEVICE).expand(3, -1)
    values = found.read(rows[:, None], tokens)
    torch.testing.assert_close(values, expected.read(rows[:, None], tokens))
    assert torch.equal(found.peaks(rows), values.unflatten(1, (-1, CHUNK)).amax(-1))


@pytest.mark.parametrize("overflow", [torch.nan, torch.inf])
def test_an_overflow_reaches_greedys_total(overflow):
    logits, rows = torch.zeros((1, 300), device=DEVICE), torch.zeros((1, 2), dtype=int).to(DEVICE)
    logits[0, 5] = overflow
    logprobs, masks = scanned(logits, Rules(allowed=frozenset({200})), rows[0, :1])
    assert select(logprobs, rows, rows.float(), 2, masks).totals[0, 0].isnan()


def attention_case(seed, spans, kv_heads, group, size, dtype, page=16):
    """The kernels with their arguments, and a reference that reads each row's tokens apart."""
    rows, columns = sum(span.rows for span in spans), max(-(-s.length // page) for s in spans)
    table = torch.randperm((rows + 2) * columns, generator=seed).view(-1, columns).int()
    cache = torch.randn((table.numel(), kv_heads, page, 2 * size), generator=seed).to(dtype)
    query = torch.randn((rows + 2, kv_heads * group, size + 8), generator=seed).to(dtype)
    query, expected, first = query[..., :size], torch.full((*query.shape[:2], size), 7.0), 0
    for count, shared, length in spans:
        whole, rest = divmod(shared, page)
        own = table[first : first + count]
        own[:, :whole] = own[0, :whole].clone()
        if rest:
            cache[own[:, whole], :, :rest] = cache[own[0, whole], :, :rest].clone()
        for row in range(first, first + count):
            tokens = cache[table[row]].transpose(0, 1).flatten(1, 2)[:, :length].float()
            keys, values = tokens.repeat_interleave(group, 0).chunk(2, -1)
            weights = (0.3 * keys @ query[row, :, :, None].float()).softmax(1)
            expected[row] = (weights * values).sum(1)
        first += count
    keys, values = cache.to(DEVICE).chunk(2, -1)
    attention = SharedAttention(keys, values, kv_heads * group, rows + 2)
    work = torch.from_numpy(attention.plan(spans))
    attention.work[: len(work)] = work
    output = torch.full_like(expected, 7, dtype=dtype, device=DEVICE)
    return attention, (query.to(DEVICE), keys, values, table.to(DEVICE), 0.3, output), expected


spans = st.builds(
    lambda rows, shared, own: Span(rows, shared, shared + own),
    st.sampled_from([1, 2, 5, 23]),
    st.sampled_from([1, 16, 37, 400]),
    st.sampled_from([0, 1, 20]),
)


@settings(max_examples=EXAMPLES)
@given(
    seeds,
    st.lists(spans, min_size=1, max_size=3),
    st.sampled_from([(1, 7), (2, 1), (3, 2), (1, 18)]),
    st.sampled_from([8, 64, 80]),
    st.sampled_from(PRECISIONS),
)
def test_shared_attention(seed, spans, heads, size, dtype):
    attention, arguments, expected = attention_case(seed, spans, *heads, size, dtype)
    attention(*arguments)  # and the two rows past the last search stay as they were
    tolerance = 1e-4 if dtype == torch.float32 else 1e-2
    torch.testing.assert_close(arguments[-1].float().cpu(), expected, atol=tolerance, rtol=0)


@pytest.mark.skipif(not INTERPRETED, reason="counts the interpreter's loads")
def test_sixty_beams_and_greedy_load_each_key_of_the_prompt_once(monkeypatch):
    from triton.runtime import interpreter

    searches = [Span(61, 300, 302), Span(5, 100, 103)]
    attention, arguments, _ = attention_case(torch.Generator(), searches, 1, 2, 16, torch.float32)
    load, loaded, cache = interpreter._interpreter.load, [], arguments[1].untyped_storage()

    def counted(pointers, mask, *rest):
        offsets = pointers[np.broadcast_to(mask, pointers.shape)] - cache.data_ptr()
        loaded.append(int((offsets < cache.nbytes()).sum()))
        return load(pointers, mask, *rest)

    monkeypatch.setattr(interpreter._interpreter, "load", counted)
    attention(*arguments)
    assert sum(loaded) == 2 * 16 * (300 + 61 * 2 + 100 + 5 * 3)


@settings(max_examples=EXAMPLES // 2)
@given(batches(), st.integers(1, 7))
def test_tuned_searches_equal_plain_ones(pairs, prompt_length):
    # The two round differently, so this leaves out the models whose totals tie.
    pairs = [(type(m)(m.seed, m.vocabulary, 0, frozenset()), spec) for m, spec in pairs]
    plain = PaperEngine(pairs, prompt_length)
    tuned = PaperEngine(pairs, prompt_length, DEVICE, kind=TunedBeams)
    for engine in (plain, tuned):
        engine.run(np.random.default_rng(0))
    for name, rows in plain.searches.items():
        found = tuned.searches[name].tree.records
        for record, expected in zip(found, rows.tree.records, strict=True):
            alive = np.isfinite(expected.totals)
            assert np.array_equal(record.data[:2, alive], expected.data[:2, alive])
            np.testing.assert_allclose(record.totals, expected.totals, atol=1e-4)


@settings(max_examples=EXAMPLES // 2)
@given(steered_batches(), st.integers(1, 7))
def test_steered_searches_on_the_tuned_path(pairs, prompt_length):
    pairs = [(model, spec) for model, spec in pairs if spec.steering.applies_at(99)]
    if pairs and INTERPRETED:  # the reference holds the CPU's own bits
        engine = PaperEngine(pairs, prompt_length, DEVICE, LEXICON, TunedBeams)
        engine.run(np.random.default_rng(0))
        for name, rows in engine.searches.items():
            assert_steered_tree_is_right(rows.tree, engine.models[name])


def test_the_check_at_start_passes_the_step_and_catches_a_lost_copy():
    class Forgetful(TunedBeams):
        def _copy(self, sources, targets):
            super()._copy(sources[3:], targets[3:])

    logits = torch.zeros((2, 5056), device=DEVICE)[:, :5000]
    check_step(TunedBeams, logits)
    with pytest.raises(MismatchError):
        check_step(Forgetful, logits)
