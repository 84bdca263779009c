"""The path of a request: files and options, a model's job, its searches, the result."""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Self, get_args

from engine.errors import EngineError, Refusal
from engine.events import Prepared, Progress, Step
from engine.limits import Limits
from engine.media.upload import identify
from engine.options import BackendName, DtypeName, Options
from engine.received import ModelInfo, State
from engine.report import report
from engine.result import Result, Timing
from engine.search.spec import SearchSpec
from engine.search.tree import Tree
from engine.settings import Settings
from engine.stages import Stage
from engine.threads import off_loop

if TYPE_CHECKING:  # these import torch, which takes seconds that a refusal should not wait for
    from engine.backends.base import Backend, TunedPath
    from engine.models.base import Family
    from engine.models.prompt import Prompt
    from engine.pool import ModelPool

File = str | os.PathLike[str]
Media = File | Sequence[File] | None
Notify = Callable[[Progress], None]


class Decoder:
    """Serves `models`, each loaded on first use. Concurrent requests share its batches.

    Options are the fields of `Options`, given as keywords. A bad file or option raises `Refusal`.
    """

    def __init__(
        self,
        models: str | Sequence[str] | None = None,
        backend: BackendName = "auto",
        dtype: DtypeName = "auto",
        limits: str | Mapping[str, float] | Limits | None = None,
        trust_remote_code: bool = False,
        vllm_options: Mapping[str, Any] | None = None,
    ) -> None:
        for name, value, kind in (("backend", backend, BackendName), ("dtype", dtype, DtypeName)):
            if value not in get_args(kind):
                raise Refusal(f"{name} cannot be {value!r}; use {', '.join(get_args(kind))}.")
        if models is not None:
            models = (models,) if isinstance(models, str) else tuple(dict.fromkeys(models))
            if not models:
                raise Refusal("There must be at least one model to serve.")
        self.limits = Limits.parse(limits)
        self._settings = Settings(
            models, backend, dtype, self.limits, trust_remote_code, vllm_options or {}
        )
        self._pool: ModelPool | None = None
        self._lock = threading.Lock()

    @property
    def models(self) -> tuple[str, ...]:
        """With none given, the defaults for this hardware."""
        return self._settings.models or self._open_pool().model_ids

    @property
    def backend(self) -> str:
        """`vllm` or `torch`: what `auto` came to. The first read imports torch."""
        return self._open_pool().backend_name

    @property
    def max_width(self) -> int:
        """The widest search that the engines take."""
        return self._open_pool().max_width()

    def describe(self) -> list[ModelInfo]:
        """What each served model takes. Loads no weights, but refuses a model that cannot run."""
        return [checkpoint.info for checkpoint in self._open_pool().checkpoints()]

    def health(self) -> dict[str, State]:
        """Each model's engine. Asking restarts one that has died, as the next request would."""
        return self._open_pool().health()

    def stages(self) -> dict[str, Stage]:
        """How far each model that is starting has come. Never blocks."""
        return dict(self._pool.stages) if self._pool else {}

    def tuned(self) -> "dict[str, dict[str, TunedPath]]":
        """For each running vLLM engine, which of its faster paths are in use. Never blocks."""
        return self._pool.tuned() if self._pool else {}

    def load(self) -> None:
        """Start every model now, and not on its first use. Blocks."""
        pool = self._open_pool()
        for checkpoint in list(pool.checkpoints()):
            pool.load(pool.family(checkpoint))

    async def decode(self, media: Media = None, /, **options: Any) -> Result:
        return await self._run(media, options, lambda event: None)

    async def stream(
        self, media: Media = None, /, **options: Any
    ) -> AsyncGenerator[Progress | Result]:
        """Every step, then the result. Closing the generator aborts the search."""
        events: asyncio.Queue[Progress | None] = asyncio.Queue()
        task = asyncio.create_task(self._run(media, options, events.put_nowait))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                yield event
            yield await task
        finally:
            task.cancel()

    def close(self) -> None:
        """Stop the engines and free the weights. A later request loads them again."""
        if self._pool:
            self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def _run(self, media: Media, values: dict[str, Any], notify: Notify) -> Result:
        started = time.perf_counter()
        options = Options.parse(values)
        files = [media] if isinstance(media, str | os.PathLike) else list(media or ())
        if len(files) > (most := self.limits.files):
            raise Refusal(f"The request has {len(files):,} files; the limit is {most:,}.")
        if not files and not options.prompt.strip():
            raise Refusal("There is nothing to decode; give a file, a prompt or both.")
        uploads = await off_loop(lambda: [identify(file, self.limits) for file in files])
        identified = time.perf_counter()

        pool = await off_loop(self._open_pool)
        family = await off_loop(pool.pick, uploads, options)
        picked = time.perf_counter()
        job = await off_loop(family.prepare, uploads, options)
        prepared = time.perf_counter()
        notify(Prepared(family.model_id, job.thumbnails))
        backend = pool.running(family) or await pool.start(family, notify)
        loaded = time.perf_counter()
        answer = await job.run(
            partial(_search, backend, family, notify),
            lambda prompt, probe: asyncio.wrap_future(backend.attend(prompt, probe)),
        )
        ended = time.perf_counter()

        timing = Timing(
            load=picked - identified + loaded - prepared,
            prepare=identified - started + prepared - picked,
            search=ended - loaded,
            total=ended - started,
        )
        return await off_loop(report, answer, family, backend, options, pool.warnings, timing)

    def _open_pool(self) -> "ModelPool":
        with self._lock:
            from engine.pool import ModelPool

            self._pool = self._pool or ModelPool(self._settings)
            return self._pool


async def _search(
    backend: "Backend",
    family: "Family",
    notify: Notify,
    prompt: "Prompt",
    spec: SearchSpec,
    segment: int | None,
) -> Tree:
    tree, span = Tree(spec), prompt.audio.span if prompt.audio else (0, 0)
    async with aclosing(backend.search(prompt, spec)) as records:
        async for record in records:
            if tree.greedy_leaf is None and math.isnan(record.totals[0]):
                raise EngineError(f"The model overflowed in {backend.dtype}; try float32.")
            tree.add(record)
            if tree.beams_done and not tree.finished:
                raise Refusal(_why_no_beam(tree))
            if segment is not None:
                notify(Step(segment, len(tree.records) - 1, tree, family, span))
    if not tree.done:
        raise EngineError("The engine ended the search before it had a result.")
    return tree


def _why_no_beam(tree: Tree) -> str:
    steps, last = len(tree.records), tree.records[-1]
    if tree.gave_up:
        return f"The pattern proved too complex at token {steps}; simplify it."
    if last.live.stop > last.live.start:
        return (
            f"No beam had satisfied the pattern after {steps:,} tokens; "
            "raise max_tokens or bound the pattern's length."
        )
    return f"The options leave no beam a way to go on at token {steps}; loosen them."
