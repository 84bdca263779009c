"""A real browser: Chromium from the PATH, or else Playwright's own."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.checks import wait_until
from tests.oracles import IMAGE, SPEECH, VIDEO

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, url):
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.goto(url)
    yield page
    page.close()


def upload(page, path):
    page.locator("#media input[type=file]").set_input_files(path)
    expect(page.locator("#media .file-preview")).to_be_visible()


def submit(page, **fields):
    page.get_by_role("button", name="More options").click()
    for label, value in fields.items():
        page.get_by_role("textbox", name=label.replace("_", " ")).fill(value)
    page.get_by_role("button", name="Decode", exact=True).click()


@pytest.mark.parametrize(("path", "word"), [(SPEECH, "sunny"), (IMAGE, "house"), (VIDEO, "red")])
def test_an_upload_shows_ranked_beams_beside_greedy(page, path, word):
    upload(page, path)
    submit(page, Beam_widths="4,8,16", Max_tokens="20", Video_frames="2")
    beams, greedy = page.locator(".mm-result .mm-beams"), page.locator(".mm-result .mm-greedy")
    expect(beams.locator(".mm-rank")).to_have_text([str(rank) for rank in range(1, 17)])
    expect(beams).to_contain_text(word)
    expect(greedy).to_contain_text("score -")
    expect(page.locator(".mm-facts")).to_contain_text("torch backend")
    left, right = greedy.bounding_box(), beams.bounding_box()
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]


def test_a_mistake_is_named_and_the_example_still_runs(page):
    page.get_by_role("button", name="Speech", exact=True).click()
    expect(page.locator(".mm-preview audio")).to_be_visible()
    submit(page, Beam_widths="4,<b>8</b>")
    expect(page.locator(".mm-notice")).to_contain_text("Width entry 2 is '<b>8</b>'")
    submit(page, Beam_widths="2")
    expect(page.locator(".mm-result .mm-beams .mm-card")).to_have_count(2)
    page.get_by_role("button", name="Stop").click()
    page.wait_for_timeout(500)
    assert page.locator(".mm-result").is_visible()


@pytest.mark.parametrize("leave", ["stop", "close"])
def test_live_beams_show_and_leaving_frees_the_engine(page, searches_held, leave):
    submit(page, Prompt="Tell a long story.", Max_tokens="4000", Length_penalty="5")
    expect(page.locator(".mm-status")).to_contain_text("8 live beams")
    assert searches_held() == 1
    if leave == "stop":
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#output")).to_have_text("Stopped.", timeout=10_000)
    else:
        page.close()
    wait_until(lambda: searches_held() == 0, seconds=10)
