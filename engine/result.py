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
    finish_reason: Literal["stop", "length", "blocked"]
    bonus: float = 0  # nats for its hotwords, which `score` includes
    flaw: Literal["loop", "incomplete"] | None = None  # such a beam ranks last, and has no vote


class Beam(Output):
    rank: int
    share: float  # of the probability that the beams cover, for all the beams with this text


class Alternative(Frozen):
    text: str  # empty where the word is absent
    share: float


class Word(Frozen):
    """Its agreement and its alternatives' shares add up to 1."""

    text: str  # without the punctuation and spaces around it
    start: int  # its first character's index in the consensus text
    agreement: float
    alternatives: list[Alternative]  # likeliest first
    confidence: float | None = None  # that it is right; None only in results saved without it
    start_seconds: float | None = None  # on the file's clock, for a transcript
    end_seconds: float | None = None


class Consensus(Frozen):
    """The answer with the fewest expected word errors."""

    text: str
    rank: int | None  # None if a long recording's is not among its beams
    risk: float  # that expected number
    words: list[Word]


class Choice(Frozen):
    text: str
    logprob: float
    probability: float
    share: float  # of the set's total


class ChoiceSet(Frozen):
    found: list[Choice]  # likeliest first
    total: float  # their probabilities' sum
    exact: bool  # every choice was scored
    not_reached: int


class Ranking(Frozen):
    beams: list[Beam]
    greedy: Output
    greedy_rank: int | None  # of the beam with greedy's tokens, if there is one
    greedy_wins: bool  # greedy outranks every beam
    greedy_left_at: int | None  # the step, from 1, at which greedy's path fell out of the beam
    consensus: Consensus
    coverage: float  # the beams' probabilities' sum
    margin: float | None  # nats by which beam 1's text is likelier than any other; can be negative
    choices: ChoiceSet | None  # None unless the request gave some
    rows: int = 0  # beams fed to the model, summed over the steps; greedy is not counted
    search: int | None = None  # the `Step.segment` of the search that found these beams


class Segment(Ranking):
    """One stretch of a long recording that held speech."""

    index: int  # into the recording's spans
    start: float
    end: float


class Timing(Frozen):
    """Seconds on the wall clock. `search` includes any wait for the engine."""

    load: float
    prepare: float
    search: float
    total: float


class _Heading(Frozen):
    """The fields that open a result. Pydantic puts a later base's fields first."""

    model_config = ConfigDict(validate_by_name=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    model: str
    backend: Literal["vllm", "torch"]
    device: str
    dtype: str
    widths: list[int]


class Result(Ranking, _Heading):
    options: dict[str, Any]  # those that the request set
    segments: list[Segment]  # empty unless a recording was cut into several
    media: list[MediaInfo]
    prompt: PromptInfo | None  # None where no search was needed
    warnings: list[str]
    timing: Timing

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
