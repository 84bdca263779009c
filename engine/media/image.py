"""Images as a person sees them: upright, on white, in 8-bit RGB."""

from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from engine.media.upload import Upload, open_image

# Twice what a processor keeps. A larger image is reduced first, by a whole factor, which is quick.
LARGE_EDGE = 4096

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    size: tuple[int, int]  # upright, before any reduction
    warnings: list[str]


def read_image(upload: Upload) -> Picture:
    with open_image(upload) as file:
        warnings = []
        # A phone's JPEG (MPO) holds further frames that are only previews or gain maps.
        if file.format != "MPO" and (frames := getattr(file, "n_frames", 1)) > 1:
            warnings.append(f"{upload.name} has {frames} frames; the model saw only the first.")
        width, height = file.size
        if max(file.size) > LARGE_EDGE:
            scale = LARGE_EDGE / 2 / max(file.size)
            file.draft("RGB", (max(int(file.width * scale), 1), max(int(file.height * scale), 1)))
        image = _on_white(reduce(_to_8_bits(file)))
        # Not `exif_transpose`, which fails on a photo with any ill-typed tag.
        orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    size = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
    return Picture(image, size, warnings)


def reduce(image: Image.Image) -> Image.Image:
    longest = max(image.size)
    return image.reduce(longest // (LARGE_EDGE // 2)) if longest > LARGE_EDGE else image


def _to_8_bits(image: Image.Image) -> Image.Image:
    """In a mode that can be reduced. A large image is not copied more than it must be."""
    if image.mode.startswith("I"):  # grey of 8, 10, 12, 14 or 16 bits, which Pillow would clip
        levels = np.asarray(image).clip(min=0)
        bits = max(8, (int(levels.max()).bit_length() + 1) // 2 * 2)
        image = Image.fromarray((levels >> bits - 8).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")
