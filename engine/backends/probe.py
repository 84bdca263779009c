"""Where in the audio Whisper looks as it writes a given text. Both backends measure it alike."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Attention = NDArray[np.float32]  # [tokens, frames], the heads' mean; each row sums to 1


@dataclass(frozen=True)
class Probe:
    """Asks for the cross-attention of a prompt's last `tokens` over the first `frames`."""

    heads: tuple[tuple[int, int], ...]  # each is a decoder layer and one of its heads
    tokens: int
    frames: int

    def share(self, layer: int, queries: Tensor, keys: Tensor, first_head: int = 0) -> Tensor:
        """These heads' part of the mean. Both tensors are [heads, positions, head size].

        Under tensor parallelism a worker holds only the heads from `first_head` on.
        """
        own = [head - first_head for at, head in self.heads if at == layer]
        own = [head for head in own if 0 <= head < len(queries)]
        queries, keys = queries[own, -self.tokens :].float(), keys[own, : self.frames].float()
        scores = queries @ keys.mT * queries.shape[-1] ** -0.5
        return scores.softmax(-1).sum(0) / len(self.heads)
