"""The form: files, schedule, options and models."""

import base64
from pathlib import Path

import pytest
from playwright.sync_api import expect

from engine import Options
from engine.limits import Limits
from tests.oracles import IMAGE, SMOLVLM, SPEECH, VIDEO, WHISPER
from tests.ui.page import user

TRANSFER = """([kind, content]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], kind));
  const [Event, key] = kind === "paste" ? [ClipboardEvent, "clipboardData"] : [DragEvent, "dataTransfer"];
  document.body.dispatchEvent(new Event(kind, { [key]: transfer, bubbles: true }));
}"""  # noqa: E501
PRESS_TWICE = """(button) => {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.streams = [];
  navigator.mediaDevices.getUserMedia = (kinds) => open(kinds).then((s) => streams.push(s) && s);
  button.click();
  button.click();
}"""


def named(path, name):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": path.read_bytes()}


def kinds(page):
    return page.locator("#media li .help")


def test_every_option_has_one_labelled_control(page):
    controls = page.locator("#request :is(input, select, textarea)[name], #widths input")
    found = controls.evaluate_all("all => all.map((c) => [c.name || 'widths', c.labels.length])")
    assert sorted(found) == sorted([name, 1] for name in Options.model_fields)


def test_each_kind_of_control_reaches_the_engine(page):
    user.add(page, SPEECH)
    user.fill(
        page, "2", max_tokens=4, banned_words="weather\n\nsunny day\n", stop=r"\n", prefix="A"
    )
    page.get_by_label("Different words only").check()
    page.get_by_label("Stop early").select_option("never")
    user.run(page)
    assert user.saved(page)["options"] == {
        "widths": [2],
        "max_tokens": 4,
        "early_stopping": "never",
        "distinct": True,
        "prefix": "A",
        "banned_words": ["weather", "sunny day"],
        "stop": ["\n"],
    }
    page.locator("#in-force").get_by_text("Start with").click()
    expect(page.get_by_label("Start with")).to_have_value("")


def test_the_schedule_is_checked_and_plotted_as_it_is_typed(page):
    box = page.locator("#widths")
    user.fill(page, "4,<b>8</b>")
    expect(box).to_contain_text("Width entry 2 is '<b>8</b>'")
    expect(box.locator("rect")).to_have_count(0)
    user.fill(page, "16x3;4")
    expect(box).to_contain_text("16 beams at step 1, and 4 from step 4 on.")
    heights = box.locator("rect").evaluate_all("bars => bars.map((b) => b.height.baseVal.value)")
    assert [16 * height / heights[0] for height in heights[:5]] == [16, 16, 16, 4, 4]
    user.fill(page, "4x600,60,2")
    expect(box).to_contain_text("4 beams at step 1, 60 at step 601, and 2 from step 602 on.")
    for preset in box.get_by_role("button").all():
        user.fill(page, "0")
        expect(box.get_by_role("textbox")).to_have_attribute("aria-invalid", "true")
        preset.click()
        expect(box.get_by_role("textbox")).to_have_attribute("aria-invalid", "false")


def test_only_what_the_chosen_model_takes_is_offered(page, decoder):
    model, takes = page.get_by_label("Model", exact=True), page.locator("#takes")
    examples = page.locator("#examples button:visible")
    expect(model).to_be_hidden()
    assert model.locator("option").all_text_contents()[1:] == [WHISPER, SMOLVLM]
    user.add(page, IMAGE)
    page.get_by_text("More options").click()

    model.select_option(WHISPER)
    expect(takes).to_have_text("Up to 1 recording, or a video's sound")
    expect(kinds(page)).to_have_text("The model takes no image")
    expect(examples).to_have_text(["Speech", "Long speech"])
    expect(page.get_by_label("Context")).to_be_editable()
    expect(page.get_by_label("Image detail")).to_be_hidden()

    model.select_option(SMOLVLM)
    limits = decoder.describe()[1].limits
    expect(takes).to_have_text(f"Up to {limits['image']} images or {limits['video']} videos")
    expect(kinds(page)).to_have_text("image")
    expect(examples).to_have_text(["Image", "Video"])
    expect(page.get_by_role("button", name="Record", exact=True)).to_be_hidden()
    expect(page.get_by_label("Language")).to_be_hidden()

    page.locator("#in-force").get_by_text(SMOLVLM).click()
    expect(examples).to_have_count(4)


def test_choices_get_the_automatic_width_unless_a_schedule_was_set(page):
    box, choices = page.locator("#widths input"), "\n".join("abcdefghij")
    default = box.input_value()
    user.run(page, SPEECH, choices=choices)
    expect(page.locator("#widths")).to_contain_text("A beam for each choice")
    assert sorted(user.texts(page)) == choices.split()
    user.fill(page, choices="")
    expect(box).to_have_value(default)
    user.run(page, widths="3", choices=choices)
    assert user.saved(page)["widths"] == [3]


def test_what_was_typed_before_the_file_stays_and_what_the_page_wrote_goes(page):
    user.fill(page, "2", prefix="Well", max_tokens=4)
    user.run(page, SPEECH)
    assert user.texts(page)[0].startswith("Well")
    page.locator("#beams .token").nth(1).click()
    page.get_by_role("button", name="Continue from here").click()
    user.wait(page)
    user.add(page, named(SPEECH, "another.flac"))
    expect(page.get_by_label("Start with")).to_have_value("")


def test_a_file_that_is_changed_while_run_waits_is_the_one_searched(page):
    held = []
    page.route("**/upload", lambda route: held.append(route))
    user.fill(page, "2", max_tokens=2)
    user.add(page, IMAGE)
    page.locator("#run").click()
    user.add(page, SPEECH)
    while len(held) < 2:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(kinds(page).first).to_have_text("image")
    held[1].continue_()
    user.wait(page)
    assert [media["name"] for media in user.saved(page)["media"]] == [SPEECH.name]


def test_a_stopped_example_leaves_the_form_alone(page):
    held = []
    page.route("**/page/examples/*", lambda route: held.append(route))
    page.get_by_role("button", name="Video", exact=True).click()
    page.locator("#stop").click()
    with page.expect_request_finished():
        held[0].continue_()
    user.add(page, IMAGE)
    expect(kinds(page)).to_have_text(["image"])


def test_an_upload_that_the_server_has_dropped_is_sent_again(page):
    with page.expect_response("**/upload") as response:
        user.add(page, named(SPEECH, "dropped.flac"))
    expect(kinds(page)).to_have_text("audio")
    Path(response.value.json()[0]).unlink()
    user.run(page, widths="2", max_tokens=8)
    assert "today" in user.texts(page)[0]


def test_files_join_where_a_model_takes_them_together_and_else_replace(page):
    user.add(page, named(IMAGE, "picture.wav"))
    expect(kinds(page)).to_have_text(["image"])
    user.add(page, VIDEO)
    expect(kinds(page)).to_have_text(["image", "video"])
    user.add(page, SPEECH)
    expect(kinds(page)).to_have_text(["audio"])
    page.get_by_role("button", name="Remove speech.flac").click()
    expect(kinds(page)).to_have_count(0)


@pytest.mark.parametrize("gesture", ["drop", "paste"])
def test_a_file_can_be_dropped_or_pasted(page, gesture):
    page.evaluate(TRANSFER, [gesture, base64.b64encode(IMAGE.read_bytes()).decode()])
    expect(kinds(page)).to_have_text(["image"])


def test_the_microphone_and_the_camera_give_files_that_the_engine_reads(page):
    def record():
        expect(page.get_by_role("timer")).to_have_text("Recording 0:01")
        page.get_by_role("button", name="Finish").click()

    page.get_by_role("button", name="Record", exact=True).evaluate(PRESS_TWICE)
    record()
    expect(kinds(page)).to_have_text(["audio"])
    assert page.evaluate("streams.map((stream) => stream.active)") == [False, False]
    page.get_by_role("button", name="Camera").click()
    page.get_by_role("button", name="Record a video").click()
    record()
    expect(kinds(page)).to_have_text(["video"])
    page.get_by_role("button", name="Camera").click()
    page.get_by_role("button", name="Take a photo").click()
    expect(kinds(page)).to_have_text(["video", "image"])


def test_a_photo_cannot_be_taken_before_the_camera_has_a_picture(page):
    page.locator("#recorder").evaluate("""(dialog) => new MutationObserver(
        () => dialog.open && dialog.querySelector("[name=photo]").click()
    ).observe(dialog, { attributeFilter: ["open"] })""")
    page.get_by_role("button", name="Camera").click()
    page.get_by_role("button", name="Take a photo").click(timeout=15_000)
    expect(kinds(page)).to_have_text(["image"], timeout=15_000)


def test_a_refusal_names_its_cause_and_loses_nothing(page):
    user.run(page, named(SPEECH, "no extension"), widths="2", max_tokens=8)
    before = user.texts(page)
    assert "today" in before[0]
    user.run(page, max_tokens="many", state="failed")
    expect(page.get_by_role("alert")).to_contain_text("max_tokens cannot be 'many'")
    assert user.texts(page) == before
    user.add(page, {"name": "notes.wav", "mimeType": "audio/wav", "buffer": b"not sound"})
    expect(kinds(page)).to_contain_text("notes.wav is not an audio")
    user.run(page, named(SPEECH, "speech.json"), max_tokens=8)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_file_over_the_operators_limit_is_refused_before_it_is_sent(page, decoder, monkeypatch):
    monkeypatch.setattr(decoder, "limits", Limits(megabytes=0.1))
    page.reload()
    user.run(page, SPEECH, state="failed")
    expect(page.get_by_role("alert")).to_have_text("speech.flac is over the limit of 0.1 MB.")
