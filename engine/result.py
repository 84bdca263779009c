"""What a request returns. `Result.to_dict()` is the JSON of every interface."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from engine.received import Frozen, MediaInfo, PromptInfo


class Output(Frozen):
    """One decoded sequence. `token_ids` ends with the stop token, if it reached one."""

    text: str
    token_ids: list[int]
    token_texts: list[str]  # what each token adds to the text
    token_logprobs: list[float]
    logprob: float
    score: float
    finish_reason: Literal["stop", "length"]


class Beam(Output):
    rank: int


class Ranking(Frozen):
    beams: list[Beam]
    greedy: Output
    greedy_rank: int | None  # of the beam with greedy's tokens, if there is one
    greedy_wins: bool  # greedy outranks every beam


class Segment(Ranking):
    """One stretch of a long recording that held speech."""

    index: int  # into the recording's spans; the same as `Step.segment`
    start: float
    end: float


class Timing(Frozen):
    """Seconds on the wall clock. `search` includes any wait for the engine."""

    load: float
    prepare: float
    search: float
    total: float


class Result(Ranking):
    model_config = ConfigDict(validate_by_name=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    model: str
    backend: Literal["vllm", "torch"]
    device: str
    dtype: str
    widths: list[int]
    options: dict[str, Any]  # those that the request set
    segments: list[Segment]  # empty unless a recording was cut into several
    media: list[MediaInfo]
    prompt: PromptInfo | None  # None where no search was needed
    warnings: list[str]
    timing: Timing

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
