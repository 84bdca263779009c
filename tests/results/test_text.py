from mmbeam_ui.text import result_text
from tests.results.made_up import result_of


def test_the_plain_output_gives_the_answer_first_and_its_doubtful_words_last():
    result = result_of({"a red cat": 0.2, "the red hat": 0.15, "the big hat": 0.15})
    words = zip(result.consensus.words, (0.95, 0.4, 0.9), strict=True)
    result.consensus.words[:] = [w.model_copy(update={"confidence": c}) for w, c in words]
    lines = result_text(result).splitlines()
    assert lines[0] == "the red hat"
    assert lines[6].endswith("40.0%  a red cat")
    assert lines[-5:] == [
        "The beams cover 50.0% of the model's probability, and the best text leads by 0.29 nats.",
        "The answer is their consensus (beam 2).",
        "",
        "Doubtful words, with the chance that each is right:",
        "   40%  red, or big",
    ]


def test_the_plain_output_says_whether_every_choice_was_reached():
    assert "is exact" in result_text(result_of({"a": 0.3}, choices=["a"]))
    assert "reached 1 of 2 choices" in result_text(result_of({"a": 0.3}, choices=["a", "b"]))


def test_a_terminal_obeys_nothing_in_a_result():
    printed = result_text(result_of({"a\x1b[2J\nb": 0.3, "c\x9bd": 0.2}, warnings=["\x1b"]))
    assert not {"\x1b", "\x9b"} & set(printed)
    assert printed.count(r"a\x1b[2J\nb") == 3
