import numpy as np
import pytest
from PIL import Image, ImageOps

from engine import Refusal
from engine.media.image import read_image
from engine.media.upload import identify
from tests.media.files import write_heic

# White, with a black top-left corner.
CLEAN = Image.new("L", (96, 48), 255)
CLEAN.paste(0, (0, 0, 32, 16))

SIDEWAYS = Image.Exif()
SIDEWAYS[0x0112] = 6


def transparent():
    image = Image.new("RGBA", CLEAN.size, (0, 0, 0, 0))
    image.putalpha(CLEAN.point(lambda value: 255 - value))
    return image


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (CLEAN.rotate(90, expand=True), {"format": "JPEG", "exif": SIDEWAYS}),
        (CLEAN.rotate(90, expand=True), {"format": "TIFF", "exif": SIDEWAYS}),
        (CLEAN.convert("CMYK"), {"format": "JPEG"}),
        (transparent(), {"format": "PNG"}),
        (transparent(), {"format": "WEBP"}),
        (Image.fromarray(np.asarray(CLEAN).astype(np.uint16) * 250 + 900), {"format": "PNG"}),
        (Image.fromarray(np.asarray(CLEAN).astype("f") / 255), {"format": "TIFF"}),
        (CLEAN.convert("P"), {"format": "GIF"}),
        (CLEAN.convert("RGB"), {"format": "AVIF"}),
        (transparent().convert("LA"), {"format": "PNG"}),
        (transparent().quantize(), {"format": "PNG"}),
        (Image.fromarray(np.asarray(CLEAN).astype(">u2") * 250 + 900), {"format": "TIFF"}),
        (Image.fromarray(np.asarray(CLEAN).astype(np.uint16) * 4), {"format": "PNG"}),
    ],
    ids=[
        "EXIF",
        "EXIF TIFF",
        "CMYK",
        "alpha",
        "alpha WebP",
        "16-bit",
        "float",
        "palette",
        "AVIF",
        "grey alpha",
        "palette alpha",
        "16-bit TIFF",
        "10-bit",
    ],
)
def test_an_image_reads_as_a_person_sees_it(tmp_path, image, options):
    image.save(path := tmp_path / "upload", **options)
    picture = read_image(identify(path))
    assert (picture.size, picture.image.mode, picture.warnings) == (CLEAN.size, "RGB", [])
    assert np.abs(np.asarray(picture.image.convert("L"), int) - np.asarray(CLEAN)).mean() < 6


def test_a_phones_heic_is_whole_and_upright(tmp_path):
    upright = CLEAN.resize((256, 128))
    picture = read_image(identify(write_heic(tmp_path / "IMG_1.jpg", upright)))
    assert (picture.size, picture.warnings) == (upright.size, [])
    assert np.abs(np.asarray(picture.image.convert("L"), int) - np.asarray(upright)).mean() < 6


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows_own(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    CLEAN.save(path := tmp_path / "a.png", exif=exif)
    expected, picture = ImageOps.exif_transpose(Image.open(path)), read_image(identify(path))
    assert (picture.size, picture.image.convert("L").tobytes()) == (
        expected.size,
        expected.tobytes(),
    )


def test_further_frames_are_not_dropped_in_silence(tmp_path):
    CLEAN.save(path := tmp_path / "a.gif", append_images=[CLEAN.rotate(180)], save_all=True)
    assert "2 frames" in read_image(identify(path)).warnings[0]


def test_a_large_photo_is_reduced_but_keeps_more_than_the_model_uses(tmp_path):
    CLEAN.resize((9000, 4500)).save(path := tmp_path / "a.jpg")
    picture = read_image(identify(path))
    assert picture.size == (9000, 4500)
    assert 2048 <= picture.image.width <= 4096


def test_a_cut_image_is_refused(tmp_path):
    Image.effect_noise((200, 200), 50).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(Refusal, match=r"a\.jpg is a damaged or cut-short image"):
        read_image(identify(path))
