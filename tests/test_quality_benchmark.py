"""The quality benchmark's own arithmetic. Running it takes real recordings and many minutes."""

import json

import pytest

from benchmarks import confidence
from benchmarks.quality.sets import RATE, make_sets
from tests.oracles import SPEECH
from tests.sounds import TRAIN


def test_the_roc_area_counts_a_tie_as_half_and_calibration_weighs_bands_by_their_words():
    pairs = [(0.2, True), (0.8, True), (0.8, False), (1.0, False)]
    title = confidence.table("m", pairs).title
    assert title == "m: 2 of 4 words wrong, ROC area 0.88, calibration error 20.0 points"


def test_joined_clips_change_speaker_and_know_where_each_starts(tmp_path):
    rows = [(SPEECH, "one", "a"), (TRAIN, "two", "b"), (TRAIN, "three", "c")]
    keys, manifest = ("media", "reference", "speaker"), tmp_path / "clips.jsonl"
    lines = (dict(zip(keys, map(str, row), strict=True), language="en") for row in rows)
    manifest.write_text("\n".join(map(json.dumps, lines)))
    (joined,) = make_sets(manifest, tmp_path)["joined"]
    assert sorted(joined.reference.split()) == ["one", "three", "two"]
    for start, clip in joined.parts:
        own = clip.samples()
        assert joined.samples()[round(start * RATE) :][: len(own)] == pytest.approx(own, abs=1e-4)
