import pytest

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
    ],
)
def test_errors_are_counted_on_normalised_words(language, reference, text, words, errors):
    scored = score(reference, result_of({text: 0.5}, language=language).to_dict())
    assert (scored.words, scored.word_errors) == (words, [errors] * 4)
