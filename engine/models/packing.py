"""Passes one file through a model's own processor: its tensors, and the text that stands for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
from num2words import num2words
from PIL import Image, ImageOps
from transformers.models.smolvlm import processing_smolvlm as smolvlm
from transformers.video_utils import VideoMetadata

from engine.errors import Refusal, short_cause
from engine.media.audio import read_audio
from engine.media.image import read_image
from engine.media.speech import is_silent, split_at_pauses
from engine.media.upload import Upload
from engine.media.video import Clip, read_video
from engine.models.table import Traits
from engine.options import Options
from engine.received import AudioInfo, ImageInfo, MediaInfo, Span, VideoInfo

_TILE_TOKENS = 256  # for an image at detail low, where a model has no tiles of its own
_FRAME_TOKENS = {"low": 256, "high": 768}  # for each pair of frames, likewise
_FRAME_PIXELS = 2**20  # above what any processor keeps, so that 4K frames do not fill memory
_AUDIO_TOKENS_A_SECOND = 25
_SHORTEST_AUDIO_SECONDS = 0.2  # less would give the model no token, so it is padded
_THUMBNAIL = (320, 320)
_TEXT_FIELDS = ("input_ids", "attention_mask", "mm_token_type_ids", "pixel_attention_mask")


class Piece(NamedTuple):
    """An `Item` that has no place in a prompt yet."""

    modality: str
    tensors: dict[str, torch.Tensor]
    token_ids: list[int]


@dataclass
class Packed:
    pieces: list[Piece]
    parts: list[tuple[str, str]]  # for `Template.token_ids`
    info: MediaInfo
    warnings: list[str]
    thumbnails: list[Image.Image] = field(default_factory=list)


class Packer:
    def __init__(self, processor: Any, traits: Traits) -> None:
        self._processor, self._traits = processor, traits

    def image(self, upload: Upload, options: Options) -> Packed:
        picture = read_image(upload)
        piece = self._image(upload.name, picture.image, options.detail)
        tiles, size = self._tiles(piece)
        width, height = picture.size
        info = ImageInfo(
            name=upload.name,
            width=width,
            height=height,
            tiles=tiles,
            grid=_grid(max(tiles - 1, 1), width / height),
            tile_size=size,
        )
        thumbnail = ImageOps.contain(picture.image, _THUMBNAIL)
        return Packed([piece], [("image", self._text(piece))], info, picture.warnings, [thumbnail])

    def video(self, upload: Upload, options: Options, most: int) -> Packed:
        """With at most `most` frames."""
        usual = self._traits.frames
        default = range(min(usual[0], most), min(usual[-1], most) + 1)
        clip = read_video(upload, options.frames and min(options.frames, most), _shrunk, default)
        pieces, part = self._clip(upload.name, clip, options.detail)
        info = VideoInfo(
            name=upload.name,
            width=clip.size[0],
            height=clip.size[1],
            seconds=round(clip.seconds, 3),
            frames=len(clip.frames),
            frame_times=clip.times,
            frame_size=self._tiles(pieces[0])[1],
            has_sound=upload.has_sound,
        )
        thumbnails = [ImageOps.contain(frame, _THUMBNAIL) for frame in clip.frames]
        return Packed(pieces, [part], info, clip.warnings, thumbnails)

    def frame_tokens(self, detail: str) -> float:
        """About the most that one frame costs."""
        edge = math.isqrt(_FRAME_PIXELS)
        clip = Clip([Image.new("RGB", (edge, edge))] * 2, [0, 1], 2, (edge, edge), [])
        pieces, _ = self._clip("a frame", clip, detail)
        return sum(len(piece.token_ids) for piece in pieces) / 2

    def audio(self, upload: Upload, options: Options, room: int) -> Packed:
        """The processor would cut a long recording short, so it goes in as consecutive parts."""
        extractor = self._processor.feature_extractor
        rate = extractor.sampling_rate
        recording = read_audio(upload, rate, options.start, options.end)
        samples, warnings = recording.samples, list(recording.warnings)
        if (tokens := int(recording.seconds * _AUDIO_TOKENS_A_SECOND)) > room:
            raise Refusal(
                f"The {recording.seconds:,.0f} s of sound in {upload.name} come to {tokens:,} "
                f"tokens, but the model has room for {room:,}; set start and end, or use Whisper."
            )
        stretches = split_at_pauses(samples, rate, extractor.n_samples)
        if len(stretches) > 1:
            warnings.append(
                f"{upload.name} is longer than the {extractor.n_samples // rate} s that the model "
                f"hears at once, so it was given as {len(stretches)} consecutive recordings."
            )
        spans = [
            Span(
                start=recording.time(stretch.start),
                end=recording.time(stretch.stop),
                speech=not is_silent(samples[stretch], rate),
            )
            for stretch in stretches
        ]
        if not any(span.speech for span in spans):
            warnings.append(
                f"{upload.name} is silent, so anything said about its sound is invented."
            )
        padding = max(int(_SHORTEST_AUDIO_SECONDS * rate) - len(samples), 0)
        pieces = [
            self._process(
                upload.name, "audio", audio=[np.pad(samples[s], (0, padding))], sampling_rate=rate
            )
            for s in stretches
        ]
        seconds = round(recording.seconds, 3)
        info = AudioInfo(
            name=upload.name,
            seconds=seconds,
            start=recording.offset,
            from_video=upload.modality == "video",
            language=None,
            segments=spans,
        )
        return Packed(pieces, [("audio", self._text(piece)) for piece in pieces], info, warnings)

    def _image(self, name: str, image: Image.Image, detail: str) -> Piece:
        settings = dict(self._traits.one_tile) if detail == "low" else {}
        if detail == "low" and self._traits.layout == "patches":
            settings["size"] = _area(self._processor.image_processor, _TILE_TOKENS)
        return self._process(name, "image", images=[image], images_kwargs=settings)

    def _clip(self, name: str, clip: Clip, detail: str) -> tuple[list[Piece], tuple[str, str]]:
        if self._traits.frames_as_images:
            pieces = [self._image(name, frame, "low") for frame in clip.frames]
            return pieces, ("text", _timestamped(clip, [self._text(piece) for piece in pieces]))

        frames, times = list(clip.frames), list(clip.times)
        sizing: dict[str, Any] = {"size": dict(self._processor.image_processor.size)}
        pair = 1
        if self._traits.layout == "patches":
            videos = self._processor.video_processor
            pair = videos.temporal_patch_size
            short = -len(frames) % pair
            frames, times = frames + frames[-1:] * short, times + times[-1:] * short
            bounded = len(frames) if self._traits.bounds_whole_video else 1
            size = _area(videos, _FRAME_TOKENS[detail] * bounded)
            sizing = {"size": size, "cap_pixels_per_frame": False}  # `size` is the only bound
        milliseconds = [round(time * 1000) for time in times]
        about = VideoMetadata(
            len(frames), fps=1000, duration=clip.seconds, frames_indices=milliseconds
        )
        settings = {"video_metadata": [about], "do_sample_frames": False, **sizing}
        piece = self._process(name, "video", videos=[np.stack(frames)], videos_kwargs=settings)
        if self._traits.positions_a_second:
            spacing = (clip.times[-1] - clip.times[0]) / max(len(clip.times) - 1, 1)
            piece.tensors.pop("video_second_per_grid", None)
            piece.tensors["second_per_grid_ts"] = torch.tensor([pair * spacing or 1.0])
        return [piece], ("video", self._text(piece))

    def _process(self, name: str, modality: str, **inputs: Any) -> Piece:
        marker = getattr(self._processor, f"{modality}_token")
        try:
            output = self._processor(
                text=[marker], add_special_tokens=False, return_tensors="pt", **inputs
            )
        except ValueError as error:
            raise Refusal(f"The model cannot take {name}: {short_cause(error)}.") from error
        if "token_type_ids" in output and output["token_type_ids"].any():
            raise Refusal("This model's image tokens attend to later ones, which is not supported.")
        tensors = {
            key: value
            for key, value in output.items()
            if isinstance(value, torch.Tensor) and key not in (*_TEXT_FIELDS, "token_type_ids")
        }
        if self._traits.frames_as_images:  # [1, tiles, ...], which would not join with others
            tensors["pixel_values"] = tensors["pixel_values"].transpose(0, 1)
        return Piece(modality, tensors, output["input_ids"][0].tolist())

    def _text(self, piece: Piece) -> str:
        text: str = self._processor.tokenizer.backend_tokenizer.decode(piece.token_ids, False)
        return text

    def _tiles(self, piece: Piece) -> tuple[int, tuple[int, int]]:
        """How many, and the width and height of each."""
        if self._traits.layout == "patches":
            _, rows, columns = piece.tensors[f"{piece.modality}_grid_thw"][0].tolist()
            edge = self._processor.image_processor.patch_size
            return 1, (columns * edge, rows * edge)
        *tiles, _, height, width = piece.tensors["pixel_values"].shape
        return math.prod(tiles), (width, height)


def _area(processor: Any, tokens: int) -> dict[str, int]:
    """These processors' `edges` are areas."""
    most = tokens * (processor.patch_size * processor.merge_size) ** 2
    return {"shortest_edge": min(processor.size["shortest_edge"], most), "longest_edge": most}


def _shrunk(frame: Image.Image) -> Image.Image:
    scale = math.sqrt(_FRAME_PIXELS / (frame.width * frame.height))
    size = max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)
    return frame if scale >= 1 else frame.resize(size, Image.Resampling.BICUBIC)


def _grid(tiles: int, aspect: float) -> tuple[int, int]:
    shapes = ((columns, tiles // columns) for columns in range(1, tiles + 1) if not tiles % columns)
    return min(shapes, key=lambda shape: abs(math.log(shape[0] / shape[1] / aspect)))


def _timestamped(clip: Clip, frames: Sequence[str]) -> str:
    """The wording that SmolVLM was trained on."""
    duration = timedelta(seconds=int(clip.seconds))
    text = smolvlm.DEFAULT_VIDEO_INTRO.format(
        frame_count=num2words(len(frames)), video_duration=duration
    )
    for time, frame in zip(clip.times, frames, strict=True):
        minutes, seconds = divmod(int(time), 60)
        text += smolvlm.FRAME_TIMESTAMP_MESSAGE.format(timestamp=f"{minutes:02}:{seconds:02}")
        text += frame
    return text + smolvlm.DEFAULT_MEDIA_OUTTRO
