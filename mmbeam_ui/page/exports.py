"""A saved search as a spreadsheet, as subtitles, and as the call that repeats it."""

import io
from collections.abc import Callable
from functools import partial

from engine import Refusal, Result
from mmbeam_ui.page.saved import Finished, Saved
from mmbeam_ui.spreadsheet import write_csv
from mmbeam_ui.subtitles import WRITERS

_COLUMNS = ("segment", "start", "end", "rank", "text", "score", "logprob", "share", "finish_reason")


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


def _of_finished(write: Callable[[Result], str], saved: Saved) -> str:
    if not isinstance(saved, Finished):
        raise Refusal("Only the finished transcript of a recording has subtitles and a text.")
    return write(saved)


FORMATS: dict[str, Callable[[Saved], str]] = {
    "csv": spreadsheet,
    **{name: partial(_of_finished, write) for name, write in WRITERS.items()},
}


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
