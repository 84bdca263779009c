"""The options of a request. Python, the command line, the page and the API all derive from here."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from engine.errors import Refusal
from engine.search.schedule import parse_widths

MAX_PROMPT_CHARACTERS = 200_000

BackendName = Literal["auto", "vllm", "torch"]
DtypeName = Literal["auto", "float32", "bfloat16", "float16"]

DEFAULT_MODELS = ("openai/whisper-tiny", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct")


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _early_stopping(value: object) -> object:
    modes = {"true": True, "false": False, "never": "never"}
    if str(value).lower() not in modes:
        raise ValueError("Input should be true, false or never")
    return modes[str(value).lower()]


_Number = BeforeValidator(_not_boolean)


class Options(BaseModel):
    """What a user can set for one request. An option for another modality has no effect."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    prompt: str = Field(
        "",
        max_length=MAX_PROMPT_CHARACTERS,
        description="What to ask about the images or video. With no file, the whole input.",
    )
    widths: Annotated[tuple[int, ...], BeforeValidator(parse_widths)] = Field(
        (4, 8),
        description="Beams kept after each token; the last width repeats. 16x3,4 is 16,16,16,4.",
    )
    max_tokens: Annotated[int | None, _Number] = Field(
        None,
        ge=1,
        description="The most tokens to generate. Default: 64, or all that Whisper has room for.",
    )
    length_penalty: Annotated[float, _Number] = Field(
        1.0, ge=-10, le=10, description="Score = logprob / length ** this. Higher favours length."
    )
    early_stopping: Annotated[bool | Literal["never"], BeforeValidator(_early_stopping)] = Field(
        False,
        description="Once enough beams have finished: true stops at once, false when no live "
        "beam beats them now, never when none ever could.",
    )
    language: str | None = Field(
        None, description="The spoken language, as a code or name (en, German). Default: detect."
    )
    task: Literal["transcribe", "translate"] | None = Field(
        None,
        description="For Whisper. translate writes English; either one sends a video to a model "
        "that hears it. Default: transcribe.",
    )
    start: Annotated[float | None, _Number] = Field(
        None, ge=0, description="The second at which to start listening. Default: 0."
    )
    end: Annotated[float | None, _Number] = Field(
        None, gt=0, description="The second at which to stop listening. Default: the file's end."
    )
    detail: Literal["low", "high"] = Field(
        "low", description="low shows the model one tile for each image; high, up to 17."
    )
    frames: Annotated[int | None, _Number] = Field(
        None, ge=1, description="Frames taken from each video. Default: one a second, from 4 to 8."
    )
    distinct: bool = Field(
        False, description="Beams that spell the same words do not each take a slot."
    )
    choices: tuple[str, ...] = Field(
        (), description="The only answers allowed, ranked by their exact probability."
    )
    regex: str | None = Field(None, description="A regular expression that every beam matches.")
    json_schema: str | dict[str, Any] | None = Field(
        None, description="A JSON schema that every beam obeys."
    )
    prefix: str = Field("", description="Text that every beam starts with.")
    hotwords: tuple[str, ...] = Field((), description="Words or phrases to favour in the search.")
    hotword_boost: Annotated[float, _Number] = Field(
        2.0, ge=0, le=50, description="How much each token of a hotword is favoured, in nats."
    )
    banned_words: tuple[str, ...] = Field((), description="Words or phrases that no beam may use.")
    stop: tuple[str, ...] = Field((), description="Texts that end a beam.")
    min_tokens: Annotated[int, _Number] = Field(
        0, ge=0, description="The fewest tokens before a beam may end."
    )
    no_repeat_ngram_size: Annotated[int, _Number] = Field(
        0, ge=0, description="No run of this many tokens occurs twice in a beam. 0 is off."
    )
    diversity_rate: Annotated[float, _Number] = Field(
        0.0, ge=0, le=100, description="Favours the children of lower-ranked beams, by this a rank."
    )
    margin: Annotated[float | None, _Number] = Field(
        None,
        gt=0,
        description="Drop beams that fall this many nats behind the best. Default: none.",
    )
    model: str | None = Field(
        None, description="Which of the served models to use. Default: the upload decides."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Options":
        """Check users' values, where None means the default, and refuse the first bad one."""
        for name in values:
            if name not in cls.model_fields:
                raise Refusal(_unknown_option(str(name)))
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), Refusal):
            raise cause
        reason = problem["msg"].removeprefix("Value error, ")
        reason = "it" + reason[reason.index(" ") :]
        raise Refusal(f"{problem['loc'][0]} cannot be {problem['input']!r:.40}: {reason}.")


def show_default(name: str) -> str:
    """An option's default, as a user would type it."""
    default = Options.model_fields[name].default
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()


def _unknown_option(name: str) -> str:
    known = list(Options.model_fields)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"There is no option {name!r:.40}; did you mean {close[0]}?"
    return f"There is no option {name!r:.40}; the options are {', '.join(known)}."
