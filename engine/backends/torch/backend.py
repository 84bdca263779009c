"""A loop in one thread: admit a search, run every active search's rows in one pass, step."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
import torch
from torch import Tensor

from engine.backends.base import MAX_ROWS, Backend, Emit
from engine.backends.probe import Attention, Probe
from engine.backends.torch.cache import TreeCache
from engine.backends.torch.runners import WhisperRunner, load_runner
from engine.errors import EngineError, Refusal, short_cause
from engine.memory import memory_limit
from engine.models.base import Family
from engine.models.prompt import Prompt
from engine.models.steering import lexicon_for
from engine.search.batch import group_searches, padded
from engine.search.record import Record
from engine.search.spec import Rules, SearchSpec
from engine.search.steering.guide import Guide
from engine.search.steering.step import steered_step
from engine.search.step import beam_step
from engine.search.tree import Tree

MAX_SEARCHES = 16


class _Search:
    """`rows` and `totals` hold greedy's entry, then the live beams' by rank."""

    cache: TreeCache
    guide: Guide  # only if it is steered

    def __init__(self, prompt: Prompt, spec: SearchSpec, emit: Emit, token_bytes: int) -> None:
        self.prompt, self.spec, self.emit = prompt, spec, emit
        self.tree = Tree(spec)
        self.aborted = False
        self.tokens: list[int] = []  # one for each row of the next pass
        self.rows = np.zeros(2, np.int64)
        self.totals = np.zeros(2, np.float32)
        nodes = len(prompt.token_ids) + spec.max_tokens + sum(spec.widths_fed)
        self.worst_bytes = nodes * token_bytes

    @property
    def step(self) -> int:
        return len(self.tree.records)

    @property
    def width(self) -> int:
        return 0 if self.tree.beams_done else self.spec.width(self.step)

    @property
    def rules(self) -> Rules:
        return self.spec.rules_at(self.step)

    def abort(self) -> None:
        self.aborted = True

    def advance(self, record: Record) -> None:
        self.tree.add(record)
        self.emit(record)
        if self.tree.done:
            self.emit(None)
            return
        count = 1 if self.tree.beams_done else record.live.stop
        parents, tokens = self.rows[record.parents[:count] + 1], record.tokens[:count]
        nodes = parents << 32 | tokens
        if self.tree.greedy_leaf:
            nodes[0] = nodes[1]
        # Greedy needs a row of its own only while it is on a path that no beam follows.
        nodes, self.rows = np.unique(nodes, return_inverse=True)
        self.tokens, self.totals = (nodes & 0xFFFFFFFF).tolist(), record.totals[:count]
        self.cache.branch(nodes >> 32)


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self, family: Family, dtype: str, memory_share: float, device: torch.device
    ) -> None:
        self.runner, self.dtype = load_runner(family, dtype, device)
        self.device, self._device = device.type, device
        self._family = family
        precision = self.runner.model.get_input_embeddings().weight.dtype
        self._token_bytes = family.checkpoint.cached_values * precision.itemsize
        self._cache_budget = int(memory_limit() * memory_share / 2)
        if device.type == "cuda":  # a third of what the weights leave is for a pass's own use
            memory = torch.cuda.mem_get_info()[1] * memory_share
            self._cache_budget = int((memory - self.runner.model.get_memory_footprint()) * 2 / 3)
        self._waiting: deque[_Search] = deque()
        self._active: list[_Search] = []
        self._probes: deque[tuple[Prompt, Probe, Future[Attention]]] = deque()
        self._wake = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="mmbeam-torch", daemon=True)
        self._thread.start()

    def submit(self, prompt: Prompt, spec: SearchSpec, emit: Emit) -> Callable[[], None]:
        if not self.alive:
            raise EngineError("The model has been closed.")
        search = _Search(prompt, spec, emit, self._token_bytes)
        if search.worst_bytes > self._cache_budget:
            raise Refusal(
                f"Width {spec.peak_rows - 1} for {spec.max_tokens} tokens could need "
                f"{search.worst_bytes / 2**30:.1f} GiB of cache, but this engine has "
                f"{self._cache_budget / 2**30:.1f}; lower the widths or max_tokens."
            )
        if search.rules.steered:
            search.guide = Guide(spec, lexicon_for(self._family, spec))
        self._waiting.append(search)
        self._wake.set()
        return search.abort

    def attend(self, prompt: Prompt, probe: Probe) -> Future[Attention]:
        if not self.alive:
            raise EngineError("The model has been closed.")
        future: Future[Attention] = Future()
        self._probes.append((prompt, probe, future))
        self._wake.set()
        return future

    @property
    def alive(self) -> bool:
        return not self._closed

    @property
    def searches_held(self) -> int:
        return len(self._waiting) + len(self._active) + len(self._probes)

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()

    @torch.inference_mode()
    def _serve(self) -> None:
        while not self._closed:
            if not self.searches_held:
                self._wake.wait()
            self._wake.clear()
            self._run_probes()
            try:
                self._run_pass()
            except Exception as error:  # out of memory, most likely; later requests may fit
                self._fail(f"The model failed: {short_cause(error)}.", error)
            self._active = [s for s in self._active if not (s.aborted or s.tree.done)]
        self._active += self._waiting
        self._fail("The model has been closed.", None)
        self._run_probes()

    def _run_probes(self) -> None:
        while self._probes:
            prompt, probe, future = self._probes.popleft()
            if future.set_running_or_notify_cancel():
                assert isinstance(self.runner, WhisperRunner)
                try:
                    future.set_result(self.runner.attend(prompt, probe))
                except Exception as error:
                    future.set_exception(EngineError(f"The model failed: {short_cause(error)}."))

    def _fail(self, message: str, cause: Exception | None) -> None:
        for search in self._active:
            error = EngineError(message)
            error.__cause__ = cause
            search.emit(error)
        self._active = []

    def _admit(self) -> _Search | None:
        """First in, first out, against worst cases, so that a running search never runs out."""
        while self._waiting and self._waiting[0].aborted:
            self._waiting.popleft()
        if not self._waiting or len(self._active) == MAX_SEARCHES:
            return None
        together = [*self._active, self._waiting[0]]
        if sum(search.spec.peak_rows for search in together) > MAX_ROWS:
            return None
        if sum(search.worst_bytes for search in together) > self._cache_budget:
            return None
        return self._waiting.popleft()

    def _run_pass(self) -> None:
        if newcomer := self._admit():
            self._active.append(newcomer)
            started = self.runner.start(
                newcomer.prompt, lambda: self.alive and not newcomer.aborted
            )
            if started is None:
                return
            logits, newcomer.cache = started
            self._step([newcomer], logits)
        if not (running := [search for search in self._active if not search.tree.done]):
            return
        groups = group_searches(running, lambda s: (s.rules, max(s.width, len(s.rows))))
        running = [search for group in groups for search in group]
        tokens = [token for search in running for token in search.tokens]
        logits = self.runner.advance(tokens, [search.cache for search in running])
        sizes = [sum(search.cache.rows for search in group) for group in groups]
        for group, own in zip(groups, logits.split(sizes), strict=True):
            self._step(group, own)

    def _step(self, searches: list[_Search], logits: Tensor) -> None:
        starts = np.cumsum([0, *(search.cache.rows for search in searches)])
        rows = padded([s.rows + at for s, at in zip(searches, starts, strict=False)], 0, np.int64)
        inputs = logits, torch.from_numpy(rows).to(self._device)
        widths, rules = [search.width for search in searches], searches[0].rules
        if rules.steered:
            records = steered_step(*inputs, [search.guide for search in searches], widths, rules)
        else:
            totals = padded([search.totals for search in searches], -np.inf, np.float32)
            on_device = torch.from_numpy(totals).to(self._device)
            records = beam_step(*inputs, on_device, max(1, *widths), rules).pack().cpu().numpy()
        for search, packed in zip(searches, records, strict=True):
            search.advance(Record.cut(packed, search.width))
