"""A flag for each field of `Options`, so that a new option needs no code here."""

import argparse
import os
from pathlib import Path
from typing import Any, get_args, get_origin

from engine import Refusal
from engine.options import Options, show_default
from mmbeam_ui.files import read_text

# `--model` says which models to serve, so it belongs to the decoder.
_FIELDS = {name: field for name, field in Options.model_fields.items() if name != "model"}
_LONG_TEXTS = ("prompt", "json_schema")

LISTS = [name for name, field in _FIELDS.items() if field.annotation == tuple[str, ...]]


def add_option_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("search options")
    for name, field in _FIELDS.items():
        flag, about = _flag(name), field.description or ""
        if field.annotation is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=about)
        elif name in LISTS:
            names = dict.fromkeys((flag.removesuffix("s"), flag))
            many: dict[str, Any] = {"dest": name, "action": "extend"}
            group.add_argument(*names, nargs="+", metavar="TEXT", help=about, **many)
            about = "The same, one on each line."
            group.add_argument(f"{flag}-file", type=_lines, metavar="FILE", help=about, **many)
        else:
            about += "" if field.default in (None, "") else f" Default: {show_default(name)}."
            either = group.add_mutually_exclusive_group()
            either.add_argument(flag, metavar=_metavar(name), help=about.replace("%", "%%"))
            if name in _LONG_TEXTS:
                about = "The same, from a file."
                either.add_argument(
                    f"{flag}-file", dest=name, type=_text, metavar="FILE", help=about
                )


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _FIELDS if (value := getattr(arguments, name)) is not None}


def refuse_swallowed_files(options: dict[str, Any]) -> None:
    """For a command with no file, where a list flag may have taken one for its own."""
    for name in LISTS:
        if (last := options.get(name, [""])[-1]) and Path(last).suffix and os.path.isfile(last):  # noqa: PTH113
            flag = _flag(name).removesuffix("s")
            raise Refusal(f"{flag} took the file {last} as a text; put files before it.")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _metavar(name: str) -> str:
    annotation = _FIELDS[name].annotation
    if get_origin(annotation) is tuple:
        return "N,..."
    kinds = get_args(annotation) or (annotation,)
    words = [word for kind in kinds for word in (kind, *get_args(kind)) if isinstance(word, str)]
    if words:
        return "|".join(["true", "false", *words] if bool in kinds else words)
    return "N" if int in kinds else "X" if float in kinds else "TEXT"


def _text(path: str) -> str:
    try:
        text = read_text(Path(path)).strip()
    except Refusal as refusal:  # argparse would replace a ValueError's message with its own
        raise argparse.ArgumentTypeError(str(refusal).rstrip(".")) from None
    if not text:
        raise argparse.ArgumentTypeError(f"{path} is empty")
    return text


def _lines(path: str) -> list[str]:
    return [line.strip() for line in _text(path).split("\n") if line.strip()]
