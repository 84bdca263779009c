"""What a request returns. `Result.to_dict()` is the JSON of every interface."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Output(_Frozen):
    """One decoded sequence. `token_ids` ends with the stop token, if it reached one."""

    text: str
    token_ids: list[int]
    token_logprobs: list[float]
    logprob: float
    score: float
    finish_reason: Literal["stop", "length"]


class Beam(Output):
    rank: int


class Segment(_Frozen):
    start: float
    end: float
    speech: bool


class AudioInfo(_Frozen):
    modality: Literal["audio"] = "audio"
    name: str
    seconds: float
    language: str | None
    segments: list[Segment]


class ImageInfo(_Frozen):
    modality: Literal["image"] = "image"
    name: str
    width: int
    height: int
    tiles: int
    tile_size: int


class VideoInfo(_Frozen):
    modality: Literal["video"] = "video"
    name: str
    width: int
    height: int
    seconds: float
    frames: int
    frame_times: list[float]
    tile_size: int
    has_sound: bool
    sound_heard: bool = False


MediaInfo = AudioInfo | ImageInfo | VideoInfo


class Timing(_Frozen):
    """Seconds on the wall clock. `search` includes any wait for the engine."""

    load: float
    prepare: float
    search: float
    total: float


class Result(_Frozen):
    schema_version: Literal[1] = Field(default=1, serialization_alias="schema")
    model: str
    backend: Literal["vllm", "torch"]
    device: str
    dtype: str
    widths: list[int]
    beams: list[Beam]
    greedy: Output
    greedy_rank: int | None  # of the beam with greedy's tokens, if there is one
    greedy_wins: bool  # greedy outranks every beam
    media: list[MediaInfo]
    warnings: list[str]
    timing: Timing

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
