"""The scheduler's rows and the worker's beams, on a cache that stores token ids.

The toy model reads each row's prefix back out of the blocks, so one wrong copy changes the result.
"""

import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

if sys.platform != "linux":
    pytest.skip("vLLM runs on Linux", allow_module_level=True)

from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.sched.output import SchedulerOutput

from engine.backends.vllm import beams as beams_module
from engine.backends.vllm import wire
from engine.backends.vllm.beams import Beams
from engine.backends.vllm.placement import place
from engine.backends.vllm.plan import FIRST_SEAT, PassPlan, worst_case_blocks
from engine.backends.vllm.rows import Rows
from engine.search.batch import group_searches
from engine.search.spec import Rules, SearchSpec
from tests.search.steered import LEXICON, assert_steered_tree_is_right, steered_batches
from tests.search.toy import Toy, assert_tree_is_right, batches

BLOCK = 3


class PaperEngine:
    def __init__(self, pairs, prompt_length, device="cpu", lexicon=None):
        self.prompt_length, self.device = prompt_length, device
        self.pool = BlockPool(9000, enable_caching=False, hash_block_size=BLOCK)
        self.pages = torch.full((2, 9000, BLOCK), -1, dtype=torch.int32, device=device)
        self.beams = Beams(self.pages, max_rows=300, max_blocks=80)
        self.beams.lexicon, self.rows_fed = lexicon, Counter()
        self.models, self.searches, self.tables, self.greedy = {}, {}, {}, {}
        seats = iter(range(FIRST_SEAT, 303))
        for name, (model, spec) in zip("abcd", pairs, strict=False):
            blocks = self.pool.get_new_blocks(-(-(prompt_length + spec.max_tokens) // BLOCK))
            self.tables[name] = [block.block_id for block in blocks]
            self.pages[:, self.tables[name]] = 7  # the prompt
            leader = SimpleNamespace(
                request_id=name, num_prompt_tokens=prompt_length, sampling_params=None
            )
            order = wire.Order(spec, worst_case_blocks(spec, prompt_length, 0, BLOCK))
            own_seats = [next(seats) for _ in range(spec.peak_rows)]
            self.searches[name] = Rows(leader, order, own_seats, self.pool, BLOCK, 0)
            self.searches[name].start((self.tables[name],))
            self.models[name], self.greedy[name] = model, 7

    def schedule(self, names):
        output = SchedulerOutput.make_empty()
        output.num_common_prefix_blocks = [0]
        output.num_scheduled_tokens = dict.fromkeys(names, 1)
        plans = [self.searches[name].add_to(output) for name in names]
        for row in output.finished_req_ids:
            del self.tables[row]
        self.tables |= {new.req_id: new.block_ids[0] for new in output.scheduled_new_reqs}
        cached = output.scheduled_cached_reqs
        for row, blocks in zip(cached.req_ids, cached.new_block_ids, strict=True):
            self.tables[row] += blocks[0] if blocks else []
        rows = sorted(output.num_scheduled_tokens, reverse=True)  # vLLM reorders its batch
        return plans, {row: index for index, row in enumerate(rows)}

    def run_pass(self, names):
        plans, row_of = self.schedule(names)
        tokens = torch.tensor([self.greedy.get(row, -5) for row in row_of], dtype=torch.int32)
        self.beams.feed(tokens, plans, row_of, np.arange(len(row_of)))
        self.rows_fed.update(row[0] for row in row_of if row not in names)
        steps = {plan.row_ids[0]: plan.step for plan in plans}
        logits = []
        for row, token in zip(row_of, tokens, strict=True):
            end = self.prompt_length + steps[row[0]]
            self.pages[:, self.tables[row][(end - 1) // BLOCK], (end - 1) % BLOCK] = token
            stored = self.pages[1, self.tables[row]].flatten()[:end].tolist()
            assert stored[: self.prompt_length] == [7] * self.prompt_length
            logits.append(self.models[row[0]].logits(stored[self.prompt_length :]))

        groups = group_searches(plans, lambda plan: (plan.rules, plan.width))
        sampled = torch.zeros(len(row_of), 1, dtype=int)
        packed = [self.beams.choose(torch.stack(logits), g, row_of, sampled) for g in groups]
        self.greedy |= {name: int(sampled[row_of[name]]) for name in names}
        lists = wire.choices_to_logprobs(packed).tolists()
        for plan, record in wire.records_from_logprobs(lists, PassPlan(groups, 0)):
            (received,) = wire.records_from_tokens(wire.record_to_tokens(record))
            self.searches[plan.row_ids[0]].tree.add(received)

    def run(self, random):
        while active := [name for name, rows in self.searches.items() if not rows.tree.done]:
            self.run_pass([name for name in active if random.random() < 0.8] or active)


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
    engine = PaperEngine([(None, spec), (None, spec)], 4, device="meta")
    for _ in range(5):
        plans, row_of = engine.schedule(["a", "b"])
        tokens = torch.empty(len(row_of), 1, dtype=int, device="meta")
        engine.beams.feed(tokens[:, 0], plans, row_of, np.arange(len(row_of)))
        packed = engine.beams.choose(
            torch.empty(len(row_of), 300, device="meta"), plans, row_of, tokens
        )
        assert packed.shape == (2, 4, 1 + 2 * plans[0].width)


INTERPRET = """
import torch
from engine.backends.vllm.copy_kernel import copy_blocks_on_device
from engine.backends.vllm.pages import copy_blocks
pages = torch.randint(99, (9, 3, 2500), dtype=torch.int32).transpose(0, 1)
expected, before = pages.clone(), pages.clone()
sources, targets = torch.tensor([[1, 2, 0], [5, 2, 0]]), torch.tensor([[3, 4, 0], [5, 8, 0]])
copy_blocks(expected, sources, targets)
copy_blocks_on_device(pages, sources, targets)
assert torch.equal(pages, expected) and not torch.equal(pages, before)
"""

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from engine.backends.vllm.copy_kernel import copy_kernel
constants = {"layer_stride": 2**33, "block_stride": 16384, "words": 16384, "at_once": 2048}
signature = {"pages": "*i32", "sources": "*i64", "targets": "*i64", "columns": "i32"}
signature |= dict.fromkeys(constants, "constexpr")
source = triton.compiler.ASTSource(copy_kernel, signature, constants)
assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


@pytest.mark.parametrize(
    ("script", "interpret"), [(INTERPRET, "1"), (COMPILE, "0")], ids=["copies", "compiles"]
)
def test_the_gpu_copy_kernel(script, interpret):
    environment = os.environ | {"TRITON_INTERPRET": interpret}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
