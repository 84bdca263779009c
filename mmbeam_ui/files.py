"""Text files that users hand to the command line."""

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
