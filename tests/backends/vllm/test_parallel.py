"""vLLM's own tensor and data parallelism give what one engine gives."""

from ipaddress import ip_address

import psutil
import pytest
import torch

from engine import Decoder
from tests.checks import assert_same, backend_of, decode_together, held, wait_until
from tests.engines import SMALL_ENGINE, needs_vllm
from tests.oracles import IMAGE, SPEECH, WHISPER

pytestmark = [
    needs_vllm,
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none"),
]

SCHEDULES = [{"widths": "4", "max_tokens": 40}, {"widths": "2,9,1,5", "max_tokens": 8}]
STEERED = [{"widths": 4, "max_tokens": 12, "distinct": True}, {"choices": ["yes", "no", "not"]}]


def starts(result):
    return [word.start_seconds or 0 for word in result.consensus.words]


@pytest.mark.parametrize("parallel", ["tensor_parallel_size", "data_parallel_size"])
@pytest.mark.parametrize("family", ["whisper", "internvl"])
def test_two_devices_equal_one(family, parallel, tiny, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # or each rank needs a NUMA node
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    model, media = (WHISPER, SPEECH) if family == "whisper" else (tiny(family), IMAGE)
    requests = [(media, options) for options in (*SCHEDULES, *STEERED)]
    with Decoder(model, "torch", "float32") as decoder:
        expected = decode_together(decoder, requests)
    with Decoder(model, "vllm", "float32", vllm_options=SMALL_ENGINE | {parallel: 2}) as decoder:
        for result, other in zip(decode_together(decoder, requests), expected, strict=True):
            assert_same(result, other)
            assert starts(result) == pytest.approx(starts(other), abs=0.05)
        backend = backend_of(decoder)
        passes = [usage.get("passes", 0) for usage in backend.call(backend._usages())]
        assert len(passes) == (2 if parallel == "data_parallel_size" else 1)
        assert all(passes)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        addresses = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
        assert [each for each in addresses if not ip_address(each.ip).is_loopback] == []
        wait_until(lambda: held(backend) == 0)
