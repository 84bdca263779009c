import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from engine import Result
from engine.words import WORD
from mmbeam_ui.text import verdict
from tests.results.made_up import found, path, result_of, spoken


def disputes(result):
    return {
        word.text: {other.text: round(other.share, 6) for other in word.alternatives}
        for word in result.consensus.words
        if word.alternatives
    }


def test_the_consensus_need_not_be_the_best_beam():
    result = result_of({"a red cat": 0.2, "the red hat": 0.15, "the big hat": 0.15})
    assert (result.consensus.text, result.consensus.rank) == ("the red hat", 2)
    assert result.consensus.risk == pytest.approx(0.4 * 2 + 0.3)
    assert disputes(result) == {"the": {"a": 0.4}, "red": {"big": 0.3}, "hat": {"cat": 0.4}}
    assert result.coverage == pytest.approx(0.5)
    assert result.margin == pytest.approx(math.log(0.2 / 0.15))


def test_equal_texts_share_their_probability():
    result = result_of({"no": 0.3, "yes": 0.25, " yes": 0.2})
    assert [beam.share for beam in result.beams] == pytest.approx([0.4, 0.6, 0.6])
    assert (result.consensus.rank, result.margin) == (2, pytest.approx(math.log(0.3 / 0.45)))
    assert result_of({"yes": 0.25, " yes": 0.2}).margin is None


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("Don't stop, shop-boy!", "don\u2019t stop shop boy", {}),
        ("it is here", "it here", {"is": {"": 0.25}}),
        ("it is here", "it is not here", {"is": {"is not": 0.25}}),
        ("it is", "and so it is", {"it": {"and so it": 0.25}}),
        ("we cannot go", "we can not go", {"cannot": {"can not": 0.25}}),
        ("3.5 or -2", "35 or 2", {"3.5": {"35": 0.25}, "-2": {"2": 0.25}}),
        ("今天天气很好。", "今天天汽很好", {"气": {"汽": 0.25}}),
        ("GPUを使う", "CPUを使う", {"GPU": {"CPU": 0.25}}),
        ("यह किताब है", "यह कताब है", {"किताब": {"कताब": 0.25}}),
        ("", "word", {}),
    ],
)
def test_disputed_words(ours, theirs, expected):
    assert disputes(result_of({ours: 0.3, theirs: 0.1})) == expected


sentences = st.lists(st.sampled_from("abcd"), max_size=6).map(" ".join)


@given(st.dictionaries(sentences, st.floats(1e-4, 0.1), min_size=1, max_size=8))
def test_risk_is_least_and_alternatives_rebuild_each_beam(probabilities):
    result = result_of(probabilities)

    def risk(text):
        return sum(
            b.share * Levenshtein.distance(text.split(), b.text.split()) for b in result.beams
        )

    assert result.consensus.risk == pytest.approx(risk(result.consensus.text))
    assert result.consensus.risk == pytest.approx(min(map(risk, probabilities)))
    for other in probabilities:
        pair = result_of({other: 0.1} | {result.consensus.text: 0.5}).consensus
        rebuilt = [w.alternatives[0].text if w.alternatives else w.text for w in pair.words]
        assert " ".join(rebuilt).split() == (other.split() if pair.words else [])


def test_a_recording_takes_each_segments_consensus():
    first = {" a red cat.": 0.2, " the red hat.": 0.15, " the big hat.": 0.15}
    result = spoken([first, {"": 0.9}, {"你好": 0.5, "您好": 0.1}] * 300, beams=2)
    agreed = result.consensus
    assert (agreed.text, agreed.rank) == (" ".join(["the red hat.你好"] * 300), None)
    assert [(w.text, w.start) for w in agreed.words] == [
        (match[0], match.start()) for match in WORD.finditer(agreed.text)
    ]
    assert agreed.risk == pytest.approx(sum(part.consensus.risk for part in result.segments))
    assert sum(beam.share for beam in result.beams) == pytest.approx(1)
    assert all(len(beam.token_texts) == len(beam.token_ids) for beam in result.beams)


def test_choices_are_shared_out_within_the_set():
    whole = result_of({"cat": 0.03, "cats": 0.01}, choices=["cats", "cat", "cat "]).choices
    assert [(c.text, c.probability, c.share) for c in whole.found] == [
        ("cat", pytest.approx(0.03), pytest.approx(0.75)),
        ("cats", pytest.approx(0.01), pytest.approx(0.25)),
    ]
    assert (whole.total, whole.exact, whole.not_reached) == (pytest.approx(0.04), True, 0)
    cut = result_of(found([path("ca", 0.5, "length")]), choices=["cat", "dog"]).choices
    assert (cut.found, cut.total, cut.exact, cut.not_reached) == ([], 0, False, 2)


def test_json_opens_with_the_schema_and_reads_back():
    result = spoken([{" a": 0.5, " b": 0.2}] * 2, beams=2)
    order = [
        "schema",
        "model",
        "backend",
        "widths",
        "beams",
        "greedy",
        "media",
        "warnings",
        "timing",
    ]
    assert next(iter(result.to_dict())) == "schema"
    assert [key for key in result.to_dict() if key in order] == order
    assert Result.model_validate(result.to_dict()) == result


@pytest.mark.parametrize(
    ("greedy", "left_at", "sentence"),
    [
        (("a", 0.4), None, "is also the best beam."),
        (("b", 0.1), None, "is beam 2 and lost by 1.4 nats."),
        (("c", 0.01), 7, "left the beam at step 7 and lost by 3.7 nats."),
        (("c", 0.5), 2, "left the beam at step 2, yet beats every beam."),
        (("c", 0.01, "blocked"), None, "reached a point where the options allowed no token."),
    ],
)
def test_the_verdict(greedy, left_at, sentence):
    search = found([path("a", 0.4), path("b", 0.1)], path(*greedy), left_at)
    assert verdict(result_of(search)) == f"Greedy {sentence}"


def test_a_flawed_beam_has_no_vote_and_a_hotword_adds_to_one():
    short, full = path("it is", 0.6), path("it is here", 0.1)
    result = result_of(found([full, replace(short, flaw="incomplete")]))
    assert (result.consensus.text, disputes(result)) == ("it is here", {})
    assert result_of(found([replace(full, bonus=2), short])).consensus.text == "it is here"


def test_confidence_falls_with_a_words_least_likely_token_and_with_dissent():
    def confidences(logprobs, others=()):
        best = replace(path(" ab cd ef", 0.3), token_logprobs=logprobs)
        return [word.confidence for word in result_of(found([best, *others])).consensus.words]

    sure = [-0.01] * 10
    doubted = confidences([*sure[:5], -3, *sure[6:]])
    assert doubted[1] < 0.6 < min(doubted[0], doubted[2])
    assert confidences(sure, [path(" ab xy ef", 0.25)])[1] < confidences(sure)[1]


@pytest.mark.parametrize(("other", "rank"), [("it is there", 1), ("he was there", 2)])
def test_the_first_beam_keeps_a_head_start_against_a_close_vote(other, rank):
    search = found([path("it is here", 0.1), path(other, 0.4)])
    assert result_of(search).consensus.rank == 2
    assert result_of(replace(search, head_start=1)).consensus.rank == rank


def test_among_choices_the_answer_is_the_likeliest():
    odds = {"red car": 0.4, "blue truck": 0.3, "blue van": 0.3}
    assert result_of(odds).consensus.text != "red car"
    assert result_of(odds, choices=list(odds)).consensus.text == "red car"
