"""Assertions and drivers that several backends' tests share."""

import asyncio
import time
from contextlib import aclosing

from pytest import approx  # noqa: PT013

from benchmarks.inputs import run_searches
from engine import Step
from tests import reference

TOLERANCE = 5e-4


def answer(decoder, media=None, **options):
    """The default search."""
    return asyncio.run(decoder.decode(media, **options))


def decode(decoder, media=None, **options):
    """The plain search, which is the one that transformers and the references know."""
    return answer(decoder, media, **{"plain": True, **options})


def decode_together(decoder, requests):
    async def run():
        plain = (decoder.decode(m, **{"plain": True, **options}) for m, options in requests)
        return await asyncio.gather(*plain)

    return asyncio.run(run())


def run_search(backend, prompt, spec):
    return run_searches(backend, [(prompt, spec)])[0]


def abandon(decoder, media, at_step, **options):
    async def run():
        async with aclosing(decoder.stream(media, **options)) as events:
            async for event in events:
                if isinstance(event, Step) and event.index >= at_step:
                    return
        raise AssertionError("the search ended before it could be abandoned")

    asyncio.run(run())


def steps_of(decoder, media, **options):
    async def run():
        return [e async for e in decoder.stream(media, **options) if isinstance(e, Step)]

    return asyncio.run(run())


def backend_of(decoder):
    (backend,) = decoder._pool._backends.values()
    return backend


def held(backend):
    if backend.name == "torch":
        return backend.searches_held
    usage = backend.usage()
    return usage["rows"] + usage["blocks"]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def assert_beams(beams, expected):
    """`expected` holds (tokens, score) pairs. Beams that tie within rounding may swap places."""
    scores = {tuple(tokens): score for tokens, score in expected}
    assert sorted(tuple(beam.token_ids) for beam in beams) == sorted(scores)
    for beam, (_, score) in zip(beams, expected, strict=True):
        assert beam.score == approx(scores[tuple(beam.token_ids)], abs=TOLERANCE, rel=1e-4)
        assert scores[tuple(beam.token_ids)] == approx(score, abs=2e-5)


def assert_same(result, other):
    assert_beams(result.beams, [(beam.token_ids, beam.score) for beam in other.beams])
    assert_beams([result.greedy], [(other.greedy.token_ids, other.greedy.score)])


def assert_matches_reference(result, oracle, spec):
    beams = reference.beam_search(oracle.next_logprobs, spec)
    assert_beams(result.beams, [(path.tokens, path.score) for path in beams])
    greedy = reference.greedy(oracle.next_logprobs, spec)
    assert_beams([result.greedy], [(greedy.tokens, greedy.score)])


def assert_rescores(outputs, oracle):
    for output in outputs:
        assert output.token_logprobs == approx(oracle.rescore(output.token_ids), abs=2e-3)
        assert output.logprob == approx(sum(output.token_logprobs), abs=TOLERANCE)
