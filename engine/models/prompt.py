"""A model's input after preprocessing. Both backends take exactly these tensors and tokens."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """Compared by identity, so that prompts on the same audio can share one encoder run."""

    features: Tensor  # [mel bins, frames]


@dataclass(frozen=True, eq=False)
class Tiles:
    """One image or video frame."""

    pixels: Tensor  # [tiles, 3, size, size]
    positions: list[int]  # of the prompt tokens that its embeddings replace


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    audio: Spectrogram | None = None
    images: tuple[Tiles, ...] = ()
