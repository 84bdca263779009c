from mmbeam_ui.text import result_text
from tests.results.made_up import result_of


def test_the_plain_output_shows_shares_and_disputed_words():
    lines = result_text(result_of({"a red hat": 0.3, "a hat": 0.1})).splitlines()
    assert lines[4].endswith("75.0%  a red hat")
    assert lines[-4:] == [
        "The beams cover 40.0% of the model's probability, and the best text leads by 1.10 nats.",
        "",
        "Consensus (beam 1): a red hat",
        " 75.0%  red, or (nothing) 25.0%",
    ]


def test_the_plain_output_says_whether_every_choice_was_reached():
    assert "is exact" in result_text(result_of({"a": 0.3}, choices=["a"]))
    assert "reached 1 of 2 choices" in result_text(result_of({"a": 0.3}, choices=["a", "b"]))


def test_a_terminal_obeys_nothing_in_a_result():
    printed = result_text(result_of({"a\x1b[2J\nb": 0.3, "c\x9bd": 0.2}, warnings=["\x1b"]))
    assert not {"\x1b", "\x9b"} & set(printed)
    assert printed.count(r"a\x1b[2J\nb") == 3
