"""A vLLM worker that counts what the search's own code starts on the device."""

from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import triton
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import InterpretedFunction

from engine.backends.vllm.launcher import GraphLauncher
from engine.backends.vllm.sharing import ALWAYS
from engine.backends.vllm.worker import BeamWorker

_ALLOCATIONS = ("empty", "empty_like", "new_empty", "empty_strided")


class Tally(TorchDispatchMode):
    """Counts torch's operations inside `watching`, and calls that are `counted` as one launch."""

    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.launched: Counter[str] = Counter()
        self._device, self._is_on = device, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, Tensor)]
        works = not op.is_view and op.overloadpacket.__name__ not in _ALLOCATIONS
        if self._is_on and works and any(t.device.type == self._device for t in tensors):
            self.launched[op.overloadpacket.__name__] += 1
        return result

    def watching(self, function: Callable[..., Any], on: bool = True) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            was_on, self._is_on = self._is_on, on
            try:
                with self:
                    return function(*args, **kwargs)
            finally:
                self._is_on = was_on

        return watched

    def counted(self, kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def one_launch(*args: Any, **kwargs: Any) -> Any:
            if not self._is_on:
                return function(*args, **kwargs)
            self.launched[kind] += 1
            return self.watching(function, on=False)(*args, **kwargs)

        return one_launch


class AlwaysSharing(BeamWorker):
    def install_beam_search(self) -> dict[str, dict[str, Any]]:
        """A toy's cache is so small that sharing might not pay, so it is not timed."""
        with patch("engine.backends.vllm.trials.time_sharing", return_value=[ALWAYS]):
            return super().install_beam_search()


class CountingWorker(AlwaysSharing):
    def start_counting(self) -> None:
        hooks: Any = self._beam_hooks
        runner = hooks.runner
        tally = Tally(runner.device.type)
        for kernel in (triton.JITFunction, InterpretedFunction):
            kernel.run = tally.counted("Triton kernel", kernel.run)
        capture = GraphLauncher.capture
        GraphLauncher.capture = lambda self, run: tally.counted("graph replay", capture(self, run))  # type: ignore[method-assign]
        hooks._prepare_inputs = tally.watching(hooks._prepare_inputs, on=False)  # vLLM's own
        runner.prepare_inputs = tally.watching(runner.prepare_inputs)
        choose = tally.watching(hooks.choose)

        def end_pass(logits: Tensor) -> Any:
            tokens, choices = choose(logits)
            to_host = [part for part in choices if isinstance(part, Tensor) and part.numel()]
            tally.launched["copy to the host"] += len(to_host)  # vLLM makes it for us
            sharing, reads = hooks.sharing, len(logits)
            if sharing and sharing.is_active:
                reads = int(sharing.attention.work[1])  # each tile of rows reads it once
            launched, tally.launched = tally.launched, Counter()
            self._counts = {"launches": launched.total(), "prompt_reads": reads}
            self._launched = dict(launched)
            return tokens, choices

        hooks.choose = end_pass

    def last_counts(self) -> dict[str, Any]:
        return {**self._counts, "launched": self._launched}
