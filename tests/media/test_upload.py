import json
import shutil

import av
import numpy as np
import pytest

from engine import Refusal
from engine.media.audio import read_audio
from engine.media.image import read_image
from engine.media.upload import identify
from engine.media.video import read_video
from tests.media.files import sound_frame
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


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "avi"])
def test_tags_that_are_not_utf8_change_nothing(tmp_path, suffix):
    with av.open(path := tmp_path / f"a.{suffix}", "w") as container:
        picture = container.add_stream("mpeg4", 1, width=32, height=32)
        sound = container.add_stream("libmp3lame", 48000, layout="mono")
        for part in (container, picture, sound):
            part.metadata.update(title="Caf###")
        container.mux([*picture.encode(av.VideoFrame(32, 32)), *picture.encode()])
        container.mux([*sound.encode(sound_frame(np.zeros(48000), 48000)), *sound.encode()])

    def read():
        upload = identify(path)
        return read_video(upload, 1), read_audio(upload, 16000).samples.tolist()

    clean, expected = path.read_bytes(), read()
    assert b"Caf###" in clean
    path.write_bytes(clean.replace(b"Caf###", b"Caf\xe9\xff\xfe"))
    assert read() == expected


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
