"""Measures speech answers against their targets, beside faster-whisper with the same weights."""

import argparse
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import jiwer
import numpy as np
from rapidfuzz.distance import Levenshtein

from benchmarks import confidence
from benchmarks.harness import Table
from benchmarks.quality.contenders import PEER_SETTINGS, Contenders
from benchmarks.quality.sets import Item, make_sets
from engine import Result
from engine.search.loops import History
from engine.words import WORD, spelling
from mmbeam_ui.batch.scoring import whisper_normaliser
from mmbeam_ui.cues import cues

MODELS = [f"openai/whisper-{size}" for size in ("tiny", "base", "small")]
WIDE = ({"widths": 16, "distinct": True}, {"widths": 128}, {"widths": 128, "distinct": True})
SPEECH_SETS = ("clips", "joined", "long")

Sets = dict[str, list[Item]]


def word_error(model: str, items: Sequence[Item], texts: Iterable[str]) -> str:
    """With the number of words that were left out."""
    normalisers = [whisper_normaliser(model, item.language == "en") for item in items]
    truth = [normalise(item.reference) for normalise, item in zip(normalisers, items, strict=True)]
    heard = [normalise(text) for normalise, text in zip(normalisers, texts, strict=True)]
    score = jiwer.process_words(truth, heard)
    return f"{score.wer:.1%} ({score.deletions})"


def errors(run: Contenders, sets: Sets) -> Table:
    rows = []
    for name in SPEECH_SETS:
        items = sets[name]
        ours = [run.ours(item)[0] for item in items]
        columns = [
            [result.consensus.text for result in ours],
            [result.beams[0].text for result in ours],
            [result.greedy.text for result in ours],
            *([run.peer(item, setting) for item in items] for setting in PEER_SETTINGS),
        ]
        words = sum(len(item.reference.split()) for item in items)
        rows.append([name, f"{words:,}", *(word_error(run.model, items, c) for c in columns)])
    peers = (f"faster-whisper, {setting}" for setting in PEER_SETTINGS)
    header = ["Set", "Words", "Answer", "Top beam", "Greedy", *peers]
    return Table(f"{run.model}: word error (words left out)", header, rows)


def others(run: Contenders, sets: Sets) -> Iterator[list[str]]:
    whole = sets["long"][0]
    apart = " ".join(run.ours(clip)[0].consensus.text for _, clip in whole.parts)
    for name, text in (("one by one", apart), ("in one file", run.ours(whole)[0].consensus.text)):
        yield [f"Word error, clips {name}", word_error(run.model, [whole], [text])]
    noises = sets["noise"]
    worded = sum(bool(run.ours(item)[0].consensus.words) for item in noises)
    yield ["Sounds without a voice that gave words", f"{worded} of {len(noises)}"]
    joined = [item for name in ("joined", "long") for item in sets[name] if item.parts]
    misses = np.array([miss for item in joined for miss in _start_misses(run, item)])
    yield ["Starts of sentences within 0.3 s", f"{(misses <= 0.3).sum()} of {len(misses)}"]
    yield ["Their median and worst miss", f"{np.median(misses):.2f} s, {misses.max():.2f} s"]
    covered = [each for item in joined for each in _silences_covered(run, item)]
    yield ["Silences of over 1 s under a cue", f"{sum(covered)} of {len(covered)}"]


def _start_misses(run: Contenders, item: Item) -> Iterator[float]:
    """For each joined clip, of the word that stands where its first does."""
    words = run.ours(item)[0].consensus.words
    truth = [spelling(word) for word in WORD.findall(item.reference)]
    blocks = Levenshtein.opcodes(truth, [spelling(word.text) for word in words])
    at = 0
    for start, clip in item.parts:
        for block in blocks:
            if block.tag == "equal" and block.src_start <= at < block.src_end:
                word = words[block.dest_start + at - block.src_start]
                yield abs((word.start_seconds or 0) - start - run.spoken(clip)[0])
        at += len(WORD.findall(clip.reference))


def _silences_covered(run: Contenders, item: Item) -> Iterator[bool]:
    """Whether a cue is up in the middle of each silence between two clips."""
    shown = cues(run.ours(item)[0])
    for (first, one), (second, other) in pairwise(item.parts):
        start, end = first + run.spoken(one)[1], second + run.spoken(other)[0]
        if end - start > 1:
            yield any(cue.start < (start + end) / 2 < cue.end for cue in shown)


def cost(run: Contenders, clips: Sequence[Item]) -> list[str]:
    """The two searches take turns, clip by clip. Run first, so that neither is an older answer."""
    pairs = [(run.ours(clip)[1], run.ours(clip, plain=True)[1]) for clip in clips]
    default, plain = np.sum(pairs, axis=0)
    return ["Time on the clips, against `plain`", f"{default / plain:.2f} ({default:.0f} s)"]


def widths(run: Contenders, clips: Sequence[Item]) -> Table:
    rows = []
    for options in ({}, *WIDE):
        results = [run.ours(clip, **options)[0] for clip in clips]
        texts = [r.consensus.text for r in results], [r.beams[0].text for r in results]
        name = f"{options.get('widths', 8)}{' distinct' * ('distinct' in options)}"
        loops = str(sum(map(_loops, results)))
        rows.append([name, *(word_error(run.model, clips, each) for each in texts), loops])
    return Table(f"{run.model}: {len(clips)} clips", ["Width", "Answer", "Top beam", "Loops"], rows)


def _loops(result: Result) -> bool:
    history = History()
    return any((history := history.after(t)).is_looping for t in result.beams[0].token_ids)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("manifest", type=Path, help="media, reference, language and speaker")
    parser.add_argument("--keep", type=Path, required=True, help="a folder; run again to resume")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--wide-clips", type=int, default=20, help="the shortest so many")
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    sets = make_sets(arguments.manifest, arguments.keep)
    shortest = sorted(sets["clips"], key=lambda clip: len(clip.samples()))[: arguments.wide_clips]
    for model in arguments.models:
        run = Contenders(model, arguments.keep)
        timed = cost(run, sets["clips"])
        print(errors(run, sets), flush=True)
        print(Table(model, ["Measure", "Figure"], [*others(run, sets), timed]))
        rated = [(i.reference, run.ours(i)[0]) for name in SPEECH_SETS for i in sets[name]]
        print(confidence.table(model, confidence.judged(rated)), flush=True)
        if shortest:
            print(widths(run, shortest), flush=True)
        run.close()


if __name__ == "__main__":
    main()
