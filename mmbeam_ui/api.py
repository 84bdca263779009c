"""The Gradio endpoint `/decode`."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr
from gradio import FileData
from gradio_client.utils import is_file_obj_with_meta

from engine import Decoder, EngineError, Loading, Refusal, Result, Step
from engine.events import Progress
from engine.options import WIDTH_ALIASES
from engine.search.schedule import parse_widths
from mmbeam_ui.pacing import paced

_PROGRESS_SECONDS = 0.5


def add_api(decoder: Decoder) -> None:
    async def decode(
        media: list[FileData] | None = None,
        prompt: str = "",
        widths: str | list[int] | None = None,
        options: dict[str, Any] | None = None,
    ) -> AsyncIterator[dict[str, Any]]:
        """Beam search over uploaded files. Returns the ranked beams and the greedy output."""
        try:
            events = decoder.stream(_paths(media), **_options(prompt, widths, options))
            async with aclosing(paced(events, _PROGRESS_SECONDS)) as updates:
                async for event in updates:
                    yield event.to_dict() if isinstance(event, Result) else _progress(event)
        except (Refusal, EngineError) as error:
            raise gr.Error(str(error), print_exception=isinstance(error, EngineError)) from error

    gr.api(decode, api_name="decode")


def _paths(media: object) -> list[str]:
    """Gradio checks no types here. It has vetted only the paths of what is marked as a file."""
    files: list[Any] = [] if media is None else media if isinstance(media, list) else [media]
    if not all(map(is_file_obj_with_meta, files)):
        raise Refusal("media must be a list of uploads; wrap each path in handle_file().")
    return [file["path"] for file in files]


def _options(prompt: object, widths: Any, options: object) -> dict[str, Any]:
    if not isinstance(options, dict | None):
        raise Refusal("options must be a dictionary, such as {'max_tokens': 64}.")
    merged = dict(options or {})
    if prompt and merged.setdefault("prompt", prompt) != prompt:
        raise Refusal("prompt is given twice, as an argument and in options.")
    named = [name for name in ("widths", *WIDTH_ALIASES) if merged.get(name) is not None]
    if not named:
        return merged | {"widths": widths}
    if widths not in (None, "") and parse_widths(widths) != parse_widths(merged[named[0]]):
        raise Refusal(f"The widths are given twice, as an argument and as {named[0]} in options.")
    return merged


def _progress(event: Progress | None) -> dict[str, Any]:
    if isinstance(event, Step):
        return {"status": "searching", "segment": event.segment, "tokens": event.index + 1}
    return {"status": "loading" if isinstance(event, Loading) and not event.done else "reading"}
