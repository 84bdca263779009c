"""A job is one row under one setting. Its key says which stored result answers it."""

import hashlib
import json
import os
import shlex
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from engine import Options, Refusal
from mmbeam_ui.batch.manifest import OPTIONS, WIDTHS, Manifest, Row, field_name, typed_value

_SAMPLE_BYTES = 16_384


@dataclass(frozen=True)
class Setting:
    """One of the things being compared. Its options override a row's own."""

    name: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "Setting":
        """A schedule, options or both: `4,8`, `16 distinct`, `16 margin=5`."""
        options: dict[str, Any] = {}
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # as in regex=\d+
        try:
            words = list(lexer)
        except ValueError:
            raise Refusal(f"The setting {text!r:.60} has an unclosed quote.") from None
        if widths := [word for word in words if not word[:1].isalpha()]:
            options["widths"] = " ".join(widths)
        for word in words:
            if word[:1].isalpha():
                name, equals, value = word.partition("=")
                name = field_name(name)
                options[name] = typed_value(name, value) if equals else True
        return cls(" ".join(text.split()), options)


@dataclass(frozen=True)
class Job:
    number: int  # of the row, from 1
    row: Row
    setting: str
    folder: Path
    options: dict[str, Any]
    setup: dict[str, Any]  # the decoder's models, backend and dtype
    problem: str | None
    key: str

    @cached_property
    def files(self) -> list[Path]:
        return [_find(self.folder, name) for name in _media(self.row)]

    def fingerprints(self) -> list[str | None]:
        """Enough to notice a replaced file without reading it all. None for one that is gone."""
        return list(map(_fingerprint, self.files))

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files if os.path.isfile(path))  # noqa: PTH113


def plan(
    manifest: Manifest, flags: dict[str, Any], settings: Sequence[Setting], setup: dict[str, Any]
) -> Iterator[Job]:
    for setting in settings:
        copies: Counter[str] = Counter()
        for number, row in enumerate(manifest.rows, start=1):
            own = {n: v for n, v in row.fields.items() if n in OPTIONS and v not in (None, "")}
            options, problem = overlay(flags, own, setting.options), row.problem
            try:
                request = [_media(row), canonical(options), setup, setting.name]
            except Refusal as refusal:
                request, problem = [], problem or str(refusal)
            # A row's place and other fields are left out, so editing those costs no new search.
            digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:20]
            copies[digest] += 1
            key = f"{digest}-{copies[digest]}"
            yield Job(number, row, setting.name, manifest.folder, options, setup, problem, key)


def overlay(*layers: dict[str, Any]) -> dict[str, Any]:
    """A later layer's options replace an earlier one's, under any of their names."""
    options: dict[str, Any] = {}
    for layer in layers:
        replaced = WIDTHS if WIDTHS & layer.keys() else ()
        options = {name: value for name, value in options.items() if name not in replaced} | layer
    return options


def canonical(options: dict[str, Any]) -> dict[str, Any]:
    """The same for two ways to type one request."""
    parsed = Options.parse(options)
    return parsed.model_dump(mode="json", exclude_defaults=True) | {"widths": list(parsed.widths)}


def _media(row: Row) -> list[str]:
    media = None if row.problem else row.fields.get("media")
    return [media] if isinstance(media, str) else media or []


def _find(folder: Path, name: str) -> Path:
    """As written if that exists, and otherwise without stray spaces and Windows' backslashes."""
    tidy = os.path.expanduser(name.strip().replace("\\", "/"))  # noqa: PTH111  (Path's can raise)
    return folder / (name if os.path.lexists(folder / name) else tidy)


def _fingerprint(path: Path) -> str | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113
        return None
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLE_BYTES) // 2)
        return f"{size}-{zlib.crc32(file.read(_SAMPLE_BYTES)):08x}"
