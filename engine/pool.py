"""The served models: which one takes an upload, and loading each on its first use."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from engine.backends.base import Backend
from engine.backends.select import choose_backend, start_backend
from engine.errors import EngineError, Refusal, first_line
from engine.media.upload import Upload
from engine.models import family_of
from engine.models.base import Family
from engine.options import BackendName, DtypeName
from engine.received import ModelInfo


class ModelPool:
    """Every method may block, so call them off the event loop."""

    def __init__(
        self,
        model_ids: Sequence[str],
        backend: BackendName,
        dtype: DtypeName,
        vllm_options: Mapping[str, Any],
    ) -> None:
        self.model_ids = model_ids
        self.backend_name, self.warnings = choose_backend(backend)
        self._dtype, self._vllm_options = dtype, vllm_options
        self._families: dict[str, Family] = {}
        self._backends: dict[str, Backend] = {}
        # One load at a time: vLLM sizes its cache from the memory that it sees change.
        self._loading = threading.Lock()
        self._reading = threading.Lock()
        self._closings = 0

    def kinds(self) -> dict[str, type[Family]]:
        return {model_id: family_of(model_id) for model_id in self.model_ids}

    def describe(self) -> list[ModelInfo]:
        return [
            ModelInfo(
                id=name,
                limits={"image": 64, "video": 10} if kind.sees else {"audio": 1},
                takes_prompt=kind.sees,
                sees=kind.sees,
                hears=not kind.sees,
                context_length=8192,
            )
            for name, kind in self.kinds().items()
        ]

    def pick(self, uploads: Sequence[Upload], model_id: str | None) -> Family:
        """The first model that takes the uploads. A video goes to one that sees it, if any."""
        if model_id and model_id not in self.model_ids:
            served = ", ".join(self.model_ids)
            raise Refusal(f"The model {model_id!r:.80} is not served here; choose from {served}.")
        kinds = {model_id: family_of(model_id)} if model_id else self.kinds()
        able = [name for name, kind in kinds.items() if kind.objection(uploads) is None]
        if not able:
            reasons = (f"{n} takes {k.takes}, but {k.objection(uploads)}" for n, k in kinds.items())
            raise Refusal(f"No model can take this request: {'; '.join(reasons)}.")
        name = min(able, key=lambda name: not kinds[name].sees)
        if name not in self._families:
            with self._reading:
                self._families[name] = self._families.get(name) or _read(kinds[name], name)
        return self._families[name]

    def running(self, family: Family) -> Backend | None:
        backend = self._backends.get(family.model_id)
        return backend if backend and backend.alive else None

    def load(self, family: Family) -> Backend:
        closings = self._closings
        with self._loading:
            if backend := self.running(family):
                return backend
            if dead := self._backends.pop(family.model_id, None):
                dead.close()
            share = 1 / len(self.model_ids)
            try:
                backend = start_backend(
                    self.backend_name, family, self._dtype, share, self._vllm_options
                )
            except Exception as error:
                raise EngineError(
                    f"The {self.backend_name} backend could not start {family.model_id}: "
                    f"{first_line(error)}."
                ) from error
            if self._closings != closings:
                backend.close()
                raise EngineError("The model was closed while it loaded.")
            self._backends[family.model_id] = backend
            return backend

    def close(self) -> None:
        """Does not wait for a load that is under way; that one closes itself."""
        self._closings += 1
        while self._backends:
            self._backends.popitem()[1].close()


def _read(kind: type[Family], model_id: str) -> Family:
    try:
        return kind(model_id)
    except (OSError, ValueError) as error:
        raise Refusal(f"The model {model_id!r} cannot be loaded: {first_line(error)}.") from error
