"""Results through the real report, from made-up searches in which a token is a character."""

import math
from dataclasses import replace
from types import SimpleNamespace

from engine import Options
from engine.models.base import Answer, Found, Part
from engine.received import AudioInfo, Span
from engine.report import report
from engine.result import Timing
from engine.search.join import best_sequences, join
from engine.search.spec import SearchSpec
from engine.search.tree import Hypothesis

STOP = 0
FAMILY = SimpleNamespace(
    model_id="made/up",
    vocabulary=SimpleNamespace(pieces=lambda tokens: [chr(t) if t else "" for t in tokens]),
)
BACKEND = SimpleNamespace(name="torch", device="cpu", dtype="float32")


def path(text, probability, reason="stop"):
    tokens = [*map(ord, text), *([STOP] if reason == "stop" else [])]
    logprob = math.log(probability)
    return Hypothesis(tokens, [logprob / len(tokens)] * len(tokens), logprob, logprob, reason)


def found(beams, greedy=None, left_at=None):
    """`beams` are paths, or texts with their probabilities."""
    if isinstance(beams, dict):
        beams = sorted((path(*pair) for pair in beams.items()), key=lambda beam: -beam.score)
    greedy = greedy or beams[0]
    return Found(beams, greedy, greedy.score > beams[0].score, left_at)


def result_of(search, parts=(), media=(), warnings=(), **options):
    search = search if isinstance(search, Found) else found(search)
    answer = Answer(search, list(media), None, list(warnings), parts)
    timing = Timing(load=0, prepare=0, search=0, total=0)
    return report(answer, FAMILY, BACKEND, Options.parse(options), [], timing)


def spoken(segments, beams):
    parts = [Part(i, 30 * i, 30 * i + 30, found(each)) for i, each in enumerate(segments)]
    spec = SearchSpec((beams,), 1, length_penalty=0)
    sequences = best_sequences([part.found.beams for part in parts], spec)
    whole = found([join(sequence, spec) for sequence in sequences])
    return result_of(whole, parts, [_recording(30 * len(parts))])


def timed(words):
    """A transcript, from each word's text, start and end."""
    times = [(start, end) for text, start, end in words for _ in text]
    search = found({"".join(text for text, *_ in words): 0.5})
    return result_of(replace(search, times=times), media=[_recording(600)])


def _recording(seconds):
    span = Span(start=0, end=seconds, speech=True, language="en")
    return AudioInfo(name="a.wav", seconds=seconds, language="en", segments=[span])
