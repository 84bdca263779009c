"""What a user does in the page."""

import json
from pathlib import Path

from playwright.sync_api import expect

# Written by an earlier version of the page. Never rewrite it: later ones must still open it.
VERSION_1 = Path(__file__).with_name("version_1.json")


def add(page, *files):
    page.locator("#media input[type=file]").set_input_files(list(files))


def fill(page, widths=None, **options):
    if widths is not None:
        page.locator("#widths").get_by_role("textbox").fill(widths)
    if options and not page.locator("#options").evaluate("details => details.open"):
        page.get_by_text("More options").click()
    for name, value in options.items():
        page.locator(f"#request [name={name}]").fill(str(value))


def wait(page, state="done"):
    expect(page.locator("#stop")).to_be_disabled()
    found = page.locator("#results").get_attribute("data-state")
    assert found == state, page.locator("#error").text_content()


def run(page, *files, state="done", **options):
    if files:
        add(page, *files)
    fill(page, **options)
    page.locator("#run").click()
    wait(page, state)


def open_saved(page, content, state="done"):
    text = content if isinstance(content, str) else json.dumps(content)
    file = {"name": "saved.json", "mimeType": "application/json", "buffer": text.encode()}
    page.locator("#saved-file").set_input_files(file)
    wait(page, state)


def export(page, name):
    with page.expect_download() as download:
        page.locator("#exports").get_by_role("button", name=name).click()
    return Path(download.value.path()).read_text(encoding="utf-8-sig")


def saved(page):
    return json.loads(export(page, "JSON"))


def texts(page, within="#beams"):
    """By rank, also where equal texts are folded together."""
    read = "all => all.map((row) => [+row.dataset.rank, row.querySelector('.text').textContent])"
    return [text for _, text in sorted(page.locator(f"{within} .beam").evaluate_all(read))]
