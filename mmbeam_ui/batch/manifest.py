"""Reads a batch's rows from JSON lines, a spreadsheet's CSV or a folder."""

import ast
import csv
import io
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from engine import Options, Refusal
from engine.options import WIDTH_ALIASES
from mmbeam_ui.files import read_text
from mmbeam_ui.flags import LISTS

WIDTHS = frozenset({"widths", *WIDTH_ALIASES})
OPTIONS = WIDTHS.union(Options.model_fields)

_KNOWN = OPTIONS | {"media", "reference"}
_DECIMALS = [
    name
    for name, field in Options.model_fields.items()
    if float in (field.annotation, *get_args(field.annotation))
]
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_NOT_MEDIA = (*_JSON_SUFFIXES, ".txt", ".csv", ".tsv", ".md", ".srt", ".vtt", ".db", ".ini", ".log")


@dataclass(frozen=True)
class Row:
    fields: dict[str, Any]
    problem: str | None = None  # why it cannot be run


@dataclass(frozen=True)
class Manifest:
    folder: Path  # which relative paths start from
    rows: list[Row]


def read_manifest(path: Path, outputs: Collection[Path] = ()) -> Manifest:
    """A bad row is kept with its problem, to fail alone. A folder's `outputs` are no rows."""
    if os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on an overlong name)
        manifest = Manifest(path, list(_folder_rows(path, outputs)))
    else:
        text = read_text(path)
        is_json = path.suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith("{")
        manifest = Manifest(path.parent, list(_json_rows(text) if is_json else _csv_rows(text)))
    if not manifest.rows:
        raise Refusal(f"{path} holds nothing to decode.")
    if all(row.problem for row in manifest.rows):
        raise Refusal(f"No row of {path} can be read. {manifest.rows[0].problem}")
    return manifest


def typed_value(name: str, text: str) -> Any:
    """What a person means by `text` for this field, where only text can be typed."""
    if name == "media" or name in LISTS:
        for read in (json.loads, ast.literal_eval):  # pandas writes a list as Python does
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                items = read(text) if text.startswith("[") else None
                if isinstance(items, list) and all(type(x) in (str, int, float) for x in items):
                    return list(map(str, items))
        items = [item.strip() for item in re.split(r"[|\n]", text) if item.strip()]
        return items[0] if name == "media" and len(items) == 1 else items
    if name in _DECIMALS and re.fullmatch(r"-?(\d+,\d\d?|0,\d+)", text):
        return text.replace(",", ".")
    if name in WIDTHS and re.fullmatch(r"\d+\.0", text):  # pandas, in a column with gaps
        return text.removesuffix(".0")
    return text


def field_name(written: str) -> str:
    """`Max Tokens` is `max_tokens`. A name that means nothing here stays as it is."""
    name = re.sub(r"[\s-]+", "_", written.strip().lower())
    return name if name in _KNOWN else written.strip()


def _folder_rows(folder: Path, outputs: Collection[Path]) -> Iterator[Row]:
    def refuse(error: OSError) -> None:
        raise Refusal(f"{error.filename} cannot be read: {error.strerror}.")

    ours = {path.resolve() for path in outputs}
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in _NOT_MEDIA or path.resolve() in ours:
                continue
            fields, problem = {"media": path.relative_to(folder).as_posix()}, None
            if (transcript := path.with_suffix(".txt")).is_file():
                try:
                    fields["reference"] = read_text(transcript).strip()
                except Refusal as refusal:
                    problem = str(refusal)
            yield Row(fields, problem)


def _json_rows(text: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is how Python writes a gap
    with suppress(ValueError, RecursionError):  # the whole file may be one list or one object
        whole = decoder.decode(text)
        items = whole if isinstance(whole, list) else [whole]
        yield from (_json_row(item, f"Item {at}") for at, item in enumerate(items, start=1))
        return
    for number, line in enumerate(text.split("\n"), start=1):
        line = line.strip().removeprefix("\ufeff")  # left by joining files
        if line and not line.startswith(("#", "//")):
            try:
                yield _json_row(decoder.decode(line), f"Line {number}")
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "it is too large")
                yield Row({"line": line}, f"Line {number} is not one JSON object: {reason}.")


def _json_row(value: object, place: str) -> Row:
    if not isinstance(value, dict):
        return Row({"line": value}, f'{place} is not an object such as {{"media": "a.wav"}}.')
    fields = {field_name(name): item for name, item in value.items()}
    if len(fields) < len(value):
        return Row(value, f"{place} gives {_repeated(map(field_name, value))} twice.")
    floats = [name for name in WIDTHS if isinstance(fields.get(name), float)]
    return _checked(fields | {name: typed_value(name, str(fields[name])) for name in floats}, place)


def _csv_rows(text: str) -> Iterator[Row]:
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = list(io.StringIO(text))
    top, delimiter = _find_header(lines)
    reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = top + 1
    try:
        names = [field_name(cell) for cell in next(reader)]
        if repeated := _repeated(filter(None, names)):
            raise Refusal(f"The manifest has two columns named {repeated}.")
        number = top + reader.line_num + 1
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and list(map(field_name, cells)) != names:  # joined files repeat it
                yield _csv_row(names, cells, f"Line {number}")
            number = top + reader.line_num + 1
    except csv.Error:
        raise Refusal(
            f"Line {number} of the manifest has a stray or unclosed quote; "
            "put the whole cell in quotes, and double those inside it."
        ) from None


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The first line that names a needed column, and the delimiter under which it does."""
    for index, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if {"media", "prompt"} & set(map(field_name, cells)):
                return index, delimiter
    raise Refusal("The manifest has no header row with a column named media or prompt.")


def _csv_row(names: list[str], cells: list[str], place: str) -> Row:
    fields = {}
    for column, cell in enumerate(cells):
        name = names[column] if column < len(names) else ""
        if cell:
            fields[name or f"column_{column + 1}"] = typed_value(name, cell)
    if any(cells[len(names) :]):
        problem = "has more cells than the header; put quotes around a cell such as 4,8"
        return Row(fields, f"{place} {problem}.")
    return _checked(fields, place)


def _checked(fields: dict[str, Any], place: str) -> Row:
    media, reference = fields.get("media"), fields.get("reference")
    paths = media if isinstance(media, list) else [] if media is None else [media]
    if not all(isinstance(path, str) and path.strip() and "\0" not in path for path in paths):
        return Row(fields, f"{place}'s media is not a path or a list of paths.")
    if not paths and not fields.get("prompt"):
        return Row(fields, f"{place} has neither media nor a prompt.")
    if isinstance(reference, list | dict):
        return Row(fields, f"{place}'s reference is not one text.")
    return Row(fields)


def _repeated(names: Iterable[str]) -> str | None:
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None
