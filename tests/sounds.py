"""Recordings that tests make from the example files."""

import numpy as np
import soundfile

from engine.media.audio import read_audio
from engine.media.upload import identify
from tests.oracles import SPEECH

TRAIN = SPEECH.with_name("train.flac")
WORDS = ("today", "sunny", "beach", "lunch")  # of SPEECH
TURNS = ("beach", "midnight")  # a word of each of `two_speakers`
RATE = 16000


def samples_of(path):
    return read_audio(identify(path), RATE).samples


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 0.003, seconds * RATE)


def slot(samples, seconds=28):
    return np.pad(samples, (0, seconds * RATE - len(samples)))


def write(path, *pieces):
    soundfile.write(path, np.concatenate(pieces), RATE, "FLOAT")
    return path


def two_speakers(folder):
    """Between two turns of one voice, another speaks softly, quickly and at a higher pitch."""
    speech, train = samples_of(SPEECH), samples_of(TRAIN)
    other = np.interp(np.arange(0, len(speech), 1.2), np.arange(len(speech)), speech)
    return write(folder / "turns.wav", train, 0.1 * other, train)


def counts(output, words=WORDS):
    return [output.text.lower().count(word) for word in words]
