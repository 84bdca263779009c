"""The frontend: one AsyncLLMEngine request for each search."""

import asyncio
import logging
import random
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent import futures
from typing import Any

from vllm import AsyncLLMEngine, SamplingParams
from vllm.sampling_params import RequestOutputKind

from engine.backends.base import Backend, Emit, TunedPath
from engine.backends.probe import Attention, Probe
from engine.backends.vllm import attention_probe, wire
from engine.backends.vllm.config import engine_config
from engine.backends.vllm.inputs import Inputs
from engine.backends.vllm.plan import worst_case_blocks
from engine.backends.vllm.postmortem import Postmortem
from engine.backends.vllm.reaper import Reaper
from engine.errors import EngineError, Refusal, short_cause
from engine.models.base import Family
from engine.models.prompt import Prompt
from engine.models.steering import lexicon_for
from engine.search.spec import SearchSpec
from engine.stages import announce
from engine.threads import off_loop

_WATCH_SECONDS = 0.1
_SHORTEST_CONTEXT = 1024  # that is worth starting with, in place of the one asked for


class VllmBackend(Backend):
    name = "vllm"

    def __init__(self, family: Family, dtype: str, memory_share: float, **overrides: Any) -> None:
        """`overrides` are vLLM's own engine arguments."""
        self._config = config = engine_config(family, dtype, memory_share, overrides)
        family.checkpoint.snapshot.fetch_weights()
        announce("starting vLLM")
        self.device = config.device_config.device_type
        self.dtype = str(config.model_config.dtype).removeprefix("torch.")
        self._encoder_length = family.encoder_length
        self._family, self._has_lexicon = family, False
        self._searches: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="mmbeam-vllm", daemon=True
        )
        self._thread.start()
        self._postmortem = Postmortem()
        self._reaper = Reaper(self._postmortem.folder)
        try:
            self._watch_start()
        except BaseException as error:
            cause = self._postmortem.cause()
            self._stop_loop()
            if cause:
                raise EngineError(cause) from error
            raise

    def submit(self, prompt: Prompt, spec: SearchSpec, emit: Emit) -> Callable[[], bool]:
        if not self.alive:
            raise EngineError("The engine has stopped; the next request starts it again.")
        order = self._check(prompt, spec)
        return asyncio.run_coroutine_threadsafe(self._run(prompt, order, emit), self._loop).cancel

    def attend(self, prompt: Prompt, probe: Probe) -> futures.Future[Attention]:
        return asyncio.run_coroutine_threadsafe(self._attend(prompt, probe), self._loop)

    def call[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run one of the engine's coroutines on the engine's own loop, and wait for it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def usage(self) -> Counter[str]:
        """Rows and blocks held; passes, tokens and encoder items so far. Summed over engines."""
        return sum(map(Counter, self.call(self._usages())), Counter())

    @property
    def alive(self) -> bool:
        return self._thread.is_alive() and not self.engine.errored

    def close(self) -> None:
        if self._thread.is_alive():
            self.call(self._shut_down())
            self._stop_loop()

    def _check(self, prompt: Prompt, spec: SearchSpec) -> wire.Order:
        """A search that can never fit would block the queue for ever, so refuse it here."""
        cache, rows = self._config.cache_config, self._config.scheduler_config.max_num_seqs
        if spec.peak_rows > rows:
            raise Refusal(f"Width {spec.peak_rows - 1} is over this engine's limit of {rows - 1}.")
        tokens, context = len(prompt.token_ids) + spec.max_tokens, self._family.context_length
        if tokens > context:  # it was prepared before the engine started
            raise Refusal(
                f"The prompt and max_tokens come to {tokens:,} tokens, but there is memory for "
                f"only {context:,}."
            )
        blocks = worst_case_blocks(
            spec, len(prompt.token_ids), self._encoder_length, cache.block_size
        )
        if blocks > self._capacity:
            raise Refusal(
                f"Width {spec.peak_rows - 1} for {spec.max_tokens} tokens could need {blocks:,} "
                f"cache blocks, but this engine has {self._capacity:,}; "
                "lower the widths or max_tokens."
            )
        return wire.Order(spec, blocks, self._encoder_length)

    def _watch_start(self) -> None:
        start = asyncio.run_coroutine_threadsafe(self._start(), self._loop)
        running = True
        while running:
            running = bool(futures.wait([start], _WATCH_SECONDS).not_done)
            self._reaper.adopt_engines()
            if stage := self._postmortem.stage():
                announce(stage)
        start.result()

    async def _start(self) -> None:
        self.engine = AsyncLLMEngine.from_vllm_config(self._config, disable_log_stats=True)
        try:
            self._accept_context(self._config.model_config.max_model_len)
            paths, *_ = await self.engine.collective_rpc("install_beam_search")
            self._report({name: TunedPath(**path) for name, path in paths.items()})
            # vLLM may send a search to any data-parallel engine, so it must fit the smallest.
            self._capacity = min(usage["capacity"] for usage in await self._usages())
            self._inputs = Inputs(self._family, self.engine.renderer, self._config.model_config)
        except BaseException:
            self.engine.shutdown()
            raise

    def _accept_context(self, tokens: int) -> None:
        if tokens < min(self._family.context_length, _SHORTEST_CONTEXT):
            raise EngineError(
                f"there is not enough memory for more than {tokens:,} tokens of context; "
                "free some, or ask for less with --limit tokens=N"
            )
        self._family.shorten_context(tokens)

    def _report(self, paths: dict[str, TunedPath]) -> None:
        self.tuned = paths
        for name, path in paths.items():
            if path.failed:
                logging.getLogger("mmbeam").warning(
                    "%s runs without the tuned path %r, which failed its check: %s.",
                    *(self._family.model_id, name, path.detail),
                )

    async def _usages(self) -> list[dict[str, int]]:
        """Of each engine."""
        engines = self.engine.engine_core.core_engines
        return [(await self._ask_workers(engine, "beam_usage"))[0] for engine in engines]

    async def _ask_workers(self, engine: Any, method: str, *args: object) -> list[Any]:
        """Of one data-parallel engine. `collective_rpc` asks all, and gives the first's answers."""
        call = "collective_rpc", method, None, args, None
        return await self.engine.engine_core._call_utility_async(*call, engine=engine)

    async def _attend(self, prompt: Prompt, probe: Probe) -> Attention:
        task, client = asyncio.current_task(), self.engine.engine_core
        assert task is not None
        self._searches.add(task)
        question = attention_probe.Question.encode(prompt, probe)
        engine = random.choice(client.core_engines)  # any data-parallel engine can answer
        try:
            # Shielded, as vLLM cannot take the reply to a call that was cancelled.
            answers = await asyncio.shield(self._ask_workers(engine, "probe_attention", question))
        except Exception as error:
            raise EngineError(f"vLLM failed: {short_cause(error)}.") from error
        finally:
            self._searches.discard(task)
        return attention_probe.summed(answers, probe)

    async def _run(self, prompt: Prompt, order: wire.Order, emit: Emit) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._searches.add(task)
        request_id = uuid.uuid4().hex
        params = SamplingParams(
            temperature=0,
            max_tokens=order.spec.max_tokens,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args=wire.order_to_args(order),
        )
        try:
            await self._send_lexicon(order.spec)
            inputs = await off_loop(self._inputs.build, prompt, request_id)
            async for output in self.engine.generate(inputs, params, request_id):
                for record in wire.records_from_tokens(output.outputs[0].token_ids):
                    emit(record)
        except Refusal as refusal:
            emit(refusal)
        except Exception as error:
            failure = EngineError(f"vLLM failed: {short_cause(error.__cause__ or error)}.")
            if self.engine.errored:
                cause = self._postmortem.cause() or "its process was killed"
                failure = EngineError(f"The engine stopped: {cause}; the next request restarts it.")
            failure.__cause__ = error
            emit(failure)
        finally:
            self._searches.discard(task)
            emit(None)

    async def _send_lexicon(self, spec: SearchSpec) -> None:
        """It is megabytes long, so the workers get it once, and only if a search needs it."""
        if not self._has_lexicon and (lexicon := lexicon_for(self._family, spec)):
            await self.engine.collective_rpc(
                "install_lexicon", args=(wire.lexicon_to_bytes(lexicon),)
            )
            self._has_lexicon = True

    async def _shut_down(self) -> None:
        searches = list(self._searches)
        for search in searches:
            search.cancel()
        await asyncio.gather(*searches, return_exceptions=True)
        self.engine.shutdown()
        await asyncio.sleep(0)  # lets the engine's own tasks see that they are cancelled

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._reaper.dismiss()
        self._postmortem.close()
