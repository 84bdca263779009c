"""What a pass chose, from the moment that its work is launched until the engine asks for it."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.utils.gpu_sync_debug import gpu_sync_allowed

from engine.backends.vllm.plan import SearchPlan
from engine.search.record import Record
from engine.search.steering.guide import Guide
from engine.search.steering.step import steered_step


class SteeredGroup:
    """A step that reads from the device, put off until the next pass has been launched.

    It runs on a stream of its own, so it waits for its logits and not for that next pass.
    """

    def __init__(
        self, plans: list[SearchPlan], guides: list[Guide], logits: Tensor, rows: Tensor
    ) -> None:
        self._plans, self._guides, self._logits, self._rows = plans, guides, logits, rows
        self._ready = torch.cuda.current_stream().record_event() if logits.is_cuda else None

    @torch.inference_mode()
    def run(self) -> dict[str, Record]:
        stream = None
        if self._ready:
            stream = _steering_stream(self._logits.device)
            stream.wait_event(self._ready)
        widths, rules = [plan.width for plan in self._plans], self._plans[0].rules
        with torch.cuda.stream(stream), gpu_sync_allowed():
            packed = steered_step(self._logits, self._rows, self._guides, widths, rules)
        return dict(_records(self._plans, packed))


class Outcome:
    def __init__(self) -> None:
        self.steered: list[SteeredGroup] = []
        self._plain: list[tuple[list[SearchPlan], Tensor]] = []

    def add(self, plans: list[SearchPlan], packed: Tensor) -> None:
        self._plain.append((plans, packed.clone()))  # out of the graphs' memory

    def on_device(self) -> Tensor | None:
        """The plain groups' choices, to be copied to the host without waiting."""
        parts = [packed.flatten() for _, packed in self._plain]
        return torch.cat(parts) if len(parts) > 1 else next(iter(parts), None)

    def steer(self) -> dict[str, Record]:
        """The steered searches' records, by their leaders."""
        records: dict[str, Record] = {}
        while self.steered:
            records |= self.steered.pop().run()
        return records

    def read(self, copied: NDArray[np.int32]) -> dict[str, Record]:
        """The plain searches' records, from the host's copy of `on_device`."""
        records: dict[str, Record] = {}
        for plans, packed in self._plain:
            own, copied = np.split(copied, [packed.numel()])
            records.update(_records(plans, own.reshape(packed.shape)))
        return records


def _records(plans: list[SearchPlan], packed: NDArray[np.int32]) -> Iterator[tuple[str, Record]]:
    for plan, own in zip(plans, packed, strict=True):
        yield plan.row_ids[0], Record.cut(own, plan.width)


@cache
def _steering_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)
