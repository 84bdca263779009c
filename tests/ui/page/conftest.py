"""A real browser: Chromium from the PATH, or else Playwright's own."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    fake_devices = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=fake_devices
        )


@pytest.fixture
def page(browser, url):
    """Whatever a test does, no script may fail and no request may leave the server."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 1300}), []
    ours = (url, f"blob:{url}", "data:")
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert faults == []
