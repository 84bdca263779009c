"""A model's files on this disk. The Hub is asked only for those that are missing.

transformers and vLLM are given the folder, never the Hub id. With an id they would ask the Hub
about every file, and retry each for half a minute if it cannot be reached.
"""

import json
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from engine.errors import Refusal, short_cause
from engine.stages import Stage, listener

_HUB_SECONDS = 8
_SHORT_HUB_SECONDS = 1.5  # when the files here will very likely do

_SMALL_FILE = re.compile(r"(additional_chat_templates/)?[^/]+\.(json|jinja|txt|model|tiktoken|py)")
# A model would load without these, and then answer differently.
_SETTINGS_FILE = re.compile(r"(\w*_)?config\.json|chat_template\.\w+")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # or an index of shards, in this order


class Snapshot:
    """Holds the config once it is made. A folder that the operator gave is left as it is."""

    def __init__(self, model_id: str) -> None:
        self._model_id = model_id
        self._is_ours = not Path(model_id).is_dir()
        self.folder = Path(model_id)
        if not self._is_ours:
            return
        with self._refusing():
            if isinstance(config := hub.try_to_load_from_cache(model_id, "config.json"), str):
                self.folder = Path(config).parent
            else:
                self.folder = self._ask_hub(None, _HUB_SECONDS)

    def fetch_processor(self) -> None:
        """The tokenizer, the processor and every other small file."""
        if not self._is_ours:
            return
        with self._refusing():
            missing = self._missing(filter(_SMALL_FILE.fullmatch, self._sizes()))
            if self._sizes() and not missing:
                return
            # transformers downloads only the files that it reads, and keeps no list of the rest.
            will_do = self._has_weights() and not self._missing(["tokenizer_config.json"])
            will_do &= not any(map(_SETTINGS_FILE.fullmatch, missing))
            try:
                self._ask_hub(self.folder.name, _SHORT_HUB_SECONDS if will_do else _HUB_SECONDS)
                names = list(filter(_SMALL_FILE.fullmatch, self._sizes()))
                self._download(names, "downloading the tokenizer")
            except (OSError, httpx2.HTTPError):
                if not will_do:
                    raise

    def fetch_weights(self) -> None:
        """Call after `fetch_processor`, which brings the index of the shards."""
        with self._refusing():
            if self._is_ours and not self._has_weights():
                self._ask_hub(self.folder.name, _HUB_SECONDS)
                self._download(self._weights(self._sizes()), "downloading the weights")

    def weights_bytes(self) -> int:
        """As they are stored, whether or not they are downloaded yet."""
        self.fetch_processor()
        sizes = self._sizes() | self._sizes_here()
        return sum(sizes.get(name, 0) for name in self._weights(sizes))

    def _sizes(self) -> dict[str, int]:
        """Of the files on the Hub, if it has ever listed them here."""
        if self._is_ours:
            with suppress(errors.CachedRepoTreeNotFoundError):
                files = hub.get_cached_repo_tree(self._model_id, revision=self.folder.name)
                return {file.path: file.size for file in files}
        return {}

    def _sizes_here(self) -> dict[str, int]:
        return {file.name: file.stat().st_size for file in self.folder.iterdir() if file.is_file()}

    def _missing(self, names: Iterator[str] | Sequence[str]) -> list[str]:
        return [name for name in names if not (self.folder / name).is_file()]

    def _weights(self, files: Collection[str]) -> list[str]:
        """One form of them, where a repository has several."""
        for name in _WEIGHTS:
            if name in files:
                return [name]
            if (index := self.folder / f"{name}.index.json").is_file():
                return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        return [name for name in files if re.fullmatch(r"[^/]+\.safetensors", name)]

    def _has_weights(self) -> bool:
        names = self._weights(self._sizes() or self._sizes_here())
        return bool(names) and not self._missing(names)

    def _ask_hub(self, commit: str | None, seconds: float) -> Path:
        """Proves that the Hub answers, keeps the config and file list, and gives the folder."""
        folder: Future[Any] = Future()

        def ask() -> None:
            try:
                hub.model_info(self._model_id, timeout=seconds)
                folder.set_result(
                    hub.snapshot_download(
                        self._model_id,
                        revision=commit,
                        allow_patterns="config.json",
                        tqdm_class=_NoBar,
                    )
                )
            except Exception as error:
                folder.set_exception(error)

        # The client's own limit would apply to each request apart, and not at all to DNS.
        threading.Thread(target=ask, name="mmbeam-hub", daemon=True).start()
        return Path(folder.result(seconds))

    def _download(self, names: Sequence[str], stage: str) -> None:
        sizes, tell = self._sizes(), listener()
        missing = self._missing(names)
        total = sum(sizes.get(name, 0) for name in names)

        for index, name in enumerate(missing):
            before = total - sum(sizes.get(each, 0) for each in missing[index:])

            def count(done: int, before: int = before) -> None:
                tell(Stage(stage, min(before + done, total), total))

            count(0)
            hub.hf_hub_download(
                self._model_id, name, revision=self.folder.name, tqdm_class=_counting(count)
            )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError, httpx2.HTTPError) as error:
            raise Refusal(
                f"The model {self._model_id!r} cannot be loaded: {_problem(error)}."
            ) from error


class _NoBar(tqdm):
    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings | {"disable": True})


def _counting(count: Callable[[int], None]) -> type[tqdm]:
    """The Hub client's bar for one file. Xet counts bytes as they arrive, and as it writes them."""

    class Bar(tqdm):
        written = arrived = 0

        def update(self, n: int = 1) -> None:
            super().update(n)
            self.written += n
            count(max(self.written, self.arrived))

        def update_transfer(self, n: int = 1) -> None:
            self.arrived += n
            count(max(self.written, self.arrived))

        def set_transfer_postfix_str(self, *args: Any, **kwargs: Any) -> None:
            pass

    return Bar


def _problem(error: BaseException) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms on the Hub and set HF_TOKEN"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "there is no such folder, and no such model on the Hub that you may read"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not downloaded, and HF_HUB_OFFLINE is set"
    if isinstance(error, TimeoutError | httpx2.TransportError):
        return "it is not downloaded, and the Hugging Face Hub cannot be reached"
    if cause := error.__cause__ or error.__context__:
        return _problem(cause)
    return f"its download failed ({short_cause(error)})"
