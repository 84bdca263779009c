"""Tells what a file is by its content. Names and extensions are often wrong."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import av
import pi_heif
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream
from PIL import Image, UnidentifiedImageError

from engine.errors import Refusal
from engine.limits import Limits

pi_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # it is refused instead

Modality = Literal["audio", "image", "video"]

_DEFAULT_LIMITS = Limits()

# Both libraries also know formats that run a program or name other files: PostScript, playlists.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "AVIF", "TIFF", "BMP", "JPEG2000", "PPM")
_CONTAINERS = "wav,w64,mp3,flac,ogg,aac,ac3,aiff,amr,au,caf,wv,mov,matroska,avi,asf,flv,mpeg,mpegts"


@dataclass(frozen=True)
class Upload:
    path: Path
    modality: Modality
    has_sound: bool
    limits: Limits

    @property
    def name(self) -> str:
        return _shown(self.path)


def identify(file: str | os.PathLike[str], limits: Limits = _DEFAULT_LIMITS) -> Upload:
    """Read only the header."""
    path = Path(file).absolute()
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on an overlong name)
        problem = "is a folder, not a file" if os.path.isdir(path) else "does not exist"  # noqa: PTH112
        raise Refusal(f"{_shown(path)} {problem}.")
    if not os.access(path, os.R_OK):
        raise Refusal(f"{_shown(path)} cannot be read: permission denied.")
    size = path.stat().st_size
    if size == 0:
        raise Refusal(f"{_shown(path)} is empty.")
    if size > limits.megabytes * 1e6:
        raise Refusal(
            f"{_shown(path)} is {size / 1e6:,.1f} MB, over the limit of {limits.megabytes:,g} MB."
        )

    upload = Upload(path, "image", has_sound=False, limits=limits)
    try:
        with open_image(upload):
            return upload
    except _NotAnImageError:
        pass
    with open_container(upload) as container:
        has_sound = bool(container.streams.audio)
        if (stream := video_stream(container)) is not None:
            if stream.cctx:
                _check_pixels(upload, stream.cctx.width, stream.cctx.height)
            return Upload(path, "video", has_sound, limits)
    if not has_sound:
        raise Refusal(f"{_shown(path)} has neither a sound track nor a video track.")
    return Upload(path, "audio", has_sound, limits)


class _NotAnImageError(Exception):
    pass


@contextmanager
def open_image(upload: Upload) -> Iterator[Image.Image]:
    """Pillow's errors, while opening or later while decoding, become refusals."""
    path, megapixels = upload.path, upload.limits.megapixels
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is for the whole process
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(megapixels * 1e6))
    try:
        # Given a path, Pillow maps a raw TIFF into memory and garbles one that is stored sideways.
        with path.open("rb") as file, Image.open(file, formats=_IMAGE_FORMATS) as image:
            _check_pixels(upload, *image.size)
            yield image
    except Refusal:
        raise
    except UnidentifiedImageError:
        raise _NotAnImageError from None
    except Image.DecompressionBombError:
        raise Refusal(f"{upload.name} is over the limit of {megapixels:g} megapixels.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError) as error:
        raise Refusal(f"{upload.name} is a damaged or cut-short image.") from error


@contextmanager
def open_container(upload: Upload) -> Iterator[InputContainer]:
    """FFmpeg's errors, while opening or later while decoding, become refusals."""
    problem = "is not an audio, image or video file that can be read, or it is cut short"
    # FFmpeg gets a descriptor: it has no name to go by, and no protocol that opens anything else.
    with upload.path.open("rb") as file:
        options = {
            "fd": str(file.fileno()),
            "protocol_whitelist": "fd",
            "format_whitelist": _CONTAINERS,
        }
        try:
            with av.open("fd:", container_options=options) as container:
                problem = "is damaged or cut short"
                yield container
        except av.FFmpegError as error:
            raise Refusal(f"{upload.name} {problem}.") from error


def demux(container: InputContainer, stream: Stream) -> Iterator[Any]:
    """After the last packet, PyAV also tries to flush any track that began midway, and fails."""
    with suppress(IndexError):
        yield from container.demux(stream)


def video_stream(container: InputContainer) -> VideoStream | None:
    """The first video stream that is not an audio file's cover art."""
    streams = container.streams.video
    return next((s for s in streams if not s.disposition & Disposition.attached_pic), None)


def _check_pixels(upload: Upload, width: int, height: int) -> None:
    if width * height > upload.limits.megapixels * 1e6:
        raise Refusal(
            f"{upload.name} is {width} x {height} pixels, "
            f"over the limit of {upload.limits.megapixels:g} megapixels."
        )


def check_codec(upload: Upload, stream: Stream) -> None:
    if not stream.cctx:
        raise Refusal(f"{upload.name} has {stream.type} in a codec that cannot be decoded.")


def check_length(upload: Upload, seconds: float) -> None:
    """Encoders pad, so a second over is let through."""
    if seconds > upload.limits.minutes * 60 + 1:
        raise Refusal(
            f"{upload.name} is longer than the limit of {upload.limits.minutes:g} minutes."
        )


def cut_short_warning(upload: Upload, declared: float, held: float) -> list[str]:
    if held >= declared - max(0.3, 0.01 * declared):
        return []
    return [f"{upload.name} seems cut short: it declares {declared:.1f} s but holds {held:.1f} s."]


def _shown(path: Path) -> str:
    return "".join(c if c.isprintable() else "?" for c in path.name or str(path))
