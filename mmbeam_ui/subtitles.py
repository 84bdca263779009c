"""The answer as text and as subtitles, for the page, `decode` and `batch` alike."""

import html
import re
from collections.abc import Callable, Iterator

from engine import Refusal, Result
from engine.received import AudioInfo
from mmbeam_ui.cues import cues


def is_transcript(result: Result) -> bool:
    """Of Whisper, which says what language it heard. A chat model's answer has no times."""
    match result.media:
        case [AudioInfo(language=language, segments=spans)] if spans:
            return bool(language) or not result.consensus.text
    return False


def plain_text(result: Result) -> str:
    return f"{result.consensus.text}\n" if result.consensus.text else ""


def subrip(result: Result) -> str:
    """SubRip has no escapes, so an invisible character breaks up what would be a tag or a time."""
    return "".join(
        f"{number}\n{times.replace('.', ',')}\n{_defused(text)}\n\n"
        for number, (times, text) in enumerate(_timed(result), start=1)
    )


def webvtt(result: Result) -> str:
    blocks = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _timed(result))
    return "WEBVTT\n\n" + "".join(blocks)


WRITERS: dict[str, Callable[[Result], str]] = {"srt": subrip, "vtt": webvtt, "txt": plain_text}


def _timed(result: Result) -> Iterator[tuple[str, str]]:
    if not is_transcript(result):
        raise Refusal("Only Whisper's transcript of a recording has subtitles.")
    for cue in cues(result):
        yield f"{_clock(cue.start)} --> {_clock(cue.end)}", cue.text


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _defused(text: str) -> str:
    return re.sub(r"[<{]|-(?=>)", "\\g<0>\N{WORD JOINER}", text)
