"""What the frontend can ask of each of an engine's workers."""

import threading
import time
from collections import Counter
from dataclasses import asdict
from typing import Any

import torch

from engine.backends.vllm import attention_probe, wire
from engine.backends.vllm.encodings import Encodings, capacity
from engine.backends.vllm.hooks import V1Hooks, V2Hooks
from engine.backends.vllm.startup import prepare_process
from engine.memory import return_freed_memory

_TIDY_SECONDS = 5

prepare_process()  # vLLM imports this module before it loads the model


class BeamWorker:
    """vLLM mixes this into its worker class; the frontend calls these through `collective_rpc`."""

    model_runner: Any
    vllm_config: Any

    @torch.inference_mode()
    def install_beam_search(self) -> dict[str, dict[str, Any]]:
        """Returns each `TunedPath`."""
        torch.backends.cudnn.allow_tf32 = False  # float32 means float32, in convolutions too
        self.model_runner.held_for_later = None
        torch.cuda.empty_cache()
        hooks = V2Hooks if self.vllm_config.use_v2_model_runner else V1Hooks
        self._beam_hooks = hooks(self.model_runner)
        self._encodings = None
        if self.vllm_config.model_config.is_encoder_decoder:
            self._encodings = Encodings(self.model_runner.get_model(), capacity(self.vllm_config))
        threading.Thread(target=_keep_tidy, args=[self._beam_hooks.counts], daemon=True).start()
        return {name: asdict(path) for name, path in self._beam_hooks.tuned.items()}

    def install_lexicon(self, data: bytes) -> None:
        self._beam_hooks.beams.lexicon = wire.lexicon_from_bytes(data)

    def probe_attention(self, question: bytes) -> bytes:
        assert self._encodings is not None
        return attention_probe.answer(self.model_runner.get_model(), self._encodings, question)

    def beam_usage(self) -> dict[str, int]:
        runs = {"encoder_items": self._encodings.runs} if self._encodings else {}
        return self._beam_hooks.usage() | runs


def _keep_tidy(counts: Counter[str]) -> None:
    """Once after each busy spell, since a trim would slow the passes beside it."""
    passes = tidied = 0
    while True:
        time.sleep(_TIDY_SECONDS)
        before, passes = passes, counts["passes"]
        if before == passes != tidied:
            return_freed_memory()
            tidied = passes
