"""What the serving suite times. Each runner holds one model, in a process of its own."""

import os
import random
import string
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import Timed, timed
from benchmarks.peers import Transformers, convert_for_faster_whisper
from benchmarks.shapes import QWEN, make_checkpoint
from benchmarks.works import CHOICE_LETTERS, CHOICES, PEERS, Work
from engine import Options
from engine.backends.select import has_gpu
from engine.media.audio import read_audio
from engine.media.upload import identify
from engine.models.prompt import Prompt
from engine.models.spec import search_spec
from engine.search.spec import SearchSpec

Run = Callable[[], int]  # returns the tokens in each request's best output, summed

# vLLM's own beam search keeps Whisper's cross-attention cache once for each beam.
_CACHE_GIB = {"vlm-8b": 7, "whisper-large": 5, "qwen-2b": 4, "vlm-256m": 2}
_WEIGHTS_GIB = {"vlm-8b": 15, "whisper-large": 3, "qwen-2b": 4, "whisper-turbo": 2}
_WORKING_GIB = 4  # an allowance for the CUDA context, the graphs and a pass
_LONG_SECONDS = 2
_QUESTION = "Describe it."


def cache_settings(shape: str) -> dict[str, float]:
    """Fixed, so that several engines can start on one card at once."""
    size = _CACHE_GIB.get(shape, 1) * 2**30
    return {"kv_cache_memory_bytes": size, "gpu_memory_utilization": 0.02} if has_gpu() else {}


def engine_gib(shape: str) -> int:
    return _WEIGHTS_GIB.get(shape, 1) + _CACHE_GIB.get(shape, 1) + _WORKING_GIB


class Runner(ABC):
    def __init__(self, model: str) -> None:
        self.shape = Path(model).name
        self.family = inputs.family_of(model)
        self.sees = self.family.checkpoint.info.sees
        sixteen_bits = "bfloat16" if self.sees else "float16"
        self.dtype = sixteen_bits if has_gpu() else "float32"
        self.prompts = cache(self._prompts)
        self._folder = Path(tempfile.mkdtemp(dir=Path(model).parent))
        self._warm: set[str] = set()

    def time(self, contender: str, work: Work, repeats: int) -> Timed:
        """After a warm-up. A run of seconds is timed once, and a slow peer warms up only once."""
        run = self.prepare(contender, work)
        result = timed(run, 1, self.reset)
        if result.seconds < _LONG_SECONDS:
            result = timed(run, repeats, self.reset)
        elif contender not in PEERS or contender not in self._warm:
            result = timed(run, 1, self.reset)
        self._warm.add(contender)
        return result

    @abstractmethod
    def prepare(self, contender: str, work: Work) -> Run:
        """Does the preprocessing, which is not timed."""

    def reset(self) -> None:  # noqa: B027
        """Empty the caches that one run would leave to the next."""

    def close(self) -> None:  # noqa: B027
        """End whatever would outlive this process."""

    def files(self, work: Work) -> list[Path]:
        if not self.sees:
            return [inputs.SPEECH]
        if work.frames:
            size = (512, 512) if self.shape in QWEN else (320, 180)
            return [inputs.video(self._folder / "video.mp4", size, 10)]
        seeds = range(len(work.schedules))
        return [inputs.photo(self._folder / f"{seed}.jpg", (1024, 1024), seed) for seed in seeds]

    def _prompts(self, work: Work) -> list[Prompt]:
        question = _QUESTION if self.sees else ""
        options = {"detail": "high", "frames": work.frames or None, "prompt": question}
        return [
            inputs.prompt_for(self.family, [file], language="en", plain=True, **options)
            for file in self.files(work)
        ]


class Ours(Runner):
    """`mmbeam` is the work as it is described, and `unsteered` leaves its steering out."""

    def __init__(self, model: str) -> None:
        from engine.backends.vllm.backend import VllmBackend

        super().__init__(model)
        settings = cache_settings(self.shape)
        self.backend = VllmBackend(self.family, self.dtype, 1, load_format="dummy", **settings)
        inputs.ban_stops(self.family)

    def prepare(self, contender: str, work: Work) -> Run:
        backend, family = self.backend, self.family
        options: dict[str, Any] = {"max_tokens": work.tokens, "plain": True}
        if work.detects_language:
            options["widths"] = work.schedules[0]
            made = inputs.searches_of(backend, family, self.files(work), **options)
            # Each waits for the one before it, as it does in a request.
            return lambda: max(
                inputs.tokens_generated(backend, [search]) for search in _unheard(made)
            )
        if contender == "mmbeam" and work.steering:
            options[work.steering] = _choices() if work.steering == "choices" else True
        searches = [
            (prompt, search_spec(family, Options(widths=widths, **options), 0, work.tokens))
            for prompt, widths in zip(self.prompts(work), work.schedules, strict=True)
        ]
        return lambda: inputs.tokens_generated(backend, _unheard(searches))

    def reset(self) -> None:
        self.backend.call(self.backend.engine.reset_prefix_cache())
        self.backend.call(self.backend.engine.reset_encoder_cache())

    def close(self) -> None:
        self.backend.close()


def _unheard(searches: list[tuple[Prompt, SearchSpec]]) -> list[tuple[Prompt, SearchSpec]]:
    """Under a new key, or the worker would still have the audio's encoding from the last run."""
    key = random.getrandbits(63)
    return [
        (replace(prompt, audio=replace(prompt.audio, key=key)) if prompt.audio else prompt, spec)
        for prompt, spec in searches
    ]


def _choices() -> list[str]:
    """All of one length, so that 60 beams stay alive to the end, as they do unsteered."""
    draw = random.Random(0)
    return ["".join(draw.choices(string.ascii_lowercase, k=CHOICE_LETTERS)) for _ in range(CHOICES)]


class PlainVllm(Runner):
    """Its `greedy` decoding, its `sampling`, and its own beam search, which is called `vLLM`."""

    def __init__(self, model: str) -> None:
        from engine.backends.vllm.config import model_settings, platform_settings
        from engine.backends.vllm.inputs import Inputs

        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "1" if has_gpu() else "0"  # as ours runs
        from vllm import LLM

        super().__init__(model)
        self.llm = LLM(
            **model_settings(self.family),
            load_format="dummy",
            max_logprobs=128,
            mm_device_do_normalize=False,  # greedy's pixels are normalised already
            **platform_settings(self.family, self.dtype, 1) | cache_settings(self.shape),
        )
        self.build = Inputs(self.family, self.llm.renderer, self.llm.model_config).build

    def prepare(self, contender: str, work: Work) -> Run:
        from vllm import RequestOutput, SamplingParams
        from vllm.sampling_params import BeamSearchParams

        llm, prompts = self.llm, self.prompts(work)
        settings = {"max_tokens": work.tokens, "ignore_eos": True, "detokenize": False}

        def greedy() -> int:
            # `generate` would process the prompts again; this is what it calls next.
            requests = (self.build(prompt, os.urandom(8).hex()) for prompt in prompts)
            params = [SamplingParams(temperature=0, **settings) for _ in prompts]
            outputs = llm._render_and_run_requests(requests, params, RequestOutput, use_tqdm=False)
            return sum(len(output.outputs[0].token_ids) for output in outputs)

        if contender == "greedy":
            return greedy
        # Raw media, so that its processor cache is used: vLLM's best case.
        raw = list(map(_raw_prompt, self.files(work), prompts))
        llm.beam_search(raw, BeamSearchParams(1, 2))

        def sample() -> int:
            params = [SamplingParams(n=width, **settings) for width in work.widths]
            outputs = llm.generate(raw, params, use_tqdm=False)
            return sum(len(output.outputs[0].token_ids) for output in outputs)

        def beam_search() -> int:
            outputs = []
            for width, batch in _by_width(work, raw):
                params = BeamSearchParams(width, work.tokens, ignore_eos=True)
                outputs += llm.beam_search(batch, params)
            return sum(len(output.sequences[0].logprobs) for output in outputs)

        return sample if contender == "sampling" else beam_search

    def reset(self) -> None:
        self.llm.reset_prefix_cache()
        self.llm.llm_engine.reset_encoder_cache()

    def close(self) -> None:
        self.llm.llm_engine.engine_core.shutdown()


def _raw_prompt(file: Path, prompt: Prompt) -> dict[str, Any]:
    if prompt.audio:
        audio = read_audio(identify(file), 16000).samples, 16000
        encoder = {"prompt": "", "multi_modal_data": {"audio": audio}}
        return {"encoder_prompt": encoder, "decoder_prompt": {"prompt_token_ids": prompt.token_ids}}
    text = f"<|im_start|>User:<image>{_QUESTION}<end_of_utterance>\nAssistant:"
    data, ids = {"image": Image.open(file).convert("RGB")}, {"image": [file.name]}
    return {"prompt": text, "multi_modal_data": data, "multi_modal_uuids": ids}


def _by_width(work: Work, requests: list[Any]) -> list[tuple[int, list[Any]]]:
    """A peer's call takes one width."""
    pairs = list(zip(work.widths, requests, strict=True))
    return [(width, [each for its, each in pairs if its == width]) for width in set(work.widths)]


class TransformersGenerate(Runner):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.peer = Transformers(model, self.dtype, random_weights=True)

    def prepare(self, contender: str, work: Work) -> Run:
        batches = _by_width(work, self.prompts(work))

        def generate() -> int:
            tokens = 0
            for width, batch in batches:
                beams = self.peer.beams(batch, width, work.tokens, min_new_tokens=work.tokens)
                tokens += sum(map(len, beams[::width]))
            return tokens

        return generate


class FasterWhisper(Runner):
    """Its engine, called as faster-whisper calls it, but with the stop token suppressed."""

    def __init__(self, model: str) -> None:
        import ctranslate2

        super().__init__(model)
        weighted = make_checkpoint(self.shape, self._folder, weights=True)
        converted = convert_for_faster_whisper(weighted, self._folder, self.dtype)
        self.peer = ctranslate2.models.Whisper(converted, "cuda" if has_gpu() else "cpu")

    def prepare(self, contender: str, work: Work) -> Run:
        import ctranslate2

        (prompt,) = self.prompts(work)
        assert prompt.audio is not None
        features = np.ascontiguousarray(prompt.audio.features[None].numpy())

        def generate() -> int:
            (output,) = self.peer.generate(
                ctranslate2.StorageView.from_array(features),
                [prompt.token_ids],
                beam_size=work.widths[0],
                max_length=2 * work.tokens,  # it generates half of this
                suppress_tokens=list(self.family.rules.stop_tokens),
            )
            return len(output.sequences_ids[0])

        return generate
