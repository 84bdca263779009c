"""CSV in which text stays text."""

import csv
import json
import re
from collections.abc import Iterable
from itertools import chain
from typing import TextIO

# Some spreadsheets skip leading spaces, and some read the full-width signs as the others.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write_csv(file: TextIO, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Every text is quoted, as a bare semicolon starts a new cell in some countries."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, row) for row in chain([header], rows))


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
