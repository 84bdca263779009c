"""The export as a stored format, and what is written from it."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import Refusal
from mmbeam_ui.page.changes import changes
from mmbeam_ui.page.exports import FORMATS
from mmbeam_ui.page.saved import read_saved
from mmbeam_ui.page.view import view
from mmbeam_ui.subtitles import subrip, webvtt
from tests.results.made_up import result_of, spoken
from tests.ui.page.user import VERSION_1

TEXT = VERSION_1.read_text()


def altered(place, value):
    inside = saved = json.loads(TEXT)
    for key in place[:-1]:
        inside = inside[key]
    inside[place[-1]] = value
    return json.dumps(saved).encode()


def places(value, place=()):
    yield from [place] if place else []
    children = enumerate(value[:1]) if isinstance(value, list) else ()
    for key, child in value.items() if isinstance(value, dict) else children:
        yield from places(child, (*place, key))


def opened(result):
    return read_saved(json.dumps(result.to_dict()).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_however_a_shell_saved_it(encoding):
    saved = read_saved(TEXT.encode(encoding))
    assert [beam.text for beam in saved.beams] == [b["text"] for b in json.loads(TEXT)["beams"]]
    assert [level.width for level in saved.page.trees[0][:3]] == [4, 8, 8]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:-40].encode(), "not JSON, or it is cut short"),
        (b"[" * 100_000, "not JSON"),
        (b"[1, 2]", "not a result"),
        (altered(["page", "version"], 2), "newer mmbeam"),
        (altered(["schema"], 2), "newer mmbeam"),
        (altered(["beams"], []), "not ranked"),
        (altered(["beams", 0, "score"], "high"), "at beams.0.score"),
        (altered(["beams", 0, "score"], float("inf")), "not finite"),
        (altered(["greedy", "token_ids"], [1]), "differ in length"),
        (altered(["page", "trees", "0", 1, "beams", 0, 0], 4), "no parent"),
        (altered(["page", "trees", "0", 1, "width"], 10**400), "impossible width"),
        (altered(["widths"], [10**400]), "widths are not from 1"),
        (altered(["page", "thumbnails"], [["picture.jpg"]]), "at page.thumbnails"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(Refusal, match=cause):
        read_saved(content)


@given(
    st.sampled_from(list(places(json.loads(TEXT)))),
    st.sampled_from([None, -1, 0, 1e308, 10**400, "", "\ud800", [], {}, [[]], True]),
)
def test_any_damage_is_refused_or_harmless(place, value):
    try:
        saved = read_saved(altered(place, value))
        written = [write(saved) for write in FORMATS.values()]
    except Refusal:
        return
    assert json.dumps([view(saved), written], allow_nan=False, ensure_ascii=False).encode()


def test_subtitles_of_a_result_without_times_share_out_each_segments():
    long = "One, two --> three <i>four</i>\n\nfive & {\\an8} six. " * 4
    result = spoken([{long: 0.5}, {"The end.": 0.4, "An end.": 0.1}], beams=2)
    cues = [cue.split("\n") for cue in subrip(opened(result)).strip().split("\n\n")]
    assert [cue[0] for cue in cues] == [str(number + 1) for number in range(len(cues))]
    assert cues[0][1].startswith("00:00:00,000 --> ")
    assert next(cue[1] for cue in cues if cue[2].startswith("The")).startswith("00:00:30,000")
    text = " ".join(line for cue in cues for line in cue[2:])
    assert text.replace("\N{WORD JOINER}", "").split() == f"{long} The end.".split()
    assert not re.search(r"<i|-->|\{\\", text)
    assert "--&gt; three &lt;i&gt;" in webvtt(opened(result))
    with pytest.raises(Refusal, match="transcript of a recording"):
        subrip(opened(result_of({"A picture.": 0.5})))


@pytest.mark.parametrize(
    ("greedy", "beam", "expected"),
    [
        ("a blue hat", "a red hat", [("red", "blue")]),
        ("a hat", "a hat.", [(".", "")]),
        ("a big old hat", "a hat", [("", "big old")]),
        ("it's there", "its there", [("its", "it's")]),
        ("今日は晴れ", "今夜は晴れ", [("夜", "日")]),
        ("same", "same", []),
    ],
)
def test_changes_name_the_tokens_of_whole_words(greedy, beam, expected):
    base, output = result_of({greedy: 0.5}).greedy, result_of({beam: 0.5}).greedy
    (found,) = changes(base, [output])
    assert [("".join(output.token_texts[a:b]), gone) for a, b, gone in found] == expected


def test_texts_too_far_apart_to_align_differ_as_a_whole():
    base, output = (result_of({f"{word} same " * 12_000: 0.5}).greedy for word in "ab")
    (((start, end, replaces),),) = changes(base, [output])
    assert "".join(output.token_texts[start:end]) == output.text
    assert replaces == f"{base.text[:300]}…"
