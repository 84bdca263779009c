"""The requests that run with one click."""

from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the files inside the package.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent / "assets"


def _example(label: str, file: str, modality: str, **options: Any) -> dict[str, Any]:
    return {"label": label, "file": file, "modality": modality, "options": options}


EXAMPLES = [
    _example("Speech", "train.flac", "audio", widths="4,8,16"),
    _example("Long speech", "story.ogg", "audio", widths="4"),
    _example("Image", "house.png", "image", widths="4,8"),
    _example("Video", "ball.mp4", "video", widths="4,8"),
]

PRESETS = {"Constant": "8", "Widening": "4,8,16", "Narrowing": "16x4,8x4,4", "20,40,60": "20,40,60"}
