"""Keeps the Whisper encoder's recent outputs in a worker. vLLM would run it for every request.

A stretch of audio is asked for its language, searched, and probed for its words' times.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

KEY_FIELD = "spectrogram_key"


def capacity(config: Any) -> int:
    """How many are kept: one for each search of the default width that the engine could run."""
    return max(32, config.scheduler_config.max_num_seqs // 9)


class Encodings:
    """Under tensor parallelism every worker gets the same calls, so all keep the same."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.runs, self._capacity = 0, capacity
        self._kept: OrderedDict[int, Tensor] = OrderedDict()
        self._encode, model.embed_multimodal = model.embed_multimodal, self._embed

    def kept(self, key: int) -> Tensor | None:
        return self._kept.get(key)

    def get(self, keys: Sequence[int], features: Sequence[Tensor]) -> list[Tensor]:
        if new := {k: own for k, own in zip(keys, features, strict=True) if k not in self._kept}:
            outputs = self._encode(input_features=torch.stack(list(new.values())))
            # Cloned, or one of them would keep its whole batch alive.
            self._kept.update(zip(new, map(torch.clone, outputs), strict=True))
            self.runs += len(new)
        for key in keys:
            self._kept.move_to_end(key)
        found = [self._kept[key] for key in keys]
        while len(self._kept) > self._capacity:
            self._kept.popitem(last=False)
        return found

    def _embed(self, **fields: Any) -> list[Tensor]:
        return self.get(fields[KEY_FIELD].tolist(), fields["input_features"])
