"""The GPU's default Whisper, which never says that nobody spoke. Its weights are 1.6 GB."""

import numpy as np
import pytest

from engine import Decoder
from engine.settings import GPU_MODELS
from tests.checks import answer
from tests.engines import ENGINES
from tests.models.test_whisper import RATE, hiss, samples_of, slot, write
from tests.oracles import SPEECH

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=ENGINES)
def turbo(request):
    with Decoder(GPU_MODELS[0], request.param) as decoder:
        yield decoder


def test_speech_in_noise_is_kept_without_a_warning(turbo, tmp_path):
    speech = samples_of(SPEECH)
    noise = np.random.default_rng(0).normal(0, speech.std(), len(speech))
    result = answer(turbo, write(tmp_path / "a.wav", speech + noise), widths=4)
    assert ("sunny" in result.beams[0].text, result.warnings) == (True, [])


def test_hiss_and_a_tune_give_no_words(turbo, tmp_path):
    result = answer(turbo, write(tmp_path / "a.wav", hiss(20)), widths=2)
    assert (result.beams[0].text, result.warnings) == ("", ["No speech was found in a.wav."])
    time = np.arange(8 * RATE) / RATE
    pitch = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 16).repeat(RATE // 2) / 12)
    tune = 0.2 * np.sin(2 * np.pi * time * pitch) * np.exp(-7 * (time % 0.5))
    result = answer(turbo, write(tmp_path / "a.wav", tune), widths=2, language="en")
    assert result.consensus.text == ""


def test_each_language_of_a_recording_is_kept(turbo, tmp_path, outside_media):
    german = samples_of(outside_media / "real" / "audio" / "fleurs-de-000.ogg")
    path = write(tmp_path / "a.wav", slot(german, 31), samples_of(SPEECH))
    result = answer(turbo, path, widths=1, max_tokens=4)
    assert [span.language for span in result.media[0].segments if span.speech] == ["de", "en"]
