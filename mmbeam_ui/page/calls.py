"""The page's calls that take uploads. They go through Gradio, which vets the paths and queues."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr
from gradio import FileData

from engine import Decoder, EngineError, Refusal
from engine.media.upload import identify
from mmbeam_ui.api import _paths
from mmbeam_ui.page.live import LiveSearch


def add_calls(decoder: Decoder) -> dict[str, int]:
    """Returns the index by which the page names each call. The replies are JSON text."""
    running: dict[str, LiveSearch] = {}  # by session; the page opens one for each call

    async def search(
        files: list[FileData], options: dict[str, Any], request: gr.Request
    ) -> AsyncIterator[str]:
        try:
            running[request.session_hash] = live = LiveSearch(decoder, _paths(files), options)
            yield "{}"  # it can be stopped from here on
            async with aclosing(live.messages()) as messages:
                async for message in messages:
                    yield json.dumps(message, separators=(",", ":"))
            yield "{}"  # Gradio sends the last reply twice
        except (Refusal, EngineError) as error:
            raise gr.Error(str(error), print_exception=isinstance(error, EngineError)) from error
        finally:
            running.pop(request.session_hash, None)

    async def stop(session: str) -> str:
        if live := running.get(session):
            live.stop.set()
        return "{}"

    def recognise(file: FileData) -> str:
        try:
            (path,) = _paths([file])
            return json.dumps({"modality": identify(path, decoder.limits).modality})
        except Refusal as error:
            raise gr.Error(str(error), print_exception=False) from error

    calls = {"search": search, "stop": stop, "recognise": recognise}
    return {name: gr.api(call, api_visibility="private")["id"] for name, call in calls.items()}
