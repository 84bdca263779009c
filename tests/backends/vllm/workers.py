"""Workers that stand for other cards."""

from unittest.mock import patch

from engine import Decoder
from engine.backends.vllm.worker import BeamWorker
from tests.engines import SMALL_ENGINE


class AlwaysSharing(BeamWorker):
    """Sharing pays here even for a toy model."""

    def install_beam_search(self):
        with patch("engine.backends.vllm.trials.time_sharing", return_value={1: 2}):
            return super().install_beam_search()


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
    settings |= SMALL_ENGINE | {"worker_extension_cls": f"{__name__}.{worker.__name__}"}
    decoder = Decoder(model, "vllm", dtype, vllm_options=settings)
    with patch("engine.backends.vllm.config._OURS", ()):
        decoder.load()
    return decoder
