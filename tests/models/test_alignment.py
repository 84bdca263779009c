"""Times and omissions, from made-up attention in which each token looks at its own sound."""

import numpy as np
import pytest

from engine.consensus import consensus
from engine.models.whisper import alignment, voice
from engine.models.whisper.alignment import Alignment
from engine.models.whisper.omissions import demoted
from tests.results.made_up import path, result_of

WORDS = {" One": (1.0, 1.4), " two": (1.4, 2.0), " three": (4.0, 4.6), " four": (4.6, 5.0)}
SOUNDS = {**WORDS, "鲸": (4.0, 4.6), "5": (4.0, 4.6)}


def aligned(pieces, voices=((1, 2), (4, 5)), seconds=6):
    attention = np.random.default_rng(0).uniform(0, 0.01, (len(pieces), seconds * alignment.FPS))
    attention[:, 10] = 5  # a frame that every token looks at
    for row, piece in zip(attention, pieces, strict=True):
        start, end = SOUNDS.get(piece, (0, 0))
        row[round(start * alignment.FPS) : round(end * alignment.FPS)] = 1
    heard = np.zeros(round(seconds * voice.FPS), bool)
    for start, end in voices:
        heard[round(start * voice.FPS) : round(end * voice.FPS)] = True
    return Alignment(attention.astype(np.float32), pieces, heard)


def test_each_token_gets_its_own_sound_and_no_pause():
    found = aligned([" One", " two", ".", " three", " four", ""])
    expected = [(1, 1.4), (1.4, 2), (2, 2), (4, 4.6), (4.6, 5), (5, 5)]
    assert np.array(found.times()) == pytest.approx(np.array(expected), abs=0.045)
    assert found.gaps(1.2) == []


@pytest.mark.parametrize(
    ("pieces", "left_out"),
    [([" One", " two", ""], 4.5), ([" three", " four", ""], 1.5), ([""], 1.5)],
)
def test_speech_without_a_token_is_a_gap(pieces, left_out):
    ((start, end),) = aligned(pieces).gaps(1.2)
    assert start < left_out < end


def test_more_tokens_than_frames_still_run_in_order():
    times = np.ravel(aligned([" x"] * 80, voices=(), seconds=1).times())
    assert (np.diff(times) >= 0).all() and times[-1] <= 1


def test_a_beam_that_lacks_a_passage_ranks_last_and_one_that_abbreviates_does_not():
    texts = ["One two", "1234", "One two four", "One two three four"]
    beams = [path(text, 0.4 / (1 + index)) for index, text in enumerate(texts)]
    ranked = demoted(beams, texts, list(WORDS), list(WORDS.values()))
    assert [beam.token_ids for beam in ranked] == [b.token_ids for b in (*beams[1:], beams[0])]
    assert [beam.flaw for beam in ranked] == [None, None, None, "incomplete"]


@pytest.mark.parametrize(("second", "gaps"), [(" no", 1), (" way", 0)])
def test_a_brief_voice_is_a_gap_only_beside_a_repeated_word(second, gaps):
    voices = [(1, 1.4), (2, 2.4), (3, 3.4)]
    attention = np.zeros((2, 4 * alignment.FPS), np.float32)
    heard = np.zeros(round(4 * voice.FPS), bool)
    for row, (start, end) in zip(attention, voices, strict=False):
        row[round(start * alignment.FPS) : round(end * alignment.FPS)] = 1
    for start, end in voices:
        heard[round(start * voice.FPS) : round(end * voice.FPS)] = True
    assert len(Alignment(attention, [" No", second], heard).gaps(1.2)) == gaps


@pytest.mark.parametrize("word", [["", "", "鲸"], [" -", "5"]])
def test_a_word_whose_first_token_has_no_sound_starts_after_the_pause(word):
    pieces = [" One", " two", *word, " four", ""]
    spelt = {"text": "".join(pieces).strip(), "token_texts": pieces}
    spelt["token_logprobs"] = [-0.1] * len(pieces)
    beam = result_of({"x": 0.5}).beams[0].model_copy(update=spelt)
    third = consensus([beam], aligned(pieces).times()).words[2]
    assert (third.start_seconds, third.end_seconds) == pytest.approx((4, 4.6), abs=0.045)
