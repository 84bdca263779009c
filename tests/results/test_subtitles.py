"""Cues, and the files that `decode` and `batch` write, from made-up transcripts."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import Decoder
from mmbeam_ui.cli import main
from mmbeam_ui.cues import LINE, LONGEST_SECONDS, PAUSE_SECONDS, Cue, cues
from mmbeam_ui.page.exports import FORMATS
from mmbeam_ui.page.saved import read_saved
from tests.results.made_up import result_of, timed

TALK = timed(
    [(" Hello", 20.5, 21), (" there.", 21, 21.5), (' "Good', 25, 25.2), (' night!"', 25.2, 25.5)]
)


def test_cues_follow_the_speech():
    assert cues(TALK) == [Cue(20.5, 21.5, "Hello there."), Cue(25, 25 + 5 / 6, '"Good night!"')]


def test_a_long_sentence_breaks_at_its_comma_and_not_after_a_title():
    text = "When Mr. Hale came back from the door that night, she could not help watching his face."
    words = [(f" {word}", i * 0.5, i * 0.5 + 0.5) for i, word in enumerate(text.split())]
    assert [cue.text.replace("\n", " ") for cue in cues(timed(words))] == text.replace(
        ", ", ",|"
    ).split("|")


def test_a_script_without_spaces_gets_none_and_shorter_lines():
    text = "今天天气很好我们一起去海边散步吧" * 3
    made = cues(timed([(each, i * 0.1, i * 0.1 + 0.1) for i, each in enumerate(text)]))
    lines = [line for cue in made for line in cue.text.split("\n")]
    assert "".join(lines) == text and max(map(len, lines)) <= LINE // 2


@given(
    st.lists(
        st.tuples(
            st.from_regex(r" [a-z]{1,14}[.,]?", fullmatch=True),
            st.sampled_from([0, 0, 0, 0.3, 2]),
            st.sampled_from([0.1, 0.4, 1]),
        ),
        max_size=60,
    )
)
def test_cues_hold_every_word_within_the_usual_limits(spoken):
    words, at = [], 0
    for text, pause, seconds in spoken:
        words.append((text, at + pause, at := at + pause + seconds))
    made = cues(timed(words))
    assert " ".join(cue.text for cue in made).split() == [text.strip() for text, *_ in words]
    assert all(one.end <= other.start for one, other in pairwise(made))
    pauses = [(a[2] + b[1]) / 2 for a, b in pairwise(words) if b[1] - a[2] > PAUSE_SECONDS]
    for cue in made:
        lines = cue.text.split("\n")
        assert len(lines) <= 2 and max(map(len, lines)) <= LINE
        assert 0 < cue.end - cue.start <= LONGEST_SECONDS
        assert not any(cue.start < middle < cue.end for middle in pauses)


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The command line, in an empty folder, with `TALK` as every file's result."""

    async def answer(self, media, *_):
        return TALK if media else result_of({"An answer.": 0.5})

    monkeypatch.setattr(Decoder, "_run", answer)
    monkeypatch.chdir(tmp_path)
    return lambda arguments: main(arguments.split())


def test_decode_and_batch_write_what_the_page_exports(run, tmp_path, capfd):
    assert run("decode a.wav --srt a.srt --vtt a.vtt --txt a.txt") == 0
    assert capfd.readouterr().out.splitlines()[0] == 'Hello there. "Good night!"'
    rows = ({"media": name} for name in ("a.wav", "one/b.wav", "two/b.mp3"))
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for _ in range(2):  # the second resumes
        assert run("batch m.jsonl --out o.jsonl --srt out --vtt out --txt out") == 0
    saved = read_saved(json.dumps(TALK.to_dict()).encode())
    for name in ("srt", "vtt", "txt"):
        for stem in ("a", "out/a", "out/b.row-2", "out/b.row-3"):
            assert (tmp_path / f"{stem}.{name}").read_text() == FORMATS[name](saved)
    assert (tmp_path / "a.srt").read_text().startswith("1\n00:00:20,500 --> 00:00:21,500\nHello")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("decode --srt mine.wav a.wav", "will not replace it"),
        ("decode a.wav --srt x --vtt x", "given for two formats"),
        ("decode a.wav --txt nowhere/a.txt", "a folder that exists"),
        ("decode --prompt Hi --vtt a.vtt", "Only Whisper's transcript"),
        ("batch . --out o.jsonl --srt .", r"mine\.srt holds other text"),
        ("batch . --out o.jsonl --txt .", "a .txt is a reference"),
    ],
)
def test_an_export_loses_nothing(run, tmp_path, capfd, arguments, cause):
    mine = [tmp_path / "mine.wav", tmp_path / "mine.srt"]
    for path in mine:
        path.write_text("mine")
    assert run(arguments) == 2
    assert re.search(cause, capfd.readouterr().err)
    assert [path.read_text() for path in mine] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("before", "after"), [("好。", "3月"), ("Wait...", "what?"), ("他说。", "「好」")]
)
def test_a_pause_ends_a_cue_where_no_space_does(before, after):
    made = cues(timed([(before, 0, 1), (after, 4, 5)]))
    assert made == [Cue(0, 1, before), Cue(4, 5, after)]
