"""Searches on the paper engine, by the plain path."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

if sys.platform != "linux":
    pytest.skip("vLLM runs on Linux", allow_module_level=True)


from engine.backends.vllm import beams as beams_module
from engine.backends.vllm.placement import place
from engine.search.spec import Rules, SearchSpec
from tests.backends.vllm.paper import PaperEngine
from tests.search.steered import LEXICON, assert_steered_tree_is_right, steered_batches
from tests.search.toy import Toy, assert_tree_is_right, batches


@settings(max_examples=120)
@given(batches(), st.integers(1, 7))
def test_rows_hold_their_beams_caches_through_forks_joins_and_skipped_passes(pairs, prompt_length):
    engine = PaperEngine(pairs, prompt_length)
    free = engine.pool.get_num_free_blocks()
    engine.run(np.random.default_rng(0))
    for name, rows in engine.searches.items():
        assert_tree_is_right(rows.tree, engine.models[name])
        before = engine.pool.get_num_free_blocks()
        rows.release()
        used = engine.pool.get_num_free_blocks() - before + len(engine.tables[name])
        assert used <= rows.order.worst_case_blocks
        if all(record.width for record in rows.tree.records[: rows.tree.spec.max_tokens]):
            ran_to_the_end = len(rows.tree.records) == rows.tree.spec.max_tokens
            assert used == rows.order.worst_case_blocks or not ran_to_the_end
    assert engine.pool.get_num_free_blocks() == free


@settings(max_examples=80)
@given(steered_batches(), st.integers(1, 7))
def test_steered_searches_get_rows_only_for_their_live_beams(pairs, prompt_length):
    engine = PaperEngine(pairs, prompt_length, lexicon=LEXICON)
    engine.run(np.random.default_rng(0))
    for name, rows in engine.searches.items():
        assert_steered_tree_is_right(rows.tree, engine.models[name])
        if rows.tree.spec.steering.applies_at(99):
            assert engine.rows_fed[name] == rows.tree.rows_fed


def test_copying_grows_linearly_with_length(monkeypatch):
    copies, copy_blocks = [], beams_module.copy_blocks

    def counted(pages, sources, targets):
        copies.append(int((sources != targets).sum()))
        copy_blocks(pages, sources, targets)

    monkeypatch.setattr(beams_module, "copy_blocks", counted)
    PaperEngine([(Toy(0, 40, 0, frozenset()), SearchSpec((8,), 200))], 4).run(
        np.random.default_rng(0)
    )
    assert 0 < sum(copies[100:]) < 1.5 * sum(copies[:100])


@given(st.lists(st.integers(0, 12), min_size=1, max_size=10), st.integers(0, 10))
def test_placement_moves_only_what_it_must(parents, width):
    width = min(width, len(parents))
    slots = place(torch.tensor([parents]), torch.tensor([[width]]))[0, :width].tolist()
    assert sorted(slots) == list(range(1, width + 1))
    moved_to = {slot for slot, parent in zip(slots, parents, strict=False) if slot != parent}
    assert not moved_to & set(parents[:width])


def test_the_worker_never_reads_from_the_device(monkeypatch):
    """A meta tensor has no values, so any read raises."""
    monkeypatch.setattr(beams_module, "copy_blocks", lambda *blocks: None)
    spec = SearchSpec((4, 9, 2), 5, Rules(frozenset({1, 2}), frozenset({3})))
    model = Toy(0, 300, 0, frozenset())
    engine = PaperEngine([(model, spec), (model, spec)], 4, device="meta")
    for _ in range(5):
        plans, row_of = engine.schedule(["a", "b"])
        engine.beams.feed([plans], row_of, np.arange(len(row_of)))
        outcome = engine.beams.choose(torch.empty(len(row_of), 300, device="meta"))
        assert len(outcome.on_device()) == 2 * 4 * (1 + 2 * plans[0].width)
