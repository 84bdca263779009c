"""What the model really received, as a result reports it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Span(Frozen):
    """Seconds from the start of the file."""

    start: float
    end: float
    speech: bool
    language: str | None = None


class AudioInfo(Frozen):
    modality: Literal["audio"] = "audio"
    name: str
    seconds: float  # that the model heard, from `start` on
    start: float = 0
    from_video: bool = False  # the file is a video, and this is its sound
    sound_heard: Literal[True] = True  # the same question as `VideoInfo` answers
    language: str | None
    segments: list[Span]


class ImageInfo(Frozen):
    modality: Literal["image"] = "image"
    name: str
    width: int
    height: int
    tiles: int  # a model that tiles an image adds one that shows the whole
    grid: tuple[int, int]  # columns and rows of tiles
    tile_size: tuple[int, int]


class VideoInfo(Frozen):
    modality: Literal["video"] = "video"
    name: str
    width: int
    height: int
    seconds: float
    frames: int
    frame_times: list[float]
    frame_size: tuple[int, int]
    has_sound: bool
    sound_heard: bool = False


MediaInfo = AudioInfo | ImageInfo | VideoInfo


class PromptInfo(Frozen):
    text: str  # special tokens spelt out; a run of one is shortened to `<image>x64`
    tokens: int
    media_tokens: int  # how many of those stand for media


# `idle` has not been used yet. `down` has died, and is not yet running again.
State = Literal["idle", "loading", "ready", "down"]


class ModelInfo(Frozen):
    """What a served model takes."""

    id: str
    limits: dict[str, int]  # files of each modality in one request; a missing key is 0
    takes_prompt: bool
    sees: bool  # if not, a video counts as a recording
    hears: bool
    context_length: int
