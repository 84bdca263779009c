"""The page's calls that take uploads. The app vets their paths, and Gradio queues them."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr
from gradio import FileData

from engine import Decoder
from engine.media.upload import identify
from mmbeam_ui.api import SEARCHES, as_gradio_errors, upload_paths
from mmbeam_ui.page.live import LiveSearch


def add_calls(decoder: Decoder) -> dict[str, int]:
    """Returns the index by which the page names each call. The replies are JSON text."""
    running: dict[str, LiveSearch] = {}  # by session; the page opens one for each call

    async def search(
        files: list[FileData], options: dict[str, Any], request: gr.Request
    ) -> AsyncIterator[str]:
        try:
            with as_gradio_errors():
                live = LiveSearch(decoder, upload_paths(files), options)
                running[request.session_hash] = live
                yield "{}"  # it can be stopped from here on
                async with aclosing(live.messages()) as messages:
                    async for message in messages:
                        yield json.dumps(message, separators=(",", ":"))
                yield "{}"  # Gradio sends the last reply twice
        finally:
            running.pop(request.session_hash, None)

    async def stop(session: str) -> str:
        if live := running.get(session):
            live.stop.set()
        return "{}"

    def recognise(file: FileData) -> str:
        with as_gradio_errors():
            (path,) = upload_paths([file])
            return json.dumps({"modality": identify(path, decoder.limits).modality})

    queues = {search: SEARCHES, stop: None, recognise: None}
    return {
        call.__name__: gr.api(call, api_visibility="private", concurrency_id=queue)["id"]
        for call, queue in queues.items()
    }
