"""`Beams` for a GPU: one kernel passes over the logits, and the rest runs from CUDA graphs."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from engine.backends.vllm.beams import Beams, Group
from engine.backends.vllm.kernels.copy import copy_blocks_on_device
from engine.backends.vllm.kernels.logits import Scanned, Scanner
from engine.backends.vllm.launcher import Array, GraphLauncher
from engine.search.step import Logprobs, Masks


class TunedBeams(Beams):
    def __init__(
        self, pages: Tensor, input_ids: Tensor, logits: Tensor, max_rows: int, max_blocks: int
    ) -> None:
        super().__init__(pages, input_ids, logits, max_rows, max_blocks)
        self.launcher = GraphLauncher(pages.device)
        self._scanner = Scanner.like(logits, max_rows)

    def _plan_scan(
        self, group: Group, masks: Masks, rows: list[Array], batch_size: int
    ) -> tuple[Callable[[Tensor], None], Callable[[], Logprobs], list[Array]]:
        own = self.launcher.stage(np.concatenate(rows))

        def scan(logits: Tensor) -> None:
            self._scanner.scan(logits, own(), masks.is_banned)

        return scan, partial(Scanned, self._scanner, masks.is_banned), rows

    def _copy(self, sources: Tensor, targets: Tensor) -> None:
        copy_blocks_on_device(self._pages, sources, targets)
