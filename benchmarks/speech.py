"""The torch backend, from recording to text, against transformers and faster-whisper."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Table, Timed, isolated, ratio, require_same_tokens, seconds
from benchmarks.inputs import SPEECH, family_of, prompt_for
from benchmarks.peers import Transformers, check_beams, convert_for_faster_whisper
from engine import Decoder
from mmbeam_ui.batch.scoring import whisper_normaliser

MODEL = "openai/whisper-tiny"
WIDTHS = (1, 5, 16)
MAX_TOKENS = 444

Transcripts = list[tuple[str, int]]  # each clip's text and its number of tokens


class Run(NamedTuple):
    timed: Timed
    texts: list[str]


def _each_width(
    transcribe: Callable[[list[Path], int], Transcripts], clips: list[Path]
) -> list[Run]:
    transcribe(clips[:1], WIDTHS[1])
    runs = []
    for width in WIDTHS:
        started = time.perf_counter()
        texts, counts = zip(*transcribe(clips, width), strict=True)
        runs.append(Run(Timed(time.perf_counter() - started, sum(counts)), list(texts)))
    return runs


def _ours(clips: list[Path], dtype: Any, together: bool) -> list[Run]:
    async def transcribe(paths: list[Path], width: int) -> Transcripts:
        # At width 1, this stops where greedy does.
        options = {"widths": width, "language": "en", "early_stopping": width == 1, "plain": True}
        requests = [decoder.decode(path, **options) for path in paths]
        results = await asyncio.gather(*requests) if together else [await r for r in requests]
        return [(result.beams[0].text, len(result.beams[0].token_ids)) for result in results]

    with Decoder(MODEL, "torch", dtype) as decoder:
        return _each_width(lambda paths, width: asyncio.run(transcribe(paths, width)), clips)


def _transformers(clips: list[Path]) -> list[Run]:
    family, peer = family_of(MODEL), Transformers(MODEL, "float32")

    def transcribe(paths: list[Path], width: int) -> Transcripts:
        prompts = (prompt_for(family, [path], language="en") for path in paths)
        best = [peer.beams([prompt], width, MAX_TOKENS)[0] for prompt in prompts]
        return list(zip(family.vocabulary.texts(best), map(len, best), strict=True))

    return _each_width(transcribe, clips)


def _faster_whisper(clips: list[Path], folder: str, dtype: str) -> list[Run]:
    from faster_whisper import WhisperModel

    model = WhisperModel(folder, compute_type=dtype, cpu_threads=os.cpu_count())
    options = {"language": "en", "temperature": 0, "without_timestamps": True}

    def one(path: Path, width: int) -> tuple[str, int]:
        parts = list(model.transcribe(str(path), beam_size=width, **options)[0])
        return "".join(part.text for part in parts), sum(len(part.tokens) + 1 for part in parts)

    return _each_width(lambda paths, width: [one(path, width) for path in paths], clips)


def _read_clips(manifest: Path | None) -> tuple[list[Path], list[str]]:
    """The manifest's LibriSpeech clips that fit one window, or else the bundled example."""
    if manifest is None:
        return [SPEECH] * 4, []
    rows = map(json.loads, manifest.read_text().splitlines())
    kept = [row for row in rows if "librispeech" in row["media"] and row["seconds"] < 29]
    return [manifest.parent / row["media"] for row in kept], [row["reference"] for row in kept]


def _word_error(references: list[str], texts: list[str]) -> str:
    import jiwer

    normalise = whisper_normaliser(MODEL, english=True)
    truth, heard = (list(map(normalise, lines)) for lines in (references, texts))
    return f"{100 * jiwer.wer(truth, heard):.1f}%" if references else "-"


def run(scratch: Path, manifest: Path | None) -> list[Table]:
    clips, references = _read_clips(manifest)
    isolated(check_beams, MODEL, "torch")
    converted = isolated(convert_for_faster_whisper, MODEL, scratch)
    contenders: dict[str, Callable[[], list[Run]]] = {
        "mmbeam, float32": partial(_ours, clips, "float32", False),
        "transformers": partial(_transformers, clips),
        "faster-whisper, float32": partial(_faster_whisper, clips, converted, "float32"),
        "mmbeam, defaults": partial(_ours, clips, "auto", False),
        "faster-whisper, int8": partial(_faster_whisper, clips, converted, "int8"),
        "mmbeam, defaults, all clips at once": partial(_ours, clips, "auto", True),
    }
    runs = {name: isolated(contender) for name, contender in contenders.items()}
    times = {name: [run.timed for run in each] for name, each in runs.items()}
    exact, peer, full, default, quantised, together = times.values()
    for index, width in enumerate(WIDTHS):
        require_same_tokens(f"width {width}", [exact[index], peer[index]])
        # faster-whisper ends its search by a rule of its own, and int8 changes some words.
        require_same_tokens(f"width {width}", [each[index] for each in times.values()], 0.05)

    best = [min(pair, key=lambda run: run.seconds) for pair in zip(full, quantised, strict=True)]
    gains = {
        "Times faster than transformers, float32": (peer, exact),
        "Times faster than faster-whisper's best": (best, default),
        "The same, all clips at once": (best, together),
    }
    rows = [
        *([n, *map(seconds, times[n]), _word_error(references, runs[n][1].texts)] for n in runs),
        *([f"**{name}**", *map(ratio, *pair), ""] for name, pair in gains.items()),
    ]
    header = ["", "Greedy", "Width 5", "Width 16", "Word error, width 5"]
    return [Table(f"Speech: {MODEL}, {len(clips)} clips, torch backend", header, rows)]
