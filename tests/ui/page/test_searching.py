"""Whole searches on the real engine, from the page."""

import csv
import io
import threading
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from engine.pool import ModelPool
from mmbeam_ui.page.examples import ASSETS
from mmbeam_ui.server import launch
from mmbeam_ui.settings import ServerSettings
from tests.checks import wait_until
from tests.oracles import IMAGE, SPEECH, VIDEO, WHISPER
from tests.ui.page import user

ENDLESS = {"widths": "20", "min_tokens": 440, "language": "en"}


def example(page, label):
    page.locator("#examples").get_by_role("button", name=label, exact=True).click()
    user.wait(page)
    return user.saved(page)


def test_the_speech_example_shows_a_beam_that_beats_greedy(page):
    result = example(page, "Speech")
    assert user.texts(page) == [beam["text"] for beam in result["beams"]]
    assert user.texts(page, "#greedy") == [result["greedy"]["text"]]
    expect(page.locator("#verdict")).to_contain_text("lost by")
    expect(page.locator("#beams .beam").first.locator("ins").first).to_be_visible()
    expect(page.locator("#consensus .disputes li").first).to_contain_text("%")
    left, right = (page.locator(name).bounding_box() for name in ("#greedy", "#beams"))
    assert left["x"] + left["width"] <= right["x"] and abs(left["y"] - right["y"]) < 10
    assert [len(level["beams"]) for level in result["page"]["trees"]["0"][:4]] == [4, 8, 16, 16]

    rows = list(csv.DictReader(io.StringIO(user.export(page, "CSV"))))
    assert [row["text"] for row in rows] == user.texts(page) + user.texts(page, "#greedy")
    picture = ElementTree.fromstring(user.export(page, "SVG"))
    drawn = "".join(picture.itertext())
    assert all(piece.strip() in drawn for piece in result["beams"][0]["token_texts"])


def test_the_shown_call_repeats_the_search(page, monkeypatch):
    user.run(page, SPEECH, widths="2x2,3", max_tokens=6, hotwords='it\'s "warm"')
    monkeypatch.chdir(ASSETS)
    names = {}
    exec(page.locator("#call pre").text_content(), names)
    names["client"].close()
    assert names["result"]["beams"] == user.saved(page)["beams"]


def test_pictures_show_what_the_model_received(page):
    page.get_by_label("Question").fill("Is <b>this</b> red?")
    user.run(page, IMAGE, VIDEO, widths="2", max_tokens=2, frames=2)
    page.get_by_text("What the model received").click()
    result, received = user.saved(page), page.locator("#received")
    times = [f"{time:.2f} s" for time in result["media"][1]["frame_times"]]
    expect(received.locator(".frames li")).to_have_text(times)
    widths = received.locator("img").evaluate_all("all => all.map((each) => each.naturalWidth)")
    assert len(widths) == 3 and all(widths)
    expect(received.locator("pre")).to_contain_text("Is <b>this</b> red?")
    expect(received).to_contain_text(f"{result['prompt']['tokens']} tokens")
    expect(page.get_by_role("button", name="SRT")).to_be_hidden()


def test_a_long_recording_is_shown_played_and_continued_by_segment(page):
    first, second = example(page, "Long speech")["segments"]
    assert user.texts(page)[0] == first["beams"][0]["text"]
    assert "forgotten" in user.export(page, "SRT")
    page.locator(".segment").last.click()
    assert all(word in user.texts(page)[0] for word in ("island", "forgotten"))
    page.locator(".segment").nth(1).click()
    assert user.texts(page)[0] == second["beams"][0]["text"]
    expect(page.locator("#facts")).to_contain_text(page.locator(".segment b").nth(1).inner_text())

    page.evaluate(
        """() => {
          const play = Audio.prototype.play;
          Audio.prototype.play = function () { return play.call(window.played = this); };
        }"""
    )
    page.locator("#segments .play").nth(1).click()
    page.wait_for_function("start => played.currentTime > start + 0.1", arg=second["start"])
    assert page.evaluate("played.currentTime") < second["start"] + 5

    page.locator("#beams .token").nth(3).click()
    page.get_by_role("button", name="Continue from here").click()
    user.wait(page)
    options = user.saved(page)["options"]
    assert (options["start"], options["end"]) == (second["start"], second["end"])
    assert all(text.startswith(options["prefix"]) for text in user.texts(page))
    assert "forgotten" in user.texts(page)[0]
    page.get_by_role("button", name="Previous search").click()
    assert user.texts(page)[0] == first["beams"][0]["text"]
    expect(page.locator("#in-force button")).to_have_count(0)


def test_a_pruned_branch_can_be_continued(page):
    user.run(page, SPEECH, widths="4,1", max_tokens=8)
    word = page.locator("#tree .words.pruned text").first
    pruned = word.text_content()
    assert not user.texts(page)[0].startswith(f"{pruned} ")
    word.click()
    page.keyboard.press("Enter")
    user.wait(page)
    assert user.saved(page)["options"]["prefix"] == pruned
    assert user.texts(page)[0].startswith(pruned)


def test_two_schedules_stand_side_by_side_with_their_cost(page):
    page.get_by_label("Compare with a second schedule").check()
    page.get_by_label("Compared with").fill("2,6")
    user.run(page, SPEECH, widths="2", max_tokens=6)
    sides = page.locator("#comparison article")
    expect(sides.locator("h3")).to_have_text(["2", "2,6"])
    assert sides.nth(0).bounding_box()["y"] == sides.nth(1).bounding_box()["y"]
    assert len(user.texts(page)) == 2
    sides.nth(1).get_by_role("button").click()
    assert len(user.texts(page)) == 6
    result = user.saved(page)
    expect(sides.nth(1)).to_contain_text(f"Cost in rows{result['rows']} (")
    expect(sides.nth(1)).to_contain_text(f"{result['timing']['search']:.2f} s")


def test_the_search_grows_live_and_stop_keeps_what_was_found(page, searches_held):
    user.add(page, SPEECH)
    user.fill(page, **ENDLESS)
    page.locator("#run").click()
    expect(page.locator("#beams .draft").first).to_contain_text("today")
    expect(page.locator("#tree .words.best")).not_to_be_empty()
    expect(page.locator("#progress")).to_contain_text("20 live beams")
    page.locator("#stop").click()
    user.wait(page, "stopped")
    wait_until(lambda: searches_held() == 0, seconds=10)
    found, stopped = user.texts(page), user.saved(page)
    assert "today" in found[0] and len(stopped["stopped"]["0"]["greedy"]["token_ids"]) < 440
    page.reload()
    user.open_saved(page, stopped, "stopped")
    assert user.texts(page) == found


def test_a_new_run_replaces_one_that_is_running_or_being_stopped(page, searches_held):
    user.add(page, SPEECH)
    for presses in (["run"], ["stop", "run"]):
        user.fill(page, **ENDLESS, max_tokens="")
        page.locator("#run").dblclick()
        expect(page.locator("#beams .draft").first).to_be_visible()
        user.fill(page, "2", min_tokens="", max_tokens=3)
        page.evaluate("ids => ids.forEach((id) => document.getElementById(id).click())", presses)
        user.wait(page)
        assert [len(beam["token_ids"]) for beam in user.saved(page)["beams"]] == [3, 3]
        wait_until(lambda: searches_held() == 0, seconds=5)


def test_closing_the_page_frees_the_engine(page, searches_held):
    user.add(page, SPEECH)
    user.fill(page, **ENDLESS)
    page.locator("#run").click()
    expect(page.locator("#beams .draft").first).to_be_visible()
    assert searches_held() == 1
    page.close()
    wait_until(lambda: searches_held() == 0, seconds=5)


@pytest.fixture
def stuck_loading(decoder, monkeypatch):
    """A server that runs one search at a time, and whose models load only after the test."""
    over = threading.Event()
    monkeypatch.setattr(ModelPool, "running", lambda *arguments: None)
    monkeypatch.setattr(ModelPool, "load", lambda *arguments: over.wait())
    app = launch(decoder, ServerSettings(concurrency=1))
    yield app.local_url
    over.set()
    app.close()


def test_loading_and_the_queue_show_progress_and_can_be_stopped(stuck_loading, browser):
    pages = [browser.new_page() for _ in range(3)]
    statuses = [f"Loading {WHISPER}", "Waiting in the queue", "behind 1 other"]
    for page, status in zip(pages, statuses, strict=True):
        page.goto(stuck_loading)
        user.add(page, SPEECH)
        page.locator("#run").click()
        expect(page.get_by_role("status")).to_contain_text(status)
    for page in reversed(pages):
        page.locator("#stop").click()
        expect(page.get_by_role("alert")).to_contain_text("Stopped before the first token")
        page.close()
