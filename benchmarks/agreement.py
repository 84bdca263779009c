"""How well a word's agreement predicts that it is wrong, from a batch's results."""

import argparse
import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from benchmarks.harness import Table
from engine.words import WORD, spaced, spelling
from mmbeam_ui.batch.scoring import normaliser

BANDS = (0, 0.5, 0.7, 0.9, 0.99, 1.01)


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


def table(setting: str, pairs: list[tuple[float, bool]]) -> Table:
    agreement, wrong = map(np.array, zip(*pairs, strict=True))
    rows = []
    for low, high in pairwise(BANDS):
        if (band := (low <= agreement) & (agreement < high)).any():
            shares = (
                1 - agreement[band].mean(),
                wrong[band].mean(),
                wrong[band].sum() / wrong.sum(),
            )
            rows.append(
                [f"{low} to {min(high, 1)}", str(band.sum()), *(f"{x:.0%}" for x in shares)]
            )
    # The chance that a wrong word has less agreement than a right one; a tie counts half.
    right = np.sort(agreement[~wrong])
    below = sum(np.searchsorted(right, agreement[wrong], side).mean() for side in ("left", "right"))
    area = 1 - below / 2 / len(right)
    title = f"{setting}: {wrong.sum()} of {len(wrong)} words wrong, AUC {area:.2f}"
    return Table(title, ["Agreement", "Words", "Disagreement", "Wrong", "Of all wrong words"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agreement", description=__doc__)
    parser.add_argument("results", type=Path, help="from mmbeam batch, with references")
    settings: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    with parser.parse_args().results.open() as lines:
        for entry in map(json.loads, lines):
            if "result" in entry and entry.get("reference"):
                agreements = (word["agreement"] for word in entry["result"]["consensus"]["words"])
                wrong = wrong_words(str(entry["reference"]), entry["result"])
                settings[entry["mmbeam"]["setting"] or "all"] += zip(agreements, wrong, strict=True)
    print(*(table(*each) for each in settings.items()), sep="\n")


if __name__ == "__main__":
    main()
