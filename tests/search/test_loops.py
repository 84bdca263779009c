"""What the default search adds to the textbook one, on models that are made to loop."""

import random
from dataclasses import dataclass, replace

import pytest
import torch

from engine.models.whisper.plan import Plan
from engine.search.loops import History
from engine.search.spec import Hotword
from tests.search.steered import PIECES, STOPS, run_alone, steered, text_of

A, B, COMMA, STOP = PIECES.index(" a"), PIECES.index(" b"), PIECES.index(","), min(STOPS)


@dataclass
class Chain:
    """`odds` maps the tokens so far to the next one's probabilities."""

    odds: object

    def logits(self, prefix):
        row = torch.full((len(PIECES),), 1e-5)
        for token, probability in self.odds(prefix).items():
            row[token] = probability
        return row.log()


def stutterer(prefix):
    """Most likely says "a b" and ends. But once it has begun to repeat, it hardly stops."""
    if len(prefix) < 2:
        return {(A, B)[len(prefix)]: 0.5, COMMA: 0.01, PIECES.index("b"): 0.49}
    return {STOP: 0.8, B: 0.2} if len(prefix) == 2 else {B: 0.98, STOP: 0.02}


def guarded(spec, **changes):
    return replace(spec, plain=False, **changes)


def history(text):
    known = History()
    for character in text:
        known = known.after(ord(character))
    return known


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("xyz" + "." * 13, True),
        ("xyz" + "no," * 5, True),
        ("the cat sat on the mat; " * 2, True),
        ("no," * 4, False),
        ("tear down the fence, and then again tear down the fence", False),
        ("." * 30 + " and on", False),
    ],
)
def test_a_loop_is_a_copy_of_what_came_just_before(text, loops):
    assert history(text).is_looping == loops


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("width", [8, 64])
def test_a_loop_wins_only_the_plain_search(width, distinct):
    spec = steered((width,), 60, distinct=distinct)
    assert len(run_alone(Chain(stutterer), spec).beams()[0].token_ids) > 20
    tree = run_alone(Chain(stutterer), guarded(spec))
    assert len(tree.beams()[0].token_ids) == 3
    assert tree.beams()[0].logprob == pytest.approx(sum(tree.beams()[0].token_logprobs))
    flaws = [bool(beam.flaw) for beam in tree.beams()]
    assert flaws == sorted(flaws)


def test_repetition_that_the_model_ends_by_itself_survives():
    model = Chain(lambda prefix: {STOP if len(prefix) == 30 else (A, COMMA)[len(prefix) % 2]: 1})
    best = run_alone(model, guarded(steered((4,), 60), pace=40)).beams()[0]
    assert (best.token_ids, best.flaw) == ([A, COMMA] * 15 + [STOP], None)


@pytest.mark.parametrize("distinct", [False, True])
def test_a_loop_that_outruns_speech_ends_the_search(distinct):
    spec = guarded(steered((1,), 400, distinct=distinct), pace=20)
    tree = run_alone(Chain(lambda prefix: {A: 1}), spec)
    assert len(tree.records) == 21
    assert [path.flaw for path in (tree.greedy(), *tree.beams())] == ["loop", "loop"]


@pytest.mark.parametrize(("language", "flaw"), [("bn", None), ("te", None), ("en", "loop")])
def test_a_doubled_word_is_no_loop_in_a_script_that_takes_many_tokens(language, flaw):
    """In five seconds, as many tokens as a Bengali sentence takes."""
    letters = [A, B, COMMA, PIECES.index("b")]
    word = [letters[index] for index in (0, 0, 1, 0, 2, 0, 3, 1, 1, 2, 1, 3)]
    text = [*random.Random(0).choices(letters, k=70), *word, *word, B, A, A, STOP]
    spec = guarded(steered((1,), 200))
    plan = Plan("transcribe", language, (), spec, spec, False, True, False)
    model = Chain(lambda prefix: {text[min(len(prefix), len(text) - 1)]: 1})
    best = run_alone(model, plan.spec(True, 5, language)).beams()[0]
    assert (best.token_ids == text, best.flaw) == (not flaw, flaw)


def test_a_hotword_enters_the_ranking_and_pays_once():
    def odds(prefix):
        return {A: 0.9, B: 0.1} if len(prefix) < 3 else {STOP: 1}

    spec = steered((8,), 6, hotwords=(Hotword((B,), 4.0),))
    assert text_of(run_alone(Chain(odds), spec).beams()[0].token_ids).count("b") != 1
    best = run_alone(Chain(odds), guarded(spec)).beams()[0]
    assert (text_of(best.token_ids).count("b"), best.bonus) == (1, 4)
    assert best.score == pytest.approx((best.logprob + 4) / 4)
