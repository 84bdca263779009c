"""Text files that users hand to the command line, or ask it for."""

from collections.abc import Mapping
from pathlib import Path

from engine import Refusal


def read_text(path: Path) -> str:
    """With every kind of line end as a line feed."""
    advice = 'save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")'
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text; {advice}.") from None
    if "\0" in text:
        raise Refusal(f"{path} holds NUL bytes, as UTF-16 does; {advice}.")
    return text


def check_writable(exports: Mapping[str, Path]) -> None:
    """Before any model runs. `exports` are by their usual suffix, which is also their flag."""
    for name, path in exports.items():
        if sum(other.resolve() == path.resolve() for other in exports.values()) > 1:
            raise Refusal(f"{path} is given for two formats; give each its own file.")
        if path.is_dir() or not path.parent.is_dir():
            raise Refusal(f"--{name} needs a file in a folder that exists, and {path} is not one.")
        # As in `--srt talk.wav`, where the flag has taken the recording for its own.
        if path.is_file() and path.stat().st_size and path.suffix.lower() != f".{name}":
            raise Refusal(f"{path} exists and is no .{name} file, so --{name} will not replace it.")


def write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from None
