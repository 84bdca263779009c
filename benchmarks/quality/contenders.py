"""Runs mmbeam and faster-whisper on a recording. Answers are kept, so that a run can resume."""

import asyncio
import json
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks.inputs import SPEECH
from benchmarks.peers import convert_for_faster_whisper
from benchmarks.quality.sets import RATE, Item
from engine import Decoder, Result

# Each also has five beams and falls back to sampling, as by default.
PEER_SETTINGS: dict[str, dict[str, bool]] = {
    "defaults": {},
    "voice filter": {"vad_filter": True, "condition_on_previous_text": False},
    "no timestamps": {
        "vad_filter": True,
        "condition_on_previous_text": False,
        "without_timestamps": True,
    },
}
_TIMER = "facebook/wav2vec2-base-960h"
_TIMER_FPS = 50


class Contenders:
    def __init__(self, model: str, folder: Path) -> None:
        self.model, self._folder = model, folder / model.replace("/", "--")
        self._folder.mkdir(exist_ok=True)

    def ours(self, item: Item, **options: Any) -> tuple[Result, float]:
        """With the seconds that it took."""

        def run() -> Any:
            decoder, started = self._decoder, time.perf_counter()
            result = asyncio.run(decoder.decode(item.path, language=item.language, **options))
            return result.to_dict(), time.perf_counter() - started

        name = "".join(f".{key}={value}" for key, value in options.items())
        result, seconds = _kept(self._folder / f"{item.path.stem}.mmbeam{name}.json", run)
        return Result.model_validate(result), seconds

    def peer(self, item: Item, setting: str) -> str:
        def run() -> str:
            options = PEER_SETTINGS[setting]
            parts, _ = self._peer.transcribe(item.samples(), item.language, **options)
            return "".join(part.text for part in parts)

        return _kept(self._folder / f"{item.path.stem}.peer.{setting}.json", run)

    def spoken(self, clip: Item) -> tuple[float, float]:
        """When its first and last letters sound, by a recogniser other than Whisper."""

        def run() -> tuple[float, float]:
            processor, model = self._timer
            inputs = processor(clip.samples(), sampling_rate=RATE, return_tensors="pt")
            with torch.inference_mode():
                best = model(**inputs).logits[0].argmax(-1)
            letters = (best > processor.tokenizer.word_delimiter_token_id).nonzero()
            return int(letters[0]) / _TIMER_FPS, (int(letters[-1]) + 1) / _TIMER_FPS

        return _kept(self._folder.parent / f"{clip.path.stem}.spoken.json", run)

    def close(self) -> None:
        if "_decoder" in vars(self):
            self._decoder.close()

    @cached_property
    def _decoder(self) -> Decoder:
        decoder = Decoder(self.model, "torch", "float32")
        asyncio.run(decoder.decode(SPEECH))  # loads and warms up
        return decoder

    @cached_property
    def _peer(self) -> Any:
        from faster_whisper import WhisperModel

        converted = _kept(
            self._folder / "converted.json",
            lambda: convert_for_faster_whisper(self.model, self._folder),
        )
        return WhisperModel(
            converted, "cpu", compute_type="float32", cpu_threads=torch.get_num_threads()
        )

    @cached_property
    def _timer(self) -> tuple[Any, Any]:
        return hf.AutoProcessor.from_pretrained(_TIMER), hf.AutoModelForCTC.from_pretrained(_TIMER)


def _kept(path: Path, run: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(run()))
    return json.loads(path.read_text())
