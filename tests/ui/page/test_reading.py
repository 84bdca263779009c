"""Reading a result: beams, the tree, the keyboard, other scripts and small screens."""

import json
import math
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.oracles import SPEECH
from tests.results.made_up import found, path, result_of
from tests.ui.page import user

SAVED = json.loads(user.VERSION_1.read_text())
MARKUP = "<img src=x onerror=alert(1)>"


def box(page, name):
    return page.locator(name).bounding_box()


def test_an_export_opens_again_and_exports_the_same(page):
    user.open_saved(page, SAVED)
    assert user.texts(page) == [beam["text"] for beam in SAVED["beams"]]
    again = user.saved(page)
    assert again["page"] == SAVED["page"]
    page.locator("#beams .token").first.click()
    page.get_by_role("button", name="Continue from here").click()
    expect(page.get_by_role("alert")).to_contain_text(f"add {SAVED['media'][0]['name']}")


def test_a_plain_result_opens_when_dropped_and_its_tree_is_its_beams(page):
    plain = json.dumps({key: SAVED[key] for key in SAVED.keys() - {"page"}}).encode("utf-16")
    user.add(page, {"name": "result.json", "mimeType": "application/json", "buffer": plain})
    expect(page.locator("#tree .badge:not(.greedy)")).to_have_count(len(SAVED["beams"]))
    expect(page.locator("#tree .words.pruned")).to_be_empty()
    user.open_saved(page, "{}", "failed")
    expect(page.get_by_role("alert")).to_contain_text("not a result from mmbeam")


def test_every_token_of_the_search_is_in_the_tree(page):
    user.open_saved(page, SAVED)
    words = page.locator("#tree .words text")
    twigs = [twig for level in SAVED["page"]["trees"]["0"] for twig in level["beams"]]
    letters = "".join(twig[2] for twig in twigs), "".join(words.all_text_contents())
    assert sorted("".join(letters[0].split())) == sorted("".join(letters[1].split()))
    drawn = words.count()
    assert drawn < len(twigs)
    page.get_by_label("Pruned").uncheck()
    expect(page.locator("#tree .words.pruned")).to_be_empty()
    assert 0 < words.count() < drawn


def test_a_click_links_a_node_and_its_beam(page):
    user.open_saved(page, SAVED)
    page.locator("#tree .badge").get_by_text("5", exact=True).click()
    expect(page.locator("#beams .beam.chosen .rank")).to_have_text("5")
    run = page.locator("#tree .words.best text", has_text="city just before")
    run.click(position={"x": run.bounding_box()["width"] - 6, "y": 8})
    expect(page.locator("#beams .token.chosen")).to_have_text("before")
    token = page.locator("#beams [data-rank='2'] .token").nth(1)
    token.click()
    expect(page.locator("#tree tspan.chosen")).to_have_text(token.text_content())
    figure = f"{math.exp(SAVED['beams'][1]['token_logprobs'][1]):.0%} likely"
    assert figure in token.get_attribute("title")
    expect(page.locator("#inspector")).to_contain_text(f"Step 2 · {figure}")


def test_the_tree_pans_and_zooms(page):
    user.open_saved(page, SAVED)
    before, tree = box(page, "#tree .band"), box(page, "#tree")
    page.mouse.move(tree["x"] + 300, tree["y"] + 100)
    page.keyboard.down("Control")
    for _ in range(4):
        page.mouse.wheel(0, -100)
    page.wait_for_timeout(300)
    zoomed = box(page, "#tree .band")
    assert zoomed["width"] > 2 * before["width"]
    page.mouse.down()
    page.mouse.move(tree["x"] + 200, tree["y"] + 100, steps=4)
    page.mouse.up()
    page.wait_for_timeout(300)
    assert box(page, "#tree .band")["x"] == pytest.approx(zoomed["x"] - 100, abs=1)
    expect(page.locator("#inspector")).to_be_hidden()


def test_the_keyboard_walks_the_beams_and_the_tree(page):
    user.open_saved(page, SAVED)
    page.locator("#greedy .beam").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#beams .beam.chosen .rank")).to_have_text("2")
    expect(page.locator("#inspector")).to_contain_text("Step 2")
    page.locator("#tree").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#inspector")).to_contain_text("Step 3")
    page.keyboard.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()


def test_equal_texts_fold_and_differences_are_marked(page):
    beams = [path("a red hat", 0.3), path("a hat", 0.2), path(" a red hat", 0.1, "length")]
    user.open_saved(page, result_of(found(beams, path("a blue hat", 0.01))).to_dict())
    expect(page.locator("#beams .rank:visible")).to_have_text(["1", "2"])
    first, second = page.locator("#beams > li > .beam").all()
    expect(first.locator("ins")).to_have_text("red")
    expect(first.locator(".share")).to_have_text("67%")
    expect(second.locator("del")).to_have_attribute("data-words", "blue")
    page.get_by_text("Same text in other tokens: beam 3").click()
    expect(page.locator("[data-rank='3']")).to_contain_text("cut off")


def test_characters_split_across_tokens_are_whole_and_text_stays_text(page):
    choices = ["مرحبا بالعالم", "鬱蒼とした森🙂", MARKUP, "=1+1"]
    file = {"name": f"{MARKUP}.flac", "mimeType": "audio/flac", "buffer": SPEECH.read_bytes()}
    user.run(page, file, widths="4", choices="\n".join(choices))
    assert sorted(user.texts(page)) == sorted(choices)
    assert any("" in beam["token_texts"][:-1] for beam in user.saved(page)["beams"])
    drawn = "".join(ElementTree.fromstring(user.export(page, "SVG")).itertext())
    assert "\N{REPLACEMENT CHARACTER}" not in drawn and all(text in drawn for text in choices)
    expect(page.locator("#beams .text", has_text=choices[0])).to_have_css("direction", "rtl")
    assert '"\'=1+1"' in user.export(page, "CSV")
    expect(page.locator("#media")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_no_field_of_a_saved_search_becomes_markup(page):
    def hostile(value, key=""):
        if isinstance(value, dict):
            return {key: hostile(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [hostile(each, key) for each in value]
        is_free = isinstance(value, str) and key not in ("finish_reason", "backend", "modality")
        return MARKUP if is_free else value

    user.open_saved(page, hostile(SAVED | {"warnings": [""]}))
    page.locator("#beams .token").first.click()
    for part in ("warnings", "facts", "greedy", "consensus", "tree", "inspector", "received"):
        expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_a_phone_needs_no_sideways_scrolling_and_the_theme_follows_the_system(page):
    page.set_viewport_size({"width": 360, "height": 740})
    user.open_saved(page, SAVED | {"model": "x" * 200})
    token = page.locator("#beams .token").first
    token.evaluate("token => token.scrollIntoView(false)")
    token.click()
    assert token.bounding_box()["y"] + 20 < box(page, "#inspector")["y"]
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    shades = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        shades.append(int(colour.removeprefix("rgb(").split(",")[0]))
    assert shades[0] > 200 > 50 > shades[1]


def test_beams_that_are_scrolled_out_of_view_are_still_in_the_text_of_the_list(page):
    beams = {f"answer {number}.": 0.5**number for number in range(1, 61)}
    user.open_saved(page, result_of(beams).to_dict())
    assert "answer 60." in page.locator("#beams").inner_text()


def test_a_very_long_text_is_shown_whole_with_its_differences(page):
    same = "word " * 1200
    beams, greedy = [path(f"{same}red {same}end", 0.3)], path(f"{same}blue {same}end", 0.1)
    user.open_saved(page, result_of(found(beams, greedy)).to_dict())
    assert user.texts(page) == [f"{same}red {same}end"]
    expect(page.locator("#beams ins")).to_have_text("red")
