"""The vLLM backend against plain vLLM, transformers and faster-whisper, with dummy weights.

Media preprocessing is not timed. The prefix and encoder caches are emptied before every run.
"""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import (
    Table,
    Timed,
    Turn,
    ratio,
    require_same_tokens,
    seconds,
    side_by_side,
    timed,
)
from benchmarks.peers import Transformers, check_beams, convert_for_faster_whisper
from benchmarks.shapes import WHISPER, make_checkpoint
from engine.backends.select import has_gpu
from engine.media.audio import read_audio
from engine.media.upload import identify
from engine.models.base import Family
from engine.models.prompt import Prompt

GPU_SHAPES = ("vlm-8b", "vlm-256m", "whisper-large")
CPU_SHAPES = ("vlm-toy", "whisper-toy")

_CACHE_GIB = {"vlm-8b": 7, "whisper-large": 3, "vlm-256m": 2}
_LONG_SECONDS = 2
_QUESTION = "Describe it."
_VIDEO_FRAMES = 92  # about 8,000 tokens


@dataclass(frozen=True)
class Work:
    name: str
    schedules: tuple[tuple[int, ...], ...]  # one for each request
    tokens: int
    is_video: bool = False
    with_peers: bool = True

    @property
    def widths(self) -> list[int]:
        """Peers have no schedules, so they run at the widest entry."""
        return [max(schedule) for schedule in self.schedules]


def _tokens() -> int:
    """Without a GPU this suite is a rehearsal, and vLLM's own beam search would take an hour."""
    return 64 if has_gpu() else 4


def _works(shape: str) -> list[Work]:
    tokens = _tokens()
    if shape in WHISPER:
        return [Work(f"width {width}", ((width,),), tokens) for width in (5, 16)]
    lengths = (4 * tokens, 8 * tokens)
    return [
        *(Work(f"width {width}", ((width,),), tokens) for width in (4, 16)),
        Work("`20,40,60`", ((20, 40, 60),), tokens),
        Work("16 requests, widths 4 to 32", ((4,), (8,), (16,), (32,)) * 4, tokens),
        *(Work(f"width {w}, 3 tokens", ((w,),), 3, with_peers=False) for w in (256, 1024)),
        *(Work(f"width 16, {n} tokens", ((16,),), n, with_peers=False) for n in lengths),
        Work("8,000-token video, width 60", ((60,),), tokens, is_video=True, with_peers=False),
    ]


Times = dict[tuple[str, str], Timed]  # by contender and work
Job = Callable[[Turn], Times]


class _Case:
    """One shape's inputs. Each contender builds its own, in its own process."""

    def __init__(self, model: str, repeats: int) -> None:
        self.model, self.repeats, self._folder = model, repeats, Path(model)
        self.times: Times = {}
        self.inputs = Path(tempfile.mkdtemp(dir=self._folder.parent))
        self.works = _works(self._folder.name)
        self.family: Family = inputs.family_of(model)
        sixteen_bits = "bfloat16" if self.family.checkpoint.info.sees else "float16"
        self.dtype = sixteen_bits if has_gpu() else "float32"

    def files(self, work: Work) -> list[Path]:
        if not self.family.checkpoint.info.sees:
            return [inputs.SPEECH]
        if work.is_video:
            return [inputs.video(self.inputs / "video.mp4", (320, 180), 10)]
        seeds = range(len(work.schedules))
        return [inputs.photo(self.inputs / f"{seed}.jpg", (1024, 1024), seed) for seed in seeds]

    def prompts(self, work: Work) -> list[Prompt]:
        options = {"detail": "high", "frames": _VIDEO_FRAMES, "language": "en", "prompt": _QUESTION}
        return [inputs.prompt_for(self.family, [file], **options) for file in self.files(work)]

    def time(
        self, contender: str, work: Work, run: Callable[[], int], reset: Callable[[], object] = list
    ) -> None:
        """A run of seconds is timed once, if the contender has warmed up on an earlier work."""
        result = timed(run, 1, reset)
        if result.seconds < _LONG_SECONDS or work == self.works[0]:
            result = timed(run, self.repeats if result.seconds < _LONG_SECONDS else 1, reset)
        self.times[contender, work.name] = result
        print(f"{self._folder.name}, {work.name}, {contender}: {result}", file=sys.stderr)

    def cache_settings(self) -> dict[str, float]:
        """Fixed, so that several engines can start on one card at once."""
        size = _CACHE_GIB.get(self._folder.name, 1) * 2**30
        return {"kv_cache_memory_bytes": size, "gpu_memory_utilization": 0.02} if has_gpu() else {}


def _ours(model: str, repeats: int, turn: Turn) -> Times:
    from engine.backends.vllm.backend import VllmBackend

    case = _Case(model, repeats)
    backend = VllmBackend(case.family, case.dtype, 1, load_format="dummy", **case.cache_settings())
    prompts = {work: case.prompts(work) for work in case.works}

    def reset() -> None:
        backend.call(backend.engine.reset_prefix_cache())
        backend.call(backend.engine.reset_encoder_cache())

    with turn(), closing(backend):
        for work in case.works:
            specs = [inputs.never_stopping(case.family, s, work.tokens) for s in work.schedules]
            searches = list(zip(prompts[work], specs, strict=True))
            case.time("ours", work, partial(inputs.tokens_generated, backend, searches), reset)
    return case.times


def _plain_vllm(model: str, repeats: int, peers: bool, turn: Turn) -> Times:
    from engine.backends.vllm.config import model_settings, platform_settings
    from engine.backends.vllm.inputs import Inputs

    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "1" if has_gpu() else "0"  # as ours runs
    from vllm import LLM, RequestOutput, SamplingParams
    from vllm.sampling_params import BeamSearchParams

    case = _Case(model, repeats)
    family = case.family
    llm = LLM(
        **model_settings(family),
        load_format="dummy",
        max_logprobs=128,
        **platform_settings(family, case.dtype, 1) | case.cache_settings(),
    )
    build = Inputs(family, llm.renderer, llm.model_config).build

    def reset() -> None:
        llm.reset_prefix_cache()
        llm.llm_engine.reset_encoder_cache()

    def settings(work: Work, **sampling: Any) -> SamplingParams:
        return SamplingParams(max_tokens=work.tokens, ignore_eos=True, detokenize=False, **sampling)

    def greedy(work: Work, prompts: list[Prompt]) -> int:
        # `generate` would process the prompts again; this is what it calls next.
        requests = (build(prompt, os.urandom(8).hex()) for prompt in prompts)
        params = [settings(work, temperature=0) for _ in prompts]
        outputs = llm._render_and_run_requests(requests, params, RequestOutput, use_tqdm=False)
        return sum(len(output.outputs[0].token_ids) for output in outputs)

    def sample(work: Work, raw: list[Any]) -> int:
        outputs = llm.generate(raw, [settings(work, n=n) for n in work.widths], use_tqdm=False)
        return sum(len(output.outputs[0].token_ids) for output in outputs)

    def beam_search(work: Work, raw: list[Any]) -> int:
        outputs = []
        for width in set(work.widths):  # one call takes one width
            batch = [each for each, its in zip(raw, work.widths, strict=True) if its == width]
            outputs += llm.beam_search(batch, BeamSearchParams(width, work.tokens, ignore_eos=True))
        return sum(len(output.sequences[0].logprobs) for output in outputs)

    prompts = {work: case.prompts(work) for work in case.works}
    with turn():
        for work in case.works:
            case.time("greedy", work, partial(greedy, work, prompts[work]), reset)
            if not work.with_peers:
                continue
            # Raw media, so that its processor cache is used: vLLM's best case.
            raw = list(map(_raw_prompt, case.files(work), prompts[work]))
            llm.beam_search(raw, BeamSearchParams(1, 2))
            case.time("sampling", work, partial(sample, work, raw), reset)
            if peers:
                case.time("vLLM", work, partial(beam_search, work, raw), reset)
        llm.llm_engine.engine_core.shutdown()
    return case.times


def _raw_prompt(file: Path, prompt: Prompt) -> dict[str, Any]:
    if prompt.audio:
        audio = read_audio(identify(file), 16000).samples, 16000
        encoder = {"prompt": "", "multi_modal_data": {"audio": audio}}
        return {"encoder_prompt": encoder, "decoder_prompt": {"prompt_token_ids": prompt.token_ids}}
    text = f"<|im_start|>User:<image>{_QUESTION}<end_of_utterance>\nAssistant:"
    data, ids = {"image": Image.open(file).convert("RGB")}, {"image": [file.name]}
    return {"prompt": text, "multi_modal_data": data, "multi_modal_uuids": ids}


def _transformers(model: str, repeats: int, turn: Turn) -> Times:
    case = _Case(model, repeats)
    peer = Transformers(model, case.dtype, random_weights=True)

    def generate(work: Work, prompts: list[Prompt]) -> int:
        tokens = 0
        for width in set(work.widths):
            batch = [each for each, its in zip(prompts, work.widths, strict=True) if its == width]
            beams = peer.beams(batch, width, work.tokens, min_new_tokens=work.tokens)
            tokens += sum(map(len, beams[::width]))
        return tokens

    # It encodes the image once for each beam, which a CPU has no memory for.
    works = [w for w in case.works if w.with_peers and (has_gpu() or max(w.widths) <= 16)]
    prompts = {work: case.prompts(work) for work in works}
    with turn():
        for work in works:
            case.time("transformers", work, partial(generate, work, prompts[work]))
        torch.cuda.empty_cache()
    return case.times


def _faster_whisper(model: str, repeats: int, turn: Turn) -> Times:
    """Its engine, called as faster-whisper calls it, but with the stop token suppressed."""
    import ctranslate2

    case, folder = _Case(model, repeats), Path(model)
    weighted = make_checkpoint(folder.name, folder, weights=True)
    converted = convert_for_faster_whisper(weighted, folder, case.dtype)
    peer = ctranslate2.models.Whisper(converted, "cuda" if has_gpu() else "cpu")

    def generate(work: Work, prompt: Prompt) -> int:
        assert prompt.audio is not None
        features = np.ascontiguousarray(prompt.audio.features[None].numpy())
        (output,) = peer.generate(
            ctranslate2.StorageView.from_array(features),
            [prompt.token_ids],
            beam_size=work.widths[0],
            max_length=2 * work.tokens,  # it generates half of this
            suppress_tokens=list(case.family.rules.stop_tokens),
        )
        return len(output.sequences_ids[0])

    with turn():
        for work in case.works:
            case.time("faster-whisper", work, partial(generate, work, case.prompts(work)[0]))
    return case.times


def _table(shape: str, times: Times) -> Table:
    peers = [
        name for name in ("vLLM", "transformers", "faster-whisper") if name in dict(times.keys())
    ]
    rows = []
    for work in _works(shape):
        runs = {contender: run for (contender, name), run in times.items() if name == work.name}
        require_same_tokens(f"{shape}, {work.name}", runs.values())
        rivals = [runs[name] for name in peers if name in runs]
        best, ours = min(rivals, key=lambda run: run.seconds, default=None), runs["ours"]
        ratios = [*(ratio(ours, runs.get(n)) for n in ("greedy", "sampling")), ratio(best, ours)]
        rows.append([work.name, seconds(ours), *ratios, *(seconds(runs.get(n)) for n in peers)])
    header = ["Work", "mmbeam", "Times vLLM greedy", "Times sampling", "Times faster than peers"]
    return Table(f"vLLM backend: {shape}, {_tokens()} tokens", [*header, *peers], rows)


def _check(scratch: Path, toy: str, turn: Turn) -> Times:
    model = make_checkpoint(toy, scratch / "check", weights=True)
    check_beams(model, "vllm", **_Case(model, 1).cache_settings())
    with turn():
        return {}


def run(scratch: Path, shapes: list[str] | None, repeats: int, peers: bool) -> list[Table]:
    shapes = shapes or list(GPU_SHAPES if has_gpu() else CPU_SHAPES)
    models = {shape: make_checkpoint(shape, scratch, weights=False) for shape in shapes}
    toys = {"whisper-toy" if shape in WHISPER else "vlm-toy" for shape in shapes}
    engines: list[tuple[str, Job]] = [("", partial(_check, scratch, toy)) for toy in toys]
    libraries: list[tuple[str, Job]] = []
    for shape, model in models.items():
        engines.append((shape, partial(_ours, model, repeats)))
        engines.append((shape, partial(_plain_vllm, model, repeats, peers)))
        libraries.append((shape, partial(_transformers, model, repeats)))
        if shape in WHISPER and find_spec("faster_whisper"):
            libraries.append((shape, partial(_faster_whisper, model, repeats)))
    rounds = [engines, libraries] if peers else [engines]
    if not has_gpu():
        rounds = [[job] for jobs in rounds for job in jobs]
    times: dict[str, Times] = defaultdict(dict)
    for jobs in rounds:
        for (shape, _), found in zip(jobs, side_by_side([job for _, job in jobs]), strict=True):
            times[shape] |= found
    return [_table(shape, times[shape]) for shape in shapes]
