"""A saved search as a spreadsheet, as subtitles, and as the call that repeats it."""

import html
import io
import re
import textwrap
from collections.abc import Callable, Iterator

from engine import Refusal
from engine.result import Ranking
from mmbeam_ui.page.saved import Saved
from mmbeam_ui.spreadsheet import write_csv

_COLUMNS = ("segment", "start", "end", "rank", "text", "score", "logprob", "share", "finish_reason")
_LINE = 42  # characters; subtitles usually have two such lines


def spreadsheet(saved: Saved) -> str:
    rows = (
        [
            *(part.segment + 1, part.start, part.end),
            *(getattr(output, "rank", "greedy"), output.text, output.score, output.logprob),
            *(getattr(output, "share", None), output.finish_reason),
        ]
        for part in saved.parts()
        for output in (*part.ranking.beams, part.ranking.greedy)
    )
    file = io.StringIO()
    write_csv(file, _COLUMNS, rows)
    return file.getvalue()


def subrip(saved: Saved) -> str:
    """SubRip has no escapes, so an invisible character breaks up what would be a tag or a time."""
    return "".join(
        f"{number}\n{times.replace('.', ',')}\n{_inert(text)}\n\n"
        for number, (times, text) in enumerate(_cues(saved), start=1)
    )


def webvtt(saved: Saved) -> str:
    cues = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(saved))
    return "WEBVTT\n\n" + "".join(cues)


FORMATS: dict[str, Callable[[Saved], str]] = {"csv": spreadsheet, "srt": subrip, "vtt": webvtt}


def client_call(saved: Saved) -> str:
    options = {"model": saved.model, **saved.options}
    prompt = options.pop("prompt", "")
    options.pop("widths", None)
    files = ", ".join(f"handle_file({name!r})" for name in saved.files)
    arguments = [
        f"media=[{files}]",
        f"prompt={prompt!r}",
        f"widths={','.join(map(str, saved.widths))!r}",
        f"options={options!r}",
        "api_name='/decode'",
    ]
    return "result = client.predict(\n" + "".join(f"    {each},\n" for each in arguments) + ")"


def is_transcript(saved: Saved) -> bool:
    return any(part.end is not None and likeliest(part.ranking) for part in saved.parts())


def likeliest(ranking: Ranking) -> str:
    """What a segment gives to the whole recording's best beam, which goes by log-probability."""
    return max(ranking.beams, key=lambda beam: beam.logprob).text


def _cues(saved: Saved) -> Iterator[tuple[str, str]]:
    """The model gives no times for words, so a segment's time is shared out by length of text."""
    if not is_transcript(saved):
        raise Refusal("Only the finished transcript of a recording has subtitles.")
    parts = saved.parts()
    for _, start, end, ranking in parts:
        assert start is not None and end is not None
        text = likeliest(ranking) if len(parts) > 1 else ranking.beams[0].text
        lines = textwrap.wrap(" ".join(text.split()), _LINE, break_on_hyphens=False)
        pace = (end - start) / max(1, sum(map(len, lines)))
        for first in range(0, len(lines), 2):
            cue = lines[first : first + 2]
            until = start + pace * sum(map(len, cue))
            yield f"{_clock(start)} --> {_clock(until)}", "\n".join(cue)
            start = until


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _inert(text: str) -> str:
    return re.sub(r"[<{]|-(?=>)", "\\g<0>\N{WORD JOINER}", text)
