"""Whatever is typed or sent is either understood or refused in one short sentence."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Options, Refusal
from engine.options import WIDTH_ALIASES
from engine.search.schedule import MAX_WIDTH, parse_widths
from mmbeam_ui.page.saved import read_saved
from mmbeam_ui.page.view import view
from tests.ui.page.user import VERSION_1

SAVED = VERSION_1.read_bytes()
ODD = ["", " ", "\n", "\ud800", "٣", "²", "1e999", "nan", "4,8", "true", "{}", "[", 10**400, 2**63]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def understood(read, value):
    try:
        return read(value)
    except Refusal as refusal:
        message = str(refusal)
    assert message.isprintable() and message[-1] in ".?" and len(message) < 500, message
    return None


@settings(max_examples=300)
@given(st.text("0123456789xX,; []\t-+.٣²") | JSON)
def test_any_schedule(typed):
    if (widths := understood(parse_widths, typed)) is not None:
        assert widths and 1 <= min(widths) <= max(widths) <= MAX_WIDTH


@given(
    st.lists(st.tuples(st.integers(1, MAX_WIDTH), st.integers(1, 5)), min_size=1),
    st.sampled_from([",", ", ", " ", ";", " ; ", "\n"]),
    st.sampled_from(["{}", "[{}]", " [ {} ] "]),
)
def test_a_schedule_reads_back(runs, separator, frame):
    typed = separator.join(f"{width}x{count}".removesuffix("x1") for width, count in runs)
    assert parse_widths(frame.format(typed)) == tuple(w for w, n in runs for _ in range(n))


@settings(max_examples=600)
@given(
    st.dictionaries(
        st.sampled_from([*Options.model_fields, *WIDTH_ALIASES, "\n"]), JSON, max_size=2
    )
)
def test_any_options(values):
    if options := understood(Options.parse, values):
        assert Options.parse(json.loads(options.model_dump_json())) == options


@settings(max_examples=200)
@given(
    st.integers(0, len(SAVED)),
    st.integers(0, 12),
    st.binary(max_size=2) | st.text('0123456789-e.,"[]{}', max_size=3).map(str.encode),
)
def test_any_splice_of_a_saved_search(at, cut, pasted):
    def opened(content):
        return json.dumps(view(read_saved(content)), allow_nan=False)

    understood(opened, SAVED[:at] + pasted + SAVED[at + cut :])
