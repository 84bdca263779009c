import pytest

from engine import Refusal
from engine.search.schedule import parse_widths


@pytest.mark.parametrize(
    "typed", ["20,40,60", "[20, 40, 60]", "20 40 60", "20;40;60", " 20 ,\t40; 60\n", [20, 40, 60]]
)
def test_every_spelling_gives_the_same_schedule(typed):
    assert parse_widths(typed) == (20, 40, 60)


def test_repeats_and_single_widths():
    assert parse_widths("16x3,4") == (16, 16, 16, 4)
    assert parse_widths(4) == parse_widths("4") == (4,)
    assert parse_widths("1,1024") == (1, 1024)


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        ("0", "entry 1 is '0'.*1 to 1024"),
        ("2.5", "'2.5'"),
        ("4,,8", "entry 2 is empty"),
        ("4,8,", "entry 3 is empty"),
        ("4,1025", "entry 2 is '1025'.*1024"),
        ("-4", "'-4'"),
        ("4x0", "repeats at least once"),
        ("4x999999999", "runs past"),
        ("9" * 5000, "'99999"),
        ("", "is empty"),
        ([4, True], "'True'"),
        ([], "is empty"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_anything_else_is_refused_by_name(typed, named):
    with pytest.raises(Refusal, match=named):
        parse_widths(typed)
