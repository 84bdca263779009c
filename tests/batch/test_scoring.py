import pytest

from benchmarks import confidence
from mmbeam_ui.batch.scoring import score
from tests.results.made_up import result_of


@pytest.mark.parametrize(
    ("language", "reference", "text", "words", "errors"),
    [
        ("en", "mister hale can't pay twenty dollars", "Mr. Hale can not pay $20.", 6, 0),
        ("de", "schön, zwei", "Schon zwei!", 2, 1),
        ("zh", "今天天气很好。", "今天天汽很好", 6, 1),
        ("en", "", "two words", 0, 2),
        ("en", "two words", "", 2, 2),
        pytest.param("en", "nine", "9" * 5000, 1, 10, id="a loop of digits"),
    ],
)
def test_errors_are_counted_on_normalised_words(language, reference, text, words, errors):
    scored = score(reference, result_of({text: 0.5}, language=language).to_dict())
    assert (scored.words, scored.word_errors) == (words, [errors] * 4)


def test_the_confidence_benchmark_marks_only_words_that_are_wrong():
    result = result_of({"Mr. Hale had twenty one hats": 0.5}).to_dict()
    wrong = confidence.wrong_words("mister hail had twenty one big hats", result)
    assert wrong == [False, True, False, False, False, False]
    pairs = [(0.2, True), (1.0, True), (1.0, False)]
    assert "2 of 3 words wrong, ROC area 0.75" in str(confidence.table("all", pairs))
