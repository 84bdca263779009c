import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import soundfile
from PIL import Image

from engine import Refusal
from engine.limits import Limits
from engine.media.audio import read_audio
from engine.media.image import read_image
from engine.media.upload import identify
from engine.media.video import read_video
from tests.media.files import write_talkie, write_video
from tests.oracles import IMAGE, SPEECH, VIDEO

# Reads each file with 400 MB and 20 s of CPU to spare, and prints its refusal.
CAPPED = """
import resource, sys, time, psutil
from engine import Refusal
from engine.media import audio, image, upload, video
readers = {
    "audio": lambda file: audio.read_audio(file, 16000),
    "image": image.read_image,
    "video": lambda file: video.read_video(file, 4),
}
resource.setrlimit(resource.RLIMIT_DATA, [psutil.Process().memory_info().data + 400 * 10**6] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [int(time.process_time()) + 20] * 2)
for path in sys.argv[1:]:
    try:
        file = upload.identify(path)
        print(readers[file.modality](file).warnings)
    except Refusal as refusal:
        print(refusal)
"""


def read(path, limits):
    upload = identify(path, Limits.parse(limits))
    if upload.modality == "audio":
        return read_audio(upload, 16000)
    return read_image(upload) if upload.modality == "image" else read_video(upload, 2)


@pytest.mark.parametrize(
    ("path", "limits", "cause"),
    [
        (SPEECH, "megabytes=0.01", "over the limit of 0.01 MB"),
        (SPEECH, "minutes=0.02", "longer than the limit of 0.02 minutes"),
        (VIDEO, "minutes=0.01", "longer than the limit of 0.01 minutes"),
        (VIDEO, "megapixels=0.01", r"is \d+ x \d+ pixels, over the limit of 0.01 megapixels"),
        (IMAGE, "megapixels=0.01", r"is \d+ x \d+ pixels, over the limit of 0.01 megapixels"),
    ],
)
def test_the_operator_sets_each_limit(path, limits, cause):
    assert not read(path, None).warnings
    with pytest.raises(Refusal, match=cause):
        read(path, limits)


def test_the_defaults_are_above_real_use():
    limits = Limits()
    assert (limits.megabytes > 500, limits.minutes > 120, limits.megapixels > 100) == (True,) * 3


def png_claiming(path, width, height):
    Image.new("RGB", (8, 8)).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">2I", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


def test_a_raised_limit_is_not_overruled_by_pillows(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    path = png_claiming(tmp_path / "a.png", 25000, 20000)
    assert identify(path, Limits(megapixels=500)).modality == "image"


def wav_claiming(path, rate, length):
    soundfile.write(path, np.zeros(length), 8000)
    data = bytearray(path.read_bytes())
    data[24:32] = struct.pack("<2I", rate, 2 * rate)
    path.write_bytes(data)
    return path


def flac_claiming_a_second(path):
    """Four hours of silence, in a few kilobytes."""
    soundfile.write(path, np.zeros(4 * 3600 * 100), 100)
    data = bytearray(path.read_bytes())
    data[22:26] = struct.pack(">I", 100)
    path.write_bytes(data)
    return path


def mkv_claiming_a_second(path):
    data = bytearray(write_video(path, [0, 1, 30 * 4 * 3600]).read_bytes())
    struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, 1000)
    path.write_bytes(data.replace(b"04:00:00", b"00:00:01"))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_refusals_fit_a_cap_on_memory_and_time_even_where_a_header_lies(tmp_path):
    with (huge := tmp_path / "huge.wav").open("wb") as file:
        file.truncate(3 * 10**9)
    causes = {
        huge: "3,000.0 MB, over the limit of 2,000 MB",
        png_claiming(tmp_path / "large.png", 12000, 12000): "120 megapixels",
        png_claiming(tmp_path / "vast.png", 10**6, 10**6): "120 megapixels",
        png_claiming(tmp_path / "hollow.png", 6000, 6000): "cut-short image",
        wav_claiming(tmp_path / "slow.wav", 1, 10**6): "180 minutes",
        wav_claiming(tmp_path / "fast.wav", 10**9, 10**6): "its rate is 1,000,000,000 Hz",
        flac_claiming_a_second(tmp_path / "a.flac"): "180 minutes",
        mkv_claiming_a_second(tmp_path / "a.mkv"): "180 minutes",
    }
    run = subprocess.run([sys.executable, "-c", CAPPED, *causes], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    for line, cause in zip(run.stdout.splitlines(), causes.values(), strict=True):
        assert cause in line


def test_a_gap_counts_towards_the_length(tmp_path):
    path = write_talkie(tmp_path / "a.mkv", {0: np.zeros(800), 10**7: np.zeros(800)}, 8000)
    with pytest.raises(Refusal, match="180 minutes"):
        read_audio(identify(path), 16000)


def test_a_frame_larger_than_its_header_says(tmp_path):
    data = bytearray(write_video(path := tmp_path / "a.mp4", [0], size=(640, 480)).read_bytes())
    struct.pack_into(">2H", data, data.rindex(b"avc1") + 28, 16, 16)
    path.write_bytes(data)
    with pytest.raises(Refusal, match="640 x 480 pixels"):
        read(path, "megapixels=0.1")
