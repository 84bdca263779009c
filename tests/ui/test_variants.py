"""Every file in the outside manifest, through the command line, the API and the page."""

import json
import shutil
from contextlib import nullcontext

import jiwer
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from playwright.sync_api import expect, sync_playwright

from engine import Refusal
from mmbeam_ui import cli
from tests.oracles import SMOLVLM, WHISPER
from tests.ui.page import user

pytestmark = pytest.mark.slow

CHEAP = {
    "audio": {"max_tokens": 30},
    "image": {"max_tokens": 1},
    "video": {"max_tokens": 1, "frames": 2},
}


@pytest.fixture
def command_line(decoder, monkeypatch, capfd):
    monkeypatch.setattr(cli, "_decoder", lambda arguments: nullcontext(decoder))

    def send(path, served):
        capfd.readouterr()
        code = cli.main(["decode", str(path), "--widths", "1", "--json"])
        out, err = capfd.readouterr()
        assert code == 0 or (code, out, err.count("\n")) == (2, "", 1)
        return err if code else json.loads(out)

    return send


@pytest.fixture
def api(url):
    client = Client(url, verbose=False, analytics_enabled=False)

    def send(path, served):
        try:
            return client.predict(media=[handle_file(path)], widths="1", api_name="/decode")
        except AppError as error:
            return str(error)

    yield send
    client.close()


@pytest.fixture
def page(url):
    def send(path, served):
        tab.goto(url)
        user.add(tab, path)
        user.fill(tab, widths="1")
        tab.locator("#run").click()
        expect(tab.locator("#stop")).to_be_disabled(timeout=120_000)
        if not served:  # refused as it was uploaded
            expect(tab.locator("#error")).to_contain_text(path.name)
            return tab.locator("#error").text_content()
        (outcome,) = served
        for message in [outcome] if isinstance(outcome, str) else outcome["warnings"]:
            expect(tab.locator("body")).to_contain_text(message)
        if isinstance(outcome, dict):
            expect(tab.locator("#beams")).to_contain_text(outcome["beams"][0]["text"])
            expect(tab.locator("#greedy")).to_contain_text(outcome["greedy"]["text"])
        return outcome

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        yield send


@pytest.fixture(params=["command_line", "api", "page"])
def send(request, decoder, monkeypatch):
    """Gives a file's result or refusal. Options are added behind the interface, to fit all."""
    interface, run = request.getfixturevalue(request.param), decoder._run

    def send(path, **added):
        async def watched(media, options, notify):
            try:
                result = await run(media, options | added, notify)
            except Refusal as refusal:
                served.append(str(refusal))
                raise
            served.append(result.to_dict())
            return result

        served = []
        monkeypatch.setattr(decoder, "_run", watched)
        return interface(path, served)

    return send


def wrong_words(result, reference):
    clean = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    counts = jiwer.process_words(clean(reference), clean(result["greedy"]["text"]))
    return counts.substitutions + counts.deletions + counts.insertions


def assert_alike(row, result, clean):
    (info,), (expected,) = result["media"], clean["media"]
    if row["modality"] == "audio":
        assert info["seconds"] == pytest.approx(expected["seconds"], abs=0.15)
        assert wrong_words(result, clean["greedy"]["text"]) <= ("give or take" in row["expect"])
        return
    shapes = [each["width"] / each["height"] for each in (info, expected)]
    assert shapes[0] == pytest.approx(shapes[1], rel=0.01)
    assert info.get("frame_times", []) == pytest.approx(expected.get("frame_times", []), abs=0.4)
    if row["modality"] == "image":
        assert result["greedy"]["text"] == clean["greedy"]["text"]


@pytest.mark.parametrize("folder", ["audio", "image", "video", "bad"])
def test_each_file_gives_the_outcome_that_its_manifest_states(outside_media, send, folder):
    root, results = outside_media / "variants", {}
    rows = map(json.loads, (root / "manifest.jsonl").read_text().splitlines())
    for row in (row for row in rows if row["media"].startswith(folder)):
        path, outcome = root / row["media"], row["outcome"]
        print(path)
        result = send(path, prompt=row.get("prompt", ""), **CHEAP[row["modality"]])
        results[row["media"]] = result
        if isinstance(result, str):
            assert outcome.startswith("refuse") and path.name in result, result
            continue
        assert (outcome != "refuse", result["media"][0]["modality"]) == (True, row["modality"])
        if outcome == "refuse_or_warn":
            assert "cut short" in result["warnings"][0]
        if outcome == "silence":
            assert not result["beams"][0]["text"] and "No speech" in result["warnings"][0]
        if row["same_as"]:
            assert_alike(row, result, results[row["same_as"]])
        if row["modality"] == "audio" and "reference" in row:
            assert wrong_words(result, row["reference"]) <= 2
        if "transcript" in row:
            heard = send(path, task="transcribe", model=WHISPER, **CHEAP["audio"])
            assert heard["media"][0]["sound_heard"] and wrong_words(heard, row["transcript"]) <= 2
        for cause, model in [("no audio track", WHISPER), ("no video track", SMOLVLM)]:
            if cause in row["expect"]:
                assert cause in send(path, model=model)
    assert results
