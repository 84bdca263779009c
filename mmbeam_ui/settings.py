"""The operator's settings. Each field is a flag and a variable: `--upload-hours` and
`MMBEAM_UPLOAD_HOURS`. The flag wins."""

import argparse
import difflib
import json
import os
import re
from contextlib import suppress
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from engine import Refusal
from engine.limits import Limits
from engine.options import BackendName, DtypeName

_SWITCHES = (bool, bool | None)


def _entries(value: str | list[str], separator: str) -> list[str]:
    """From a flag that may be repeated, or from a variable's one text."""
    texts = [value] if isinstance(value, str) else value
    return [entry for text in texts for entry in re.split(separator, text.strip()) if entry]


def _models(value: str | list[str]) -> list[str]:
    return _entries(value, r"[,\s]+") if isinstance(value, str) else value


def _limits(value: str | list[str]) -> Limits:
    return Limits.parse(",".join(_entries(value, ",")))


def _accounts(value: str | list[str]) -> dict[str, str]:
    pairs = [entry.partition(":")[::2] for entry in _entries(value, r"\s+")]
    if not pairs or not all(map(all, pairs)):
        raise Refusal("Each login must be NAME:PASSWORD, with no space in either.")
    return dict(pairs)


def _engine_arguments(value: str | list[str]) -> dict[str, Any]:
    arguments = {}
    for entry in _entries(value, r"[,\s]+(?=[\w-]+=)"):
        name, _, text = entry.partition("=")
        if not text:
            raise Refusal(f"The vLLM option {entry!r:.60} must be written as NAME=VALUE.")
        arguments[name := name.lstrip("-").replace("-", "_")] = text
        with suppress(ValueError):  # it is a word, such as ray
            arguments[name] = json.loads(text.lower() if text in ("True", "False") else text)
    return arguments


def _setting(default: Any, metavar: str, about: str, **rules: Any) -> Any:
    """A metavar that ends in dots marks a flag that can be repeated."""
    return Field(default, title=metavar, description=about, **rules)


class EngineSettings(BaseModel):
    """For every command."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Annotated[list[str] | None, BeforeValidator(_models)] = _setting(
        None,
        "ID...",
        "A hub id or folder. Of several, the first that suits a request is used. "
        "Default: by the hardware.",
    )
    backend: BackendName = _setting(
        "auto",
        "|".join(get_args(BackendName)),
        "auto is vllm on a Linux machine with an NVIDIA GPU, and torch elsewhere.",
    )
    dtype: DtypeName = _setting(
        "auto",
        "|".join(get_args(DtypeName)),
        "auto is the fast choice for the hardware; float32 is the exact one.",
    )
    limit: Annotated[Limits, BeforeValidator(_limits)] = _setting(
        Limits(),
        "NAME=N...",
        "The most that one request may hold. Default: "
        + ",".join(f"{name}={value:g}" for name, value in Limits()),
    )
    trust_remote_code: bool = _setting(
        False, "", "Let a model run the Python code that it ships with."
    )
    vllm: Annotated[dict[str, Any], BeforeValidator(_engine_arguments)] = _setting(
        {}, "NAME=VALUE...", "One of vLLM's own engine arguments, such as tensor_parallel_size=2."
    )

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser, takes_files: bool) -> None:
        group = parser.add_argument_group(
            "settings", "Each is also a variable: --trust-remote-code is MMBEAM_TRUST_REMOTE_CODE."
        )
        for name, field in cls.model_fields.items():
            about, metavar = field.description, field.title or ""
            how: dict[str, Any] = {"metavar": metavar.removesuffix("...")}
            if field.annotation in _SWITCHES:
                how = {"action": argparse.BooleanOptionalAction}
            elif metavar.endswith("..."):
                how |= {"action": "extend", "nargs": 1 if takes_files else "+"}
            elif field.annotation in (int, float):
                about = f"{about} Default: {field.default:g}."
            group.add_argument(_flag(name), help=about, **how)

    @classmethod
    def read(cls, arguments: argparse.Namespace) -> Self:
        _refuse_misspelt_variables()
        flags = {
            name: v for name in cls.model_fields if (v := getattr(arguments, name)) is not None
        }
        variables = {name: v for name in cls.model_fields if (v := _variable_value(name))}
        try:
            return cls(**variables | flags)
        except ValidationError as error:
            problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), Refusal):
            raise cause
        name, reason = str(problem["loc"][0]), problem["msg"].partition(" ")[2]
        source = _flag(name) if name in flags else variable(name)
        raise Refusal(f"{source} cannot be {problem['input']!r:.40}: it {reason}.")


class ServerSettings(EngineSettings):
    """For `mmbeam serve`."""

    host: str | None = _setting(
        None, "ADDRESS", "Where to listen. Default: 127.0.0.1, or on Spaces 0.0.0.0."
    )
    port: int | None = _setting(None, "N", "Default: the first free one from 7860.", ge=1, le=65535)
    root_path: str = _setting(
        "", "/PATH", "The prefix under which a proxy shows the server.", pattern=r"^(/[\w.~-]*)*$"
    )
    login: Annotated[dict[str, str], BeforeValidator(_accounts)] = _setting(
        {}, "NAME:PASSWORD...", "Admit only these users. Default: everyone.", repr=False
    )
    concurrency: int = _setting(32, "N", "Requests that run at once.", ge=1)
    queue: int = _setting(256, "N", "Requests that may wait; more are refused.", ge=1)
    upload_hours: float = _setting(6, "X", "How long an upload outlives its last use.", gt=0)
    preload: bool | None = _setting(
        None, "", "Load the models before listening. Default: on Spaces, or with --vllm."
    )


def on_spaces() -> bool:
    return os.environ.get("SYSTEM") == "spaces"


def variable(name: str) -> str:
    return f"MMBEAM_{name.upper()}"


def _variable_value(name: str) -> str:
    return os.environ.get(variable(name), "").strip()


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _refuse_misspelt_variables() -> None:
    """A slip in MMBEAM_LOGIN would leave the server open."""
    for key in os.environ:
        name = key.removeprefix("MMBEAM_").lower()
        if key.startswith("MMBEAM_") and name not in ServerSettings.model_fields:
            for close in difflib.get_close_matches(name, ServerSettings.model_fields, 1, 0.75):
                raise Refusal(f"There is no setting {key}; did you mean {variable(close)}?")
