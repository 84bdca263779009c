import json
import shutil

import numpy as np
import pytest

from engine import Refusal
from engine.media.audio import read_audio
from engine.media.image import read_image
from engine.media.upload import identify
from engine.media.video import read_video
from tests.oracles import IMAGE, SPEECH, VIDEO


@pytest.mark.parametrize(("path", "kind"), [(SPEECH, "audio"), (IMAGE, "image"), (VIDEO, "video")])
def test_the_content_decides(tmp_path, path, kind):
    assert identify(shutil.copy(path, tmp_path / "100%d: notes.txt")).modality == kind


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), ("", "is empty"), ("Dear diary,\n" * 300, "is not an audio, image")],
    ids=["missing", "empty", "text"],
)
def test_what_is_not_media_is_refused_by_name(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.txt").write_text(content)
    with pytest.raises(Refusal, match=f"^a.txt {cause}"):
        identify(tmp_path / "a.txt")


def signature(path):
    upload = identify(path)
    if upload.modality == "audio":
        recording = read_audio(upload, 16000)
        samples = np.pad(recording.samples, (0, 80000))[:80000]
        return samples.reshape(25, -1).std(1), recording.warnings
    content = read_image(upload) if upload.modality == "image" else read_video(upload, 5)
    pictures = [content.image] if upload.modality == "image" else content.frames
    return np.ravel([each.convert("L").resize((16, 12)) for each in pictures]), content.warnings


def test_files_as_people_save_them(outside_media):
    folder = outside_media / "variants"
    for row in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        try:
            seen, warnings = signature(folder / row["media"])
        except Refusal:
            assert row["outcome"].startswith("refuse"), row["media"]
            continue
        assert row["outcome"] != "refuse", row["media"]
        assert row["outcome"] != "refuse_or_warn" or "cut short" in warnings[0], row["media"]
        assert identify(folder / row["media"]).modality == row["modality"]
        if row["same_as"]:
            clean, _ = signature(folder / row["same_as"])
            assert np.corrcoef(seen, clean)[0, 1] > 0.9, row["media"]
