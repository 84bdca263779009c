"""A control for each of `Options`. Only its name in plain words, and its place, are given here."""

from dataclasses import dataclass
from typing import Any

from engine.options import Options, show_default

_IN_TEMPLATE = ("model", "prompt", "widths")

# Heading, the sense that a model needs for the group to matter, and labels.
_GROUPS: list[tuple[str, str, dict[str, str]]] = [
    (
        "Sound",
        "hears",
        {"language": "Language", "task": "Task", "start": "Listen from", "end": "Listen until"},
    ),
    ("Pictures", "sees", {"detail": "Image detail", "frames": "Video frames"}),
    (
        "Length and ranking",
        "",
        {
            "max_tokens": "Most tokens",
            "min_tokens": "Fewest tokens",
            "length_penalty": "Length penalty",
            "early_stopping": "Stop early",
            "stop": "End at these texts",
            "plain": "Textbook search",
        },
    ),
    (
        "Variety",
        "",
        {
            "distinct": "Different words only",
            "diversity_rate": "Diversity",
            "no_repeat_ngram_size": "No repeats of length",
            "margin": "Drop stragglers",
        },
    ),
    (
        "Words",
        "",
        {
            "prefix": "Start with",
            "hotwords": "Favour these words",
            "hotword_boost": "Favour them by",
            "banned_words": "Never use these words",
        },
    ),
    (
        "Form of the answer",
        "",
        {"choices": "Choose among", "regex": "Match a pattern", "json_schema": "Obey a schema"},
    ),
]
_MANY_LINES = ("prefix", "json_schema")


@dataclass(frozen=True)
class Control:
    name: str
    label: str
    help: str
    kind: str  # switch, menu, list, paragraph, number or text
    default: str
    menu: list[str]


@dataclass(frozen=True)
class Group:
    heading: str
    needs: str
    controls: list[Control]


def groups() -> list[Group]:
    """An option that has no label yet still gets a control, under its own name."""
    schemas = Options.model_json_schema()["properties"]
    placed = {*_IN_TEMPLATE, *(name for *_, labels in _GROUPS for name in labels)}
    others = {name: name.replace("_", " ").capitalize() for name in schemas if name not in placed}
    return [
        Group(heading, needs, [_control(*pair, schemas[pair[0]]) for pair in labels.items()])
        for heading, needs, labels in [*_GROUPS, ("Other", "", others)]
        if labels
    ]


def _control(name: str, label: str, schema: dict[str, Any]) -> Control:
    variants = schema.get("anyOf", [schema])
    types = {variant.get("type") for variant in variants} - {"null"}
    menu = [
        value for v in variants for value in v.get("enum", [v["const"]] if "const" in v else [])
    ]
    if menu:
        kind, menu = "menu", ["false", "true"] * ("boolean" in types) + menu
    elif name in _MANY_LINES:
        kind = "paragraph"
    else:
        kinds = {"boolean": "switch", "array": "list", "integer": "number", "number": "number"}
        kind = next((kinds[each] for each in kinds if each in types), "text")
    default = "" if schema.get("default") is None else show_default(name)
    return Control(name, label, schema["description"], kind, default, menu)
