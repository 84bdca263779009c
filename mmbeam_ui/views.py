"""HTML for the page. Every piece of users' or models' text passes through `escape`."""

import mimetypes
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from html import escape
from pathlib import Path
from urllib.parse import quote

from engine import Draft, Loading, Output, Result, Step
from engine.events import Progress
from mmbeam_ui.text import verdict, what_it_received, what_ran

LIVE_BEAMS = 8

# Comparing texts takes quadratic time, so differences are marked only this far.
_MARKED_BEAMS = 100
_MARKED_WORDS = 2000

_STATUS = '<div class="mm-status">'
EMPTY = '<div class="mm-hint">Ranked beams will appear here, beside the greedy output.</div>'


def preview(paths: Sequence[str] | None) -> str:
    tags = {"image": "<img {} alt=''>", "audio": "<audio {} controls></audio>"}
    tags["video"] = "<video {} controls></video>"
    items = []
    for path in paths or ():
        kind = (mimetypes.guess_type(Path(path).name)[0] or "").partition("/")[0]
        items.append(tags.get(kind, "").format(f'src="gradio_api/file={quote(path)}"'))
    return f'<div class="mm-preview">{"".join(items)}</div>'


def notice(message: str) -> str:
    return f'<div class="mm-notice" role="alert">{escape(message)}</div>'


def stopped(shown: str) -> str:
    """Stop, pressed when nothing is running, leaves the last result alone."""
    return '<div class="mm-hint">Stopped.</div>' if shown.startswith(_STATUS) else shown


def progress(event: Progress | None, seconds: float) -> str:
    if isinstance(event, Step):
        segment = f"Segment {event.segment + 1}, token" if event.segment else "Token"
        status = f"{segment} {event.index + 1}, {len(event.beams)} live beams"
    elif isinstance(event, Loading) and not event.done:
        status = f"Loading {event.model} on the {event.backend} backend; the first use downloads it"
    else:
        status = "Reading the input"
    head = f"{_STATUS}<progress></progress>{escape(status)} · {seconds:.0f} s</div>"
    if not isinstance(event, Step):
        return head
    drafts = enumerate(event.drafts(LIVE_BEAMS), start=1)
    beams = (_draft(str(rank), draft) for rank, draft in drafts)
    return head + _columns(_draft("", event.greedy_draft()), "Live beams", beams)


def result(outcome: Result) -> str:
    greedy = outcome.greedy
    facts = "<br>".join(map(escape, [what_ran(outcome), *map(what_it_received, outcome.media)]))
    warnings = "".join(f'<div class="mm-warning">{escape(w)}</div>' for w in outcome.warnings)
    beams = (
        _output(
            str(beam.rank),
            _marked(beam.text, greedy.text) if beam.rank <= _MARKED_BEAMS else escape(beam.text),
            beam,
            is_greedy=beam.rank == outcome.greedy_rank,
        )
        for beam in outcome.beams
    )
    left = _output("", escape(greedy.text), greedy) + f"<p>{verdict(outcome)}</p>"
    title = f"Ranked beams ({len(outcome.beams)})<small>marked where they leave greedy</small>"
    return (
        f'<div class="mm-result"><div class="mm-facts">{facts}</div>{warnings}'
        f"{_columns(left, title, beams)}</div>"
    )


def _columns(greedy: str, title: str, beams: Iterable[str]) -> str:
    return (
        '<div class="mm-columns">'
        f'<section id="greedy" class="mm-greedy"><h3>Greedy</h3>{greedy}</section>'
        f'<section id="beams" class="mm-beams"><h3>{title}</h3>'
        f'<div class="mm-list" tabindex="0">{"".join(beams)}</div></section></div>'
    )


def _draft(rank: str, draft: Draft) -> str:
    return _card(rank, escape(draft.text), f"score {draft.score:.3f}")


def _output(rank: str, text_html: str, output: Output, is_greedy: bool = False) -> str:
    numbers = (
        f"score {output.score:.3f} · logprob {output.logprob:.2f} · {len(output.token_ids)} tokens"
    )
    tags = ["cut off"] * (output.finish_reason == "length") + ["same as greedy"] * is_greedy
    return _card(rank, text_html, numbers + "".join(f"<b>{tag}</b>" for tag in tags))


def _card(rank: str, text_html: str, footer_html: str) -> str:
    return (
        f'<article class="mm-card"><span class="mm-rank">{rank}</span><div>'
        f'<div class="mm-text" dir="auto">{text_html}</div>'
        f'<div class="mm-numbers">{footer_html}</div></div></article>'
    )


def _marked(text: str, greedy: str) -> str:
    words, others = (re.findall(r"\s*\w+|\s*\S|\s+", each) for each in (text, greedy))
    if max(len(words), len(others)) > _MARKED_WORDS:
        return escape(text)
    parts = []
    for kind, _, _, start, end in SequenceMatcher(None, others, words).get_opcodes():
        part = escape("".join(words[start:end]))
        parts.append(part if kind == "equal" else f"<mark>{part}</mark>")
    return "".join(parts)
