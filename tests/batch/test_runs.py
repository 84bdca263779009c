"""Whole runs on a decoder that reads a file's text as its transcript."""

import asyncio
import csv
import json
import shutil
from pathlib import Path

import pytest

from engine import EngineError, Refusal
from mmbeam_ui.batch.command import Batch
from mmbeam_ui.batch.store import Store
from tests.results.made_up import result_of


class Reader:
    def __init__(self):
        self.decoded, self.running, self.peak, self.crashes = [], 0, 0, 0

    async def decode(self, files, **options):
        if not files[0].exists():
            raise Refusal(f"{files[0].name} does not exist.")
        text, crashes = files[0].read_text(), self.crashes
        self.running += 1
        self.peak = max(self.peak, self.running)
        await asyncio.sleep(0)
        self.crashes += text == "poison"
        await asyncio.sleep(0)
        self.running -= 1
        if self.crashes != crashes:
            raise EngineError("The engine died.")
        self.decoded.append(files[0].name)
        return result_of({text: 0.5, f"{text} too": 0.2}, **options)

    def close(self):
        pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abcdefgh":
        Path(name).write_text(f"text {name}")


OUT = Path("out.jsonl")


def run(rows, options=None, **arguments):
    rows = [{"media": row} if isinstance(row, str) else row for row in rows]
    Path("m.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    reader = Reader()
    batch = Batch(Path("m.jsonl"), OUT, {"widths": 2} | (options or {}), {}, **arguments)
    reader.summaries = batch.run(reader)
    return reader


def stored():
    return sorted(map(json.loads, OUT.read_text().splitlines()), key=lambda e: e["mmbeam"]["row"])


def texts():
    return [e["result"]["beams"][0]["text"] if "result" in e else e["error"] for e in stored()]


def test_a_cut_at_any_byte_loses_and_doubles_nothing():
    run("aaba")
    whole = OUT.read_bytes()
    first = whole.index(b"\n")
    for cut in (0, 1, 5, 40, first - 1, first, first + 1, first + 4, len(whole) - 9, len(whole)):
        OUT.write_bytes(whole[:cut])
        assert len(run("aaba").decoded) == 4 - whole[: cut + 1].count(b"\n")
        assert texts() == ["text a", "text a", "text b", "text a"]


def test_bad_rows_fail_alone_and_are_tried_again():
    Path("c").write_text("poison")
    rows = [*"abcdez", {"media": "a", "widths": 0}]
    assert run(rows, concurrency=4).peak == 4
    assert [text[:8] for text in texts()] == [
        *("text a", "text b", "The engi", "text d", "text e", "z does n", "Width en")
    ]
    Path("c").write_text("cured")
    assert run(rows).decoded == ["c"]
    assert (len(texts()), texts()[2]) == (7, "cured")


def test_a_broken_engine_stops_the_run_but_not_the_next():
    for name in "abcdef":
        Path(name).write_text("poison")
    with pytest.raises(EngineError, match="row after row"):
        run("abcdefgh")
    assert len(texts()) == 5
    with pytest.raises(EngineError):
        run("abcdefgh")
    assert texts()[-2:] == ["text g", "text h"]


def test_an_edited_manifest_decodes_only_what_is_new():
    run(["a", {"media": "b", "reference": "tipo"}])
    Path("a").unlink()
    edited = ["c", {"media": "b", "reference": "text b", "error": "mine"}, "a"]
    reader = run(edited, {"widths": "[2]", "length_penalty": "1"})
    assert (reader.decoded, texts()) == (["c"], ["text c", "text b", "text a"])
    assert (stored()[1]["reference"], stored()[1]["manifest_error"]) == ("text b", "mine")
    assert reader.summaries[0]["word_error"]["top_beam"] == 0


@pytest.mark.parametrize(
    ("rows", "options", "content", "cause"),
    [
        ("ab", {"max_tokens": 5}, "text b", "max_tokens was unset and is now 5"),
        ("a", {}, "text b", "b has left the manifest"),
        ("ab", {}, "text B", "b has changed"),
    ],
)
def test_stale_results_are_neither_mixed_in_nor_lost_unasked(rows, options, content, cause):
    run("ab")
    before = OUT.read_bytes()
    Path("b").write_text(content)
    with pytest.raises(Refusal, match=cause):
        run(rows, options)
    assert OUT.read_bytes() == before
    run(rows, options, drop_stale=True)
    assert texts() == ["text a", content][: len(rows)]


@pytest.mark.parametrize(
    "content", ["notes", '{"media": "a"}', '{"media": "a", "resu', '{"mmbeam": {"schema": 2}}\n']
)
def test_a_file_that_is_not_ours_is_left_alone(content):
    OUT.write_text(content)
    with pytest.raises(Refusal, match=r"not from mmbeam batch|later version"):
        run("a", drop_stale=True)
    assert OUT.read_text() == content


def test_a_second_run_is_locked_out_even_after_a_rewrite():
    run("za")
    with Store(OUT) as store:
        store.resume([], drop_stale=True)
        with pytest.raises(Refusal, match="Another batch"):
            run("b")
    OUT.write_bytes(b"\n")
    with Store(OUT) as store:
        store._rewrite({})
        with pytest.raises(Refusal, match="Another batch"):
            run("b")


def test_the_first_format_still_resumes():
    shutil.copy(Path(__file__).with_name("schema-1.jsonl"), OUT)
    reader = run([{"media": "a", "reference": "text a too"}, "b"])
    assert reader.decoded == ["b"]
    assert reader.summaries[0]["word_error"]["best_of_n"] == 0


def test_a_resumed_batch_says_when_it_mixes_models(capsys, monkeypatch):
    run("a")
    assert "several models" not in capsys.readouterr().err
    monkeypatch.setattr("tests.results.made_up.FAMILY.model_id", "new/default")
    run("ab")
    assert "several models: made/up, new/default." in capsys.readouterr().err


def test_settings_are_compared_on_the_same_rows():
    rows = [
        {"media": "a", "reference": "Text a, too!"},
        {"media": "b", "reference": "text b"},
        {"media": "c", "reference": "left out", "max_tokens": 0},
    ]
    run(rows, compare=["1"])
    reader = run(rows, compare=["1", "4,8 max_tokens=3"])
    assert reader.decoded == ["a", "b", "c"]
    assert [(s["rows"], s["failed"], s["words"]) for s in reader.summaries] == [
        (2, 1, 5),
        (2, 0, 5),
    ]
    rates = {"greedy": 0.2, "top_beam": 0.2, "consensus": 0.2, "best_of_n": 0}
    assert reader.summaries[1]["word_error"] == rates
    assert reader.summaries[1]["character_error"]["top_beam"] == 4 / 16
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    run(rows, compare=["1", "4,8 max_tokens=3"])  # may replace its own plot


def test_a_spreadsheet_holds_no_formula_and_replaces_only_itself():
    Path("a").write_text("=1+1;=2")
    for _ in range(2):
        run([{"media": "a", "@note": " -2", "n": -2, "row": [1]}, "z"], csv=Path("out.csv"))
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        first, second = csv.DictReader(file)
    cells = [first[name] for name in ("consensus", "'@note", "n", "manifest_row", "row")]
    assert cells == ["'=1+1;=2", "' -2", "-2", "[1]", "1"]
    assert second["error"] == "z does not exist."
    with pytest.raises(Refusal, match="b exists and was not made from"):
        run("a", csv=Path("b"))
    assert Path("b").read_text() == "text b"
