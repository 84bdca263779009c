"""Width schedules, as people type them."""

import re
from collections.abc import Sequence

from engine.errors import Refusal

MAX_WIDTH = 1024
# Longer than any model's context, so this only stops `4x999999999` from filling memory.
MAX_STEPS = 1_000_000

_ENTRY = re.compile(r"(\d{1,9})(?:x(\d{1,9}))?")


def parse_widths(schedule: str | int | Sequence[int]) -> tuple[int, ...]:
    """Read `4`, `20,40,60`, `[20, 40, 60]`, `20 40 60`, `20;40;60`, `16x3,4` or a list."""
    if isinstance(schedule, list | tuple):
        entries = [str(entry) for entry in schedule]
    else:
        text = str(schedule).strip()
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1]
        text = " ".join(text.split())
        entries = re.split(r" ?[,;] ?| ", text) if text else []
    if not entries:
        raise Refusal("The width schedule is empty; give one width or several, such as 4,8,16.")

    widths: list[int] = []
    for position, entry in enumerate(entries, start=1):
        width, repeats = _parse_entry(entry, position)
        if len(widths) + repeats > MAX_STEPS:
            raise Refusal(f"Width entry {position} ({entry!r}) runs past {MAX_STEPS:,} steps.")
        widths += [width] * repeats
    return tuple(widths)


def _parse_entry(entry: str, position: int) -> tuple[int, int]:
    match = _ENTRY.fullmatch(entry.lower())
    if not match or not 1 <= int(match[1]) <= MAX_WIDTH:
        shown = repr(entry[:20]) if entry else "empty"
        raise Refusal(
            f"Width entry {position} is {shown}, but each must be a whole number "
            f"from 1 to {MAX_WIDTH}."
        )
    repeats = int(match[2] or 1)
    if repeats == 0:
        raise Refusal(f"Width entry {position} is {entry!r}, but a width repeats at least once.")
    return int(match[1]), repeats
