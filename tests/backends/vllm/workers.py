"""Engines whose workers stand for other cards."""

from unittest.mock import patch

from engine import Decoder
from engine.backends.vllm.worker import BeamWorker
from tests.engines import SMALL_ENGINE


class Faulty(BeamWorker):
    """One kernel does not build here, and another gives wrong numbers."""

    def install_beam_search(self):
        from engine.backends.vllm.kernels.attention import SharedAttention
        from engine.backends.vllm.kernels.logits import Scanner

        attend = SharedAttention.__call__
        SharedAttention.__call__ = lambda *args: attend(*args[:-2], 2 * args[-2], args[-1])
        patch.object(Scanner, "scan", side_effect=RuntimeError("ptxas failed")).start()
        return super().install_beam_search()


def decoder_on(worker, model, dtype="float32", **settings):
    settings |= SMALL_ENGINE | {"worker_extension_cls": f"{worker.__module__}.{worker.__name__}"}
    decoder = Decoder(model, "vllm", dtype, vllm_options=settings)
    with patch("engine.backends.vllm.config._OURS", ()):
        decoder.load()
    return decoder
