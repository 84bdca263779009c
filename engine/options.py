"""The options of a request. Python, the command line, the page and the API all derive from here."""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from engine.errors import Refusal
from engine.search.schedule import MAX_STEPS, parse_widths

MAX_PROMPT_CHARACTERS = 200_000
MAX_REGEX_CHARACTERS, MAX_SCHEMA_CHARACTERS = 5_000, 50_000
MAX_CHOICE_WIDTH = 64  # by default, with choices

# What TensorRT-LLM, vLLM and transformers call the widths.
WIDTH_ALIASES = ("beam_width_array", "beam_width", "num_beams")

_WHOLE_ANSWER = "each decides the whole answer"
_CLASHES = {
    ("choices", "regex"): _WHOLE_ANSWER,
    ("choices", "json_schema"): _WHOLE_ANSWER,
    ("regex", "json_schema"): _WHOLE_ANSWER,
    ("choices", "prefix"): "start each choice with the prefix instead",
    ("choices", "banned_words"): "leave those choices out instead",
    ("choices", "stop"): "a choice is always scored to its end",
    ("regex", "stop"): "the pattern decides where a beam ends",
    ("json_schema", "stop"): "the schema decides where a beam ends",
}

BackendName = Literal["auto", "vllm", "torch"]
DtypeName = Literal["auto", "float32", "bfloat16", "float16"]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _early_stopping(value: object) -> object:
    modes = {"true": True, "false": False, "never": "never"}
    if str(value).lower() not in modes:
        raise ValueError("Input should be true, false or never")
    return modes[str(value).lower()]


def _texts(most: int, characters: int, strip: bool = True) -> BeforeValidator:
    """Reads a list of texts, or a lone one. Repeats are dropped."""

    def read(value: object) -> tuple[str, ...]:
        if value == "":
            return ()
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > most:
            raise ValueError(f"Input holds {len(items):,} texts, and the limit is {most:,}")
        if any(isinstance(item, bool) or not isinstance(item, str | int | float) for item in items):
            raise ValueError("Input should be a text or a list of texts")
        texts = [str(item).strip() if strip else str(item) for item in items]
        if not all(texts):
            raise ValueError(f"Input holds a blank text, at position {texts.index('') + 1}")
        if (size := sum(map(len, texts))) > characters:
            raise ValueError(f"Input holds {size:,} characters, and the limit is {characters:,}")
        if re.search(r"[\ud800-\udfff]", "".join(texts)):
            raise ValueError("Input should be valid Unicode")
        return tuple(dict.fromkeys(texts))

    return BeforeValidator(read)


def _schema(value: object) -> object:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    try:
        text = value if isinstance(value, str) else json.dumps(value)
        if len(text) > MAX_SCHEMA_CHARACTERS:
            raise ValueError(f"Input should have at most {MAX_SCHEMA_CHARACTERS:,} characters")
        schema = json.loads(text)
    except (json.JSONDecodeError, TypeError, RecursionError) as error:
        raise ValueError(f"Input is not JSON ({error})") from error
    if not isinstance(schema, dict):
        raise ValueError('Input should be a JSON object, such as {"type": "integer"}')
    return schema


_Words = Annotated[tuple[str, ...], _texts(1000, 50_000)]
_Blankable = BeforeValidator(lambda value: None if value == "" else value)
_Number = BeforeValidator(_not_boolean)


class Options(BaseModel):
    """What a user can set for one request. An option for another modality has no effect."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    prompt: str = Field(
        default="",
        max_length=MAX_PROMPT_CHARACTERS,
        description="What to ask about the files; with none, the whole input. For Whisper, the "
        "text that came before, or a glossary.",
    )
    widths: Annotated[tuple[int, ...], BeforeValidator(parse_widths)] = Field(
        default=(8,),
        description="Beams kept after each token; the last width repeats. 16x3,4 is 16,16,16,4.",
    )
    max_tokens: Annotated[int | None, _Number] = Field(
        default=None,
        ge=1,
        description="The most tokens to generate. Default: 64, or all that Whisper has room for.",
    )
    length_penalty: Annotated[float, _Number] = Field(
        default=1.0,
        ge=-10,
        le=10,
        description="Score = logprob / length ** this. Higher favours length.",
    )
    early_stopping: Annotated[bool | Literal["never"], BeforeValidator(_early_stopping)] = Field(
        default=False,
        description="Once enough beams have finished: true stops at once, false when no live "
        "beam beats them now, never when none ever could.",
    )
    plain: bool = Field(
        default=False,
        description="The textbook search, as in transformers: no guard against loops, dropped "
        "speech or words for noise.",
    )
    language: str | None = Field(
        default=None,
        description="The spoken language, as a code or name (en, German). Default: detect.",
    )
    task: Literal["transcribe", "translate"] | None = Field(
        default=None,
        description="For Whisper. translate writes English; either one sends a video to a model "
        "that hears it. Default: transcribe.",
    )
    start: Annotated[float | None, _Number] = Field(
        default=None, ge=0, description="The second at which to start listening. Default: 0."
    )
    end: Annotated[float | None, _Number] = Field(
        default=None,
        gt=0,
        description="The second at which to stop listening. Default: the file's end.",
    )
    detail: Literal["low", "high"] = Field(
        default="low",
        description="low shows the model each image as one tile; high, as its processor would.",
    )
    frames: Annotated[int | None, _Number] = Field(
        default=None,
        ge=1,
        description="Frames taken from each video. Default: about one a second.",
    )
    distinct: bool = Field(
        default=False, description="Beams that spell the same words do not each take a slot."
    )
    choices: Annotated[tuple[str, ...], _texts(100_000, 2_000_000)] = Field(
        default=(), description="The only answers allowed, ranked by their exact probability."
    )
    regex: Annotated[str | None, _Blankable] = Field(
        default=None,
        max_length=MAX_REGEX_CHARACTERS,
        description="A regular expression that the whole of every beam matches.",
    )
    json_schema: Annotated[str | dict[str, Any] | None, BeforeValidator(_schema)] = Field(
        default=None, description="A JSON schema that every beam obeys."
    )
    prefix: str = Field(
        default="",
        max_length=MAX_PROMPT_CHARACTERS,
        description="Text that every beam starts with.",
    )
    hotwords: _Words = Field(default=(), description="Words or phrases to favour in the search.")
    hotword_boost: Annotated[float, _Number] = Field(
        default=3.0,
        ge=0,
        le=50,
        description="How much each token of a hotword is favoured, in nats.",
    )
    banned_words: _Words = Field(default=(), description="Words or phrases that no beam may use.")
    stop: Annotated[tuple[str, ...], _texts(64, 10_000, strip=False)] = Field(
        default=(), description="Texts that end a beam, and stay in it."
    )
    min_tokens: Annotated[int, _Number] = Field(
        default=0, ge=0, description="The fewest tokens before a beam may end."
    )
    no_repeat_ngram_size: Annotated[int, _Number] = Field(
        default=0,
        ge=0,
        le=MAX_STEPS,
        description="No run of this many tokens occurs twice in a beam. 0 is off.",
    )
    diversity_rate: Annotated[float, _Number] = Field(
        default=0.0,
        ge=0,
        le=100,
        description="A bonus, in nats, for each rank that a beam lies below the best.",
    )
    margin: Annotated[float | None, _Number] = Field(
        default=None,
        gt=0,
        description="Drop beams that fall this many nats behind the best. Default: none.",
    )
    model: str | None = Field(
        default=None, description="Which of the served models to use. Default: the upload decides."
    )

    @model_validator(mode="after")
    def _refuse_clashes(self) -> Self:
        for names, reason in _CLASHES.items():
            if all(getattr(self, name) not in (None, "", ()) for name in names):
                raise Refusal(f"{' and '.join(names)} cannot be used together: {reason}.")
        return self

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Options":
        """Check users' values, where None means the default, and refuse the first bad one."""
        for name in values:
            if name not in cls.model_fields and name not in WIDTH_ALIASES:
                raise Refusal(_unknown_option(str(name)))
        given = _without_aliases(values)
        try:
            options = cls(**given)
            if options.choices and "widths" not in given:  # enough for an exact ranking
                width = min(len(options.choices), MAX_CHOICE_WIDTH)
                return options.model_copy(update={"widths": (width,)})
            return options
        except ValidationError as error:
            problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), Refusal):
            raise cause
        reason = problem["msg"].removeprefix("Value error, ")
        reason = "it" + reason[reason.index(" ") :]
        raise Refusal(f"{problem['loc'][0]} cannot be {problem['input']!r:.40}: {reason}.")


def _without_aliases(values: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in values.items() if value is not None}
    schedules = {n: parse_widths(given.pop(n)) for n in ("widths", *WIDTH_ALIASES) if n in given}
    if len(set(schedules.values())) > 1:
        raise Refusal(f"The widths are given twice, as {' and '.join(schedules)}.")
    return given | {"widths": schedules.popitem()[1]} if schedules else given


def show_default(name: str) -> str:
    """An option's default, as a user would type it."""
    default = Options.model_fields[name].default
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()


def _unknown_option(name: str) -> str:
    known = list(Options.model_fields)
    if close := difflib.get_close_matches(name, [*known, *WIDTH_ALIASES], n=1):
        return f"There is no option {name!r:.40}; did you mean {close[0]}?"
    return f"There is no option {name!r:.40}; the options are {', '.join(known)}."
