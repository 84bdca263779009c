"""The scheduler's rows and the worker's beams, on a cache that stores token ids.

The toy model reads each row's prefix back out of the blocks, so one wrong copy changes the result.
"""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import torch
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.sched.output import SchedulerOutput

from engine.backends.vllm import wire
from engine.backends.vllm.beams import Beams
from engine.backends.vllm.plan import FIRST_SEAT, worst_case_blocks
from engine.backends.vllm.rows import Rows
from engine.search.batch import group_searches

BLOCK = 3


class PaperEngine:
    def __init__(self, pairs, prompt_length, device="cpu", lexicon=None, kind=Beams):
        self.prompt_length, self.device = prompt_length, device
        self.pool = BlockPool(9000, enable_caching=False, hash_block_size=BLOCK)
        self.pages = torch.full((2, 9000, BLOCK), -1, dtype=torch.int32, device=device)
        self.tokens = torch.zeros(300, dtype=torch.int32, device=device)
        sample = torch.zeros(2, pairs[0][0].vocabulary, device=device)
        self.beams = kind(self.pages, self.tokens, sample, max_rows=300, max_blocks=80)
        self.beams.lexicon, self.rows_fed = lexicon, Counter()
        self.models, self.searches, self.tables = {}, {}, {}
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
            self.models[name] = model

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
        groups = group_searches(plans, lambda plan: (plan.rules, plan.width))
        self.tokens.fill_(7)  # the prompt's last, which only a first pass keeps
        self.beams.feed(groups, row_of, np.arange(len(row_of)))
        self.rows_fed.update(row[0] for row in row_of if row not in names)
        steps = {plan.row_ids[0]: plan.step for plan in plans}
        logits = []
        for row, token in zip(row_of, self.tokens, strict=False):
            end = self.prompt_length + steps[row[0]]
            self.pages[:, self.tables[row][(end - 1) // BLOCK], (end - 1) % BLOCK] = token
            stored = self.pages[1, self.tables[row]].flatten()[:end].tolist()
            assert stored[: self.prompt_length] == [7] * self.prompt_length
            logits.append(self.models[row[0]].logits(stored[self.prompt_length :]))

        outcome = self.beams.choose(torch.stack(logits).to(self.device))
        records, plain = outcome.steer(), outcome.on_device()
        records |= {} if plain is None else outcome.read(plain.cpu().numpy())
        for leader, record in records.items():
            (received,) = wire.records_from_tokens(wire.record_to_tokens(record))
            self.searches[leader].tree.add(received)

    def run(self, random):
        while active := [name for name, rows in self.searches.items() if not rows.tree.done]:
            self.run_pass([name for name in active if random.random() < 0.8] or active)
