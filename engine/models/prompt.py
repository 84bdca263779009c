"""A model's input after preprocessing. Both backends take exactly these tensors and tokens."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """Compared by identity, so that prompts on the same audio can share one encoder run."""

    features: Tensor  # [mel bins, frames]
    span: tuple[float, float] = (0, 0)  # the seconds of its recording that it holds
    key: int = field(default_factory=lambda: secrets.randbits(63))  # its identity in vLLM's workers


@dataclass(frozen=True, eq=False)
class Item:
    """One image, video or stretch of audio."""

    modality: str
    tensors: Mapping[str, Tensor]  # the processor's, for this item alone; they join along axis 0
    places: list[int]  # of the prompt tokens that its embeddings replace


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    audio: Spectrogram | None = None  # for Whisper's encoder
    items: tuple[Item, ...] = ()

    def tensors(self) -> dict[str, Tensor]:
        """All the items', as transformers' models take them."""
        names = {name for item in self.items for name in item.tensors}
        return {
            name: torch.cat([item.tensors[name] for item in self.items if name in item.tensors])
            for name in names
        }
