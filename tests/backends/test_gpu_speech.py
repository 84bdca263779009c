"""What the default speech search asks of a backend on a GPU, with seeded random weights."""

import numpy as np
import pytest
import soundfile

from benchmarks.shapes import make_checkpoint
from engine import Decoder
from engine.backends.probe import Probe
from engine.models.prompt import Prompt, Spectrogram
from tests.backends.test_gpu import DEVICES
from tests.checks import answer, backend_of, held, wait_until
from tests.engines import ENGINES, SMALL_ENGINE
from tests.oracles import SPEECH, Hearing


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ENGINES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0.02), ("auto", 0.5)])
def test_words_are_timed_from_one_encoder_run(
    device, backend, dtype, tolerance, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_GPU_SYNC_CHECK", "error")
    model = make_checkpoint("whisper-toy", tmp_path, weights=True)
    oracle, (speech, rate) = Hearing(SPEECH, model_id=model), soundfile.read(SPEECH)
    soundfile.write(long := tmp_path / "long.wav", np.tile(np.pad(speech, (0, 6 * rate)), 3), rate)
    settings = SMALL_ENGINE if backend == "vllm" else None
    with Decoder(model, backend, dtype, vllm_options=settings) as decoder:
        result = answer(decoder, SPEECH, plain=True, widths=4, max_tokens=12)
        engine = backend_of(decoder)
        assert result.device == device
        if backend == "vllm":  # for the language, the search and the times
            assert engine.usage()["encoder_items"] == 1

        tokens, heads = result.beams[0].token_ids, engine._family.alignment_heads
        prompt = Prompt(oracle.prompt + tokens, Spectrogram(oracle.features[0]))
        found = engine.attend(prompt, Probe(heads, len(tokens), 1500)).result()
        assert np.abs(found - oracle.attention(tokens, heads)).sum(axis=1).mean() < tolerance

        whole = answer(decoder, long, widths=4, max_tokens=12)
        words = whole.consensus.words
        times = [time for word in words for time in (word.start_seconds, word.end_seconds)]
        assert len(whole.segments) >= 3
        assert times == sorted(times) and times[-1] <= whole.media[0].seconds
        assert all(0 < word.confidence < 1 for word in words)
        wait_until(lambda: held(engine) == 0)
