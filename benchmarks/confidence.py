"""How well a word's confidence predicts that it is right, from a batch's results."""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from benchmarks.harness import Table
from engine import Result
from engine.consensus import word_evidence
from engine.result import Ranking
from engine.words import WORD, spaced, spelling
from mmbeam_ui.batch.scoring import normaliser

BANDS = (0, 0.5, 0.7, 0.9, 0.97, 1.01)

Scored = Iterable[tuple[str, Result]]  # each with its reference


def wrong_words(reference: str, result: dict[str, Any]) -> list[bool]:
    """A word is right if it aligns with the reference's, as written or once normalised."""
    words, normalise = [word["text"] for word in result["consensus"]["words"]], normaliser(result)
    written = _unmatched([[spelling(w)] for w in words], [*map(spelling, WORD.findall(reference))])
    parts = [spaced(normalise(word)).split() for word in words]
    wrong = written & _unmatched(parts, spaced(normalise(reference)).split())
    return [index in wrong for index in range(len(words))]


def _unmatched(words: list[list[str]], reference: list[str]) -> set[int]:
    owners = [index for index, parts in enumerate(words) for _ in parts]
    edits = Levenshtein.editops([part for parts in words for part in parts], reference)
    return {owners[edit.src_pos] for edit in edits if edit.tag != "insert"}


def judged(scored: Scored) -> list[tuple[float, bool]]:
    """Each word's confidence, and whether it is wrong."""
    return [
        (word.confidence or 0, wrong)
        for reference, result in scored
        for word, wrong in zip(
            result.consensus.words, wrong_words(reference, result.to_dict()), strict=True
        )
    ]


def table(name: str, pairs: Sequence[tuple[float, bool]]) -> Table:
    confidence, wrong = map(np.array, zip(*pairs, strict=True))
    rows, miss = [], 0.0
    for low, high in pairwise(BANDS):
        if (band := (low <= confidence) & (confidence < high)).any():
            claimed, true = confidence[band].mean(), 1 - wrong[band].mean()
            miss += abs(claimed - true) * band.mean()
            rows.append(
                [f"{low} to {min(high, 1)}", str(band.sum()), f"{claimed:.0%}", f"{true:.0%}"]
            )
    # The chance that a wrong word has less confidence than a right one; a tie counts half.
    right = np.sort(confidence[~wrong])
    below = sum(np.searchsorted(right, confidence[wrong], s).mean() for s in ("left", "right"))
    title = (
        f"{name}: {wrong.sum()} of {len(wrong)} words wrong, ROC area "
        f"{1 - below / 2 / len(right):.2f}, calibration error {100 * miss:.1f} points"
    )
    return Table(title, ["Confidence", "Words", "Mean confidence", "Right"], rows)


def fit(scored: Sequence[tuple[str, Result]]) -> NDArray[np.float64]:
    """The weights of `engine.confidence`: a logistic regression, by Newton's method."""
    inputs = np.array([values for _, result in scored for values in _evidence(result)])
    right = ~np.array([wrong for _, wrong in judged(scored)])
    weights = np.zeros(inputs.shape[1])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        curvature = (inputs.T * chances * (1 - chances)) @ inputs
        weights += np.linalg.solve(curvature, inputs.T @ (right - chances))
    return weights


def _evidence(result: Result) -> Iterator[list[float]]:
    parts: Sequence[Ranking] = result.segments or (result,)
    for part in parts:
        beam = next(beam for beam in part.beams if beam.rank == part.consensus.rank)
        for _, values in word_evidence(beam, part.consensus.words, len(part.beams)):
            yield values


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.confidence", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="from mmbeam batch, with references")
    paths = parser.parse_args().results
    entries = (json.loads(line) for path in paths for line in path.read_text().splitlines())
    scored = [
        (str(entry["reference"]), Result.model_validate(entry["result"]))
        for entry in entries
        if "result" in entry and entry.get("reference")
    ]
    print(table("All", judged(scored)))
    print("The weights that fit these words best:", fit(scored).round(2).tolist())


if __name__ == "__main__":
    main()
