import itertools
import json
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.search.spec import Hotword, Rules, SearchSpec, Steering
from engine.search.steering.grammars import json_grammar, regex_grammar
from engine.search.steering.paths import Paths
from engine.search.steering.text import Text, fold
from tests.search.steered import (
    PIECES,
    SILENT,
    STOPS,
    assert_steered_tree_is_right,
    make_lexicon,
    plain,
    run_alone,
    run_together,
    steered,
    steered_batches,
    text_of,
    toy,
    words_of,
)
from tests.search.toy import Toy


@dataclass
class Script:
    """A model that gives each listed text its probability, and almost none to any other."""

    odds: dict
    pieces: tuple = tuple(PIECES)

    def logits(self, prefix):
        row = torch.full((len(self.pieces),), 1e-6)
        for pieces, probability in self.odds.items():
            tokens = (*map(self.pieces.index, pieces.split("|")), min(STOPS))
            if tokens[: len(prefix)] == prefix and len(tokens) > len(prefix):
                row[tokens[len(prefix)]] += probability
        return row.log()


def texts(tree):
    return [text_of(beam.token_ids) for beam in tree.beams()]


def logprob_of(model, tokens, stops=STOPS):
    """With the likelier stop token."""
    rows = model.next_logprobs([tokens[:length] for length in range(len(tokens) + 1)])
    return sum(row[t] for row, t in zip(rows, tokens, strict=False)) + rows[-1][list(stops)].max()


@settings(max_examples=300)
@given(steered_batches())
def test_a_batch_of_steered_searches_equals_the_reference(pairs):
    for (model, _), tree in zip(pairs, run_together(pairs), strict=True):
        assert_steered_tree_is_right(tree, model)


@pytest.mark.parametrize("levels", [0, 3])
@pytest.mark.parametrize("widths", [(5,), (1, 70, 3)])
def test_steering_that_never_bites_changes_nothing_even_in_ties(widths, levels):
    model, spec = Toy(1, 300, levels, STOPS), steered(widths, 9)
    idle = replace(spec, steering=Steering(no_repeat_ngram_size=99))
    expected, tree = run_together([(model, spec), (model, idle)])
    assert (tree.beams(), tree.greedy()) == (expected.beams(), expected.greedy())


@settings(max_examples=60)
@given(st.integers(0, 99), st.sets(st.lists(st.integers(0, 3), max_size=4).map(tuple), min_size=1))
def test_choices_rank_as_by_brute_force(seed, choices):
    model = toy(seed)
    tree = run_alone(model, steered((len(choices),), 5, 0.0, choices=tuple(choices)))
    expected = sorted(choices, key=lambda tokens: -logprob_of(model, tokens))
    assert [tuple(beam.token_ids[:-1]) for beam in tree.beams()] == expected
    exact = [logprob_of(model, tokens) for tokens in expected]
    assert [beam.score for beam in tree.beams()] == pytest.approx(exact, abs=1e-4)


def test_a_choice_ranked_500th_returns_with_its_exact_score():
    model = Toy(0, 1000, 0, frozenset())
    order = np.argsort(-model.next_logprobs([()])[0]).tolist()
    choices = ((order[0],), (order[499],), (order[499], order[3]))
    tree = run_alone(model, steered((20,), 3, 0.0, choices=choices))
    found = {tuple(beam.token_ids[:-1]): beam.score for beam in tree.beams()}
    assert len(tree.beams()) == 3
    assert found == pytest.approx({tokens: logprob_of(model, tokens) for tokens in choices})


def spellings(pieces, longest):
    for length in range(longest + 1):
        for tokens in itertools.product(range(len(pieces) - 3), repeat=length):
            yield tokens, "".join(pieces[token] for token in tokens)


@pytest.mark.parametrize("leading_space", [False, True])
@pytest.mark.parametrize(
    "regex", ["a+b?", "(?i)[ab]( [ab])?", "[ab, ]{2}", r"^(a|b|ab),?$", "a*", r"\w\s*\w"]
)
def test_a_regex_ranks_as_by_brute_force(regex, leading_space):
    model, best = toy(7), {}
    for tokens, text in spellings(PIECES, 3):
        answer = text.removeprefix(" ") if leading_space else text
        if answer == answer.strip() and re.fullmatch(regex, answer):
            best[answer] = max(best.get(answer, -np.inf), logprob_of(model, tokens))
    spec = steered((1024,), 4, 0.0, grammar=regex_grammar(regex, leading_space))
    beams = run_alone(model, spec).beams()
    found = {text_of(beam.token_ids).strip(): beam for beam in beams}
    assert len(found) == len(beams)
    assert set(found) >= set(best)
    for answer, beam in found.items():
        assert re.fullmatch(regex, answer) and SILENT not in beam.token_ids
        if beam.finish_reason == "stop":
            assert beam.logprob == pytest.approx(best[answer], abs=1e-4)
        else:
            assert beam.logprob >= best.get(answer, -np.inf)


def test_a_json_schema_ranks_as_by_brute_force():
    pieces = ["[", "]", "1", "2", "3", ",", " ", "", "", ""]
    lexicon = make_lexicon(pieces)
    model = Toy(3, len(pieces), 0, frozenset())
    schema = {"type": "array", "items": {"type": "integer", "maximum": 12, "minimum": 2}}
    values = [list(v) for n in range(3) for v in itertools.product([2, 3, 11, 12], repeat=n)]
    expected = {
        text: logprob_of(model, tuple(map(pieces.index, text)), lexicon.stop_tokens)
        for text in map(json.dumps, values)
    }
    steering = Steering(grammar=json_grammar(schema | {"maxItems": 2}, False))
    spec = SearchSpec((99,), 9, Rules(lexicon.stop_tokens), length_penalty=0, steering=steering)
    beams = run_alone(model, spec, lexicon).beams()
    found = {"".join(pieces[token] for token in beam.token_ids): beam.score for beam in beams}
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_beam_cut_off_short_of_the_pattern_is_no_result():
    tree = run_alone(toy(0), steered((4,), 3, grammar=regex_grammar("[ab]{9}", False)))
    assert tree.done and not tree.beams()
    assert (tree.greedy().finish_reason, tree.greedy_obeys) == ("length", False)


def test_greedy_can_be_blocked_while_the_beams_go_on():
    model = Script({"a|a": 0.9, "b|a": 0.1})
    spec = steered((2,), 3, 0.0, choices=((0, 0), (1, 0)), no_repeat_ngram_size=1)
    tree = run_alone(model, spec)
    assert texts(tree) == ["ba"]
    assert plain(tree.greedy())[::3] == ((0,), "blocked") and not tree.greedy_obeys


def test_a_pattern_that_explodes_midway_ends_only_its_own_search():
    exploding = steered((4,), 12, grammar=regex_grammar("b{3}(.*a){2000}", False))
    tree, other = run_together([(toy(0), exploding), (toy(1), steered((4,), 12, margin=9.0))])
    assert tree.gave_up and tree.done and not tree.beams()
    assert_steered_tree_is_right(other, toy(1))


def test_an_overflow_is_not_taken_for_a_dead_end():
    class Overflowing:
        def logits(self, prefix):
            return torch.tensor([torch.inf, *range(12)])

    tree = run_alone(Overflowing(), steered((2,), 1, choices=((3,),)))
    assert np.isnan(tree.records[0].totals[0])


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 12))
def test_distinct_beams_fill_the_width_with_different_words(seed, width):
    model = toy(seed)
    beams = run_alone(model, steered((width,), 8, distinct=True)).beams()
    assert len({words_of(beam.token_ids) for beam in beams}) == len(beams) == width
    for beam in beams:
        rows = model.next_logprobs([beam.token_ids[:n] for n in range(len(beam.token_ids))])
        assert beam.token_logprobs == [row[t] for row, t in zip(rows, beam.token_ids, strict=True)]


@pytest.mark.parametrize(
    ("odds", "best"),
    [
        ({"a| b| a| b": 0.5, "A| b| a| b": 0.4}, "a b a b"),
        ({"a| b| a| b": 0.5, "a|,| b| a| b": 0.4}, "a b a b"),
        ({"a| b| a| b": 0.4, "a|,| b| a| b": 0.5}, "a, b a b"),
        ({"ab| a| b": 0.4, "a|b| a| b": 0.5}, "ab a b"),
    ],
    ids=["case", "a worse comma", "a better comma", "tokenisation"],
)
def test_a_variant_gives_its_slot_to_other_words(odds, best):
    model = Script(odds | {"a| b| b| b": 0.04, "a|,| b| b| b": 0.03, "a|b| b| b": 0.03})
    assert (
        len({words_of(b.token_ids) for b in run_alone(model, steered((2,), 7, 0.0)).beams()}) == 1
    )
    tree = run_alone(model, steered((2,), 7, 0.0, distinct=True))
    assert texts(tree)[0] == best
    assert tree.beams()[0].logprob == pytest.approx(np.log(0.5), abs=1e-3)
    assert texts(tree)[1].endswith(" b b") and tree.beams()[1].logprob > np.log(0.02)


@pytest.mark.parametrize("width", [1, 3])
def test_a_distinct_beam_can_write_a_mark_that_takes_several_tokens(width):
    pieces = ("a", "b", "c", "d", "e", "f", "g", "ï", "¼", "Į", "", "", "")  # 7-9: a wide comma
    model = Script({"a|ï|¼|Į|b": 0.9}, pieces)
    tree = run_alone(model, steered((width,), 7, 0.0, distinct=True), make_lexicon(pieces))
    assert tree.beams()[0].token_ids == [0, 7, 8, 9, 1, min(STOPS)]


def test_a_hotword_keeps_its_bonus_only_as_a_whole_word():
    hot = (Hotword((PIECES.index(" b"),), 4.0),)
    whole = Script({"a| a|,": 0.9, "a| b|,": 0.1})
    assert texts(run_alone(whole, steered((1,), 5, hotwords=hot))) == ["a b,"]
    assert text_of(run_alone(whole, steered((1,), 5, hotwords=hot)).greedy().token_ids) == "a a,"
    part = Script({"a| a|a": 0.5, "a| a|b": 0.4, "a| b|a": 0.1})
    assert texts(run_alone(part, steered((2,), 5, hotwords=hot))) == ["a aa", "a ab"]


def test_a_banned_word_holds_in_every_spelling_and_spares_longer_words():
    model = Script({"ab": 0.4, "A|b,": 0.2, " a|b| a": 0.2, "ab|a": 0.1, "b|ab": 0.05})
    assert texts(run_alone(model, steered((4,), 5, 0.0, banned_words=("ab",))))[:2] == [
        "aba",
        "bab",
    ]


def test_a_ban_is_not_dodged_by_running_two_words_together():
    model = Script({"a| b": 0.9, "a|b": 0.02, "b| b": 0.001})
    tree = run_alone(model, steered((2,), 3, 0.0, banned_words=("a",)))
    assert texts(tree)[0] == text_of(tree.greedy().token_ids) == "b b"


def test_a_beam_that_a_ban_will_end_does_not_set_the_margin():
    model = Script({"b| a| b": 0.99, "b| b| b": 0.001})
    assert texts(run_alone(model, steered((4,), 5, banned_words=("a",), margin=3.0))) == ["b b b"]


def test_the_host_never_reads_the_vocabulary_of_a_beam_that_a_ban_will_end(monkeypatch):
    tried, extend = [], Paths.extend
    monkeypatch.setattr(Paths, "extend", lambda *call: tried.append(call[1]) or extend(*call))
    model = Script({"a| b": 0.99, "b| b": 1e-5})
    assert texts(run_alone(model, steered((2,), 3, banned_words=("a",))))[0] == "b b"
    assert [path.text.raw for path in tried].count("a") == 1


def test_greedy_passes_through_a_banned_word_if_it_has_no_other_way():
    spec = steered((2,), 4, banned_words=("b",), grammar=regex_grammar("ba", False))
    tree = run_alone(Script({"b|a": 0.9}), spec)
    assert [tree.greedy()] == tree.beams()


def test_a_margin_feeds_few_rows_where_the_model_is_sure():
    model = Script({"a| b| a| b| a": 0.6, "a| b| a| b| b": 0.4})
    wide, narrow = (run_alone(model, steered((8,), 7, margin=m)) for m in (None, 5.0))
    assert narrow.beams() == wide.beams()[:2]
    assert (narrow.rows_fed, wide.rows_fed >= 5 * 8) == (6, True)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Well-known,  ISN'T it?", " well known isn\u2019t it", True),
        ("Caf\u00e9 Stra\u00dfe", "cafe\u0301 STRASSE", True),
        ("你好\uff0c世界", "你好世界。", True),
        ("we're", "were", False),
        ("1.5", "15", False),
        ("at -5", "at 5", False),
        ("5%", "5", False),
        ("कि", "की", False),
    ],
)
def test_which_texts_spell_the_same_words(one, other, same):
    assert (fold(one) == fold(other)) == same


@given(st.text("aÉ -5,'你€", max_size=12), st.integers(1, 4))
def test_text_is_the_same_however_its_bytes_are_cut(whole, size):
    data, text = whole.encode(), Text()
    for at in range(0, len(data), size):
        text = text.plus(data[at : at + size])
    assert text == Text().plus(data)
