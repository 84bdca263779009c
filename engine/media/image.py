"""Images as a person sees them: upright, on white, in 8-bit RGB."""

from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps

from engine.media.upload import Upload, open_image

# Twice what a processor keeps. A larger image is reduced first, by a whole factor, which is quick.
LARGE_EDGE = 4096


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    size: tuple[int, int]  # upright, before any reduction
    warnings: list[str]


def read_image(upload: Upload) -> Picture:
    with open_image(upload.path) as file:
        warnings = []
        # A phone's JPEG (MPO) holds further frames that are only previews or gain maps.
        if file.format != "MPO" and (frames := getattr(file, "n_frames", 1)) > 1:
            warnings.append(f"{upload.name} has {frames} frames; the model saw only the first.")
        sideways = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        size = (file.height, file.width) if sideways and file.format != "TIFF" else file.size
        if max(file.size) > LARGE_EDGE:
            scale = LARGE_EDGE / 2 / max(file.size)
            file.draft("RGB", (max(int(file.width * scale), 1), max(int(file.height * scale), 1)))
        ImageOps.exif_transpose(file, in_place=True)
        return Picture(reduce(_to_rgb(file)), size, warnings)


def reduce(image: Image.Image) -> Image.Image:
    longest = max(image.size)
    return image.reduce(longest // (LARGE_EDGE // 2)) if longest > LARGE_EDGE else image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
