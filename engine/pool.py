"""The served models: which one takes an upload, and loading each on its first use."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from engine.backends.base import MAX_ROWS, Backend, TunedPath
from engine.backends.budget import Allotment, plan
from engine.backends.select import choose_backend, default_models, gpu_memory, start_backend
from engine.errors import EngineError, Refusal, short_cause
from engine.events import Loading
from engine.media.upload import Upload
from engine.models import open_family
from engine.models.base import Family
from engine.models.checkpoint import Checkpoint
from engine.options import Options
from engine.received import State
from engine.search.schedule import MAX_WIDTH
from engine.settings import Settings
from engine.stages import Stage, listening
from engine.threads import off_loop

_WATCH_SECONDS = 0.1
_STARTING, _WAITING = Stage("starting"), Stage("waiting for another model to start")


class ModelPool:
    """Every plain method may block, so call them off the event loop."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.backend_name, self.warnings = choose_backend(settings.backend)
        self.model_ids = settings.models or default_models(self.backend_name)
        self._checkpoint = cache(
            lambda name: Checkpoint(name, settings.limits, settings.trust_remote_code)
        )
        self._family = cache(open_family)
        self._backends: dict[str, Backend] = {}
        # One load at a time: vLLM sizes its cache from the memory that it sees change.
        self._loading = threading.Lock()
        self._reading = threading.Lock()
        self.stages: dict[str, Stage] = {}  # of the model that is starting
        self._closings = 0

    def checkpoints(self, only: str | None = None) -> Iterator[Checkpoint]:
        """Each is read when it is reached."""
        if only and only not in self.model_ids:
            served = ", ".join(self.model_ids)
            raise Refusal(f"The model {only!r:.80} is not served here; choose from {served}.")
        return map(self.checkpoint, [only] if only else self.model_ids)

    def checkpoint(self, model_id: str) -> Checkpoint:
        with self._reading:
            return self._checkpoint(model_id)

    def pick(self, uploads: Sequence[Upload], options: Options) -> Family:
        """The first of the models that suit the request best."""

        def misfit(checkpoint: Checkpoint) -> tuple[bool, ...]:
            return (
                bool(options.task and uploads) and not checkpoint.is_whisper,
                any(checkpoint.role(upload) != upload.modality for upload in uploads),
                bool(options.prompt.strip()) == checkpoint.is_whisper,
            )

        able, objections = [], []
        for checkpoint in self.checkpoints(options.model):
            if objection := checkpoint.objection(uploads):
                objections.append(objection)
            elif any(misfit(checkpoint)):
                able.append(checkpoint)
            else:  # none suits better, so the later ones need not even be downloaded
                return self.family(checkpoint)
        if not able:
            raise Refusal(f"No model can take this request: {'; '.join(objections)}.")
        return self.family(min(able, key=misfit))

    def family(self, checkpoint: Checkpoint) -> Family:
        with self._reading:
            return self._family(checkpoint)

    def running(self, family: Family) -> Backend | None:
        backend = self._backends.get(family.model_id)
        return backend if backend and backend.alive else None

    async def start(self, family: Family, notify: Callable[[Loading], None]) -> Backend:
        """`load`, with an event for each stage, even if another request began the start."""
        event, told = partial(Loading, family.model_id, self.backend_name), None
        loading = asyncio.ensure_future(off_loop(self.load, family))
        try:
            while not loading.done():
                idle = _WAITING if self.stages else told or _STARTING
                if (stage := self.stages.get(family.model_id, idle)) != told:
                    notify(event(done=False, stage=(told := stage)))
                await asyncio.wait([loading], timeout=_WATCH_SECONDS)
            backend = loading.result()
        finally:
            loading.cancel()
        notify(event(done=True))
        return backend

    def load(self, family: Family) -> Backend:
        closings = self._closings
        with self._loading:
            if backend := self.running(family):
                return backend
            if dead := self._backends.get(family.model_id):
                dead.close()
            dtype, options = self._settings.dtype, self._settings.vllm_options
            try:
                self.stages[family.model_id] = _STARTING
                own = self._plan()[family.model_id]
                options = own.vllm_options if self.backend_name == "vllm" else options
                with listening(partial(self.stages.__setitem__, family.model_id)):
                    backend = start_backend(self.backend_name, family, dtype, own.share, options)
            except Refusal:
                raise
            except Exception as error:
                raise EngineError(
                    f"The {self.backend_name} backend could not start {family.model_id}: "
                    f"{short_cause(error)}."
                ) from error
            finally:
                self.stages.clear()
            if self._closings != closings:
                backend.close()
                raise EngineError("The model was closed while it loaded.")
            self._backends[family.model_id] = backend
            return backend

    def max_width(self) -> int:
        """Lower than usual if the operator says so, or the models only just fit the GPU."""
        options = self._settings.vllm_options
        if self.backend_name == "vllm":
            with suppress(Refusal):  # the first request says why nothing fits
                options = self._plan()[self.model_ids[0]].vllm_options
        return min(MAX_WIDTH, int(options.get("max_num_seqs", MAX_ROWS)) - 1)

    def _plan(self) -> dict[str, Allotment]:
        checkpoints: dict[str, Checkpoint | None] = dict.fromkeys(self.model_ids)
        for model_id in self.model_ids:
            with suppress(Refusal):  # a model that cannot be read now may still be loaded later
                checkpoints[model_id] = self.checkpoint(model_id)
        card, settings = gpu_memory(self.backend_name), self._settings
        allotments = plan([*checkpoints.values()], card, settings.dtype, settings.vllm_options)
        return dict(zip(self.model_ids, allotments, strict=True))

    def health(self) -> dict[str, State]:
        """Never blocks. An engine that is found dead starts again in the background."""
        states: dict[str, State] = dict.fromkeys(self.model_ids, "idle")
        for model_id, backend in list(self._backends.items()):
            states[model_id] = "ready" if backend.alive else "down"
            if not backend.alive and not self._loading.locked():
                threading.Thread(target=self._restart, args=[model_id], daemon=True).start()
        for starting in list(self.stages):
            states[starting] = "down" if starting in self._backends else "loading"
        return states

    def tuned(self) -> dict[str, dict[str, TunedPath]]:
        backends = list(self._backends.items())
        return {model_id: dict(backend.tuned) for model_id, backend in backends if backend.tuned}

    def _restart(self, model_id: str) -> None:
        with suppress(Refusal, EngineError):  # it stays down, and the next request says why
            self.load(self.family(self.checkpoint(model_id)))

    def close(self) -> None:
        """Does not wait for a load that is under way; that one closes itself."""
        self._closings += 1
        while self._backends:
            self._backends.popitem()[1].close()
