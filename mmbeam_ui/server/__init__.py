"""The Gradio app, with limits where Gradio's own defaults have none."""

import asyncio
import gc
import io
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout, suppress
from typing import Any

import gradio as gr
from gradio.components import _Keywords
from gradio.server_messages import HeartbeatMessage
from gradio_client.utils import traverse
from starlette.middleware import Middleware

from engine import Decoder, Refusal
from engine.backends.select import on_zero_gpu
from engine.errors import short_cause
from engine.memory import return_freed_memory
from mmbeam_ui.api import SEARCHES, add_api, health_route, is_upload
from mmbeam_ui.page.calls import add_calls
from mmbeam_ui.page.routes import page_routes
from mmbeam_ui.server.gate import Gate
from mmbeam_ui.server.tool import add_tool, confine
from mmbeam_ui.server.uploads import Uploads
from mmbeam_ui.settings import ServerSettings, on_spaces

# Or Gradio would keep 10,000 records, and summarise them all with pandas after every request.
os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "1")
os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(2**62))

_QUICK_CALLS = 8  # of each kind that needs no model; they never wait behind searches


class App(gr.Blocks):
    """Passes plain data to and from its handlers.

    Gradio would act on whatever looks like a file, even in a result that echoes a caller's schema:
    it downloads a URL of any size, and copies a file of the server's to where it is served. It
    would also keep each session's last request and result.
    """

    def __init__(self, uploads: Uploads) -> None:
        super().__init__(title="mmbeam", analytics_enabled=False)
        self.uploads = uploads
        self.loop: asyncio.AbstractEventLoop | None = None

    async def preprocess_data(self, function: Any, inputs: list[Any], *_: Any, **__: Any) -> Any:
        try:
            if len(inputs) != len(function.inputs):
                raise Refusal(f"This call takes {len(function.inputs)} values, not {len(inputs)}.")
            return traverse(inputs, self._vetted, is_upload)
        except Refusal as error:
            raise gr.Error(str(error), print_exception=False) from error

    async def postprocess_data(self, function: Any, output: Any, *_: Any, **__: Any) -> list[Any]:
        return [None if output is _Keywords.FINISHED_ITERATING else output]

    def close(self, verbose: bool = False) -> None:
        if self.is_running and self.loop:
            # A client's stream learns that the queue has stopped only with its next message.
            self._queue.close()
            for messages in list(self._queue.pending_messages_per_session.values()):
                self.loop.call_soon_threadsafe(messages.put_nowait, HeartbeatMessage())
        super().close(verbose)
        self.uploads.close()

    def _vetted(self, file: dict[str, Any]) -> dict[str, Any]:
        return file | {"path": self.uploads.find(file["path"])}


def launch(decoder: Decoder, settings: ServerSettings) -> App:
    """Start serving, in the background."""
    app = App(Uploads(settings.upload_hours * 3600))
    with app:
        add_api(decoder)
        add_tool(decoder, app.uploads)
        calls = add_calls(decoder)
    for call in app.fns.values():
        if call.concurrency_id == SEARCHES:
            call.concurrency_limit = settings.concurrency
    app.queue(max_size=settings.queue, default_concurrency_limit=_QUICK_CALLS, api_open=False)

    @asynccontextmanager
    async def lifespan(server: Any) -> AsyncIterator[None]:
        """Runs before the first request."""
        server.uploaded_file_dir = str(app.uploads.folder)
        app.loop = asyncio.get_running_loop()
        confine(app.mcp_server_obj)
        tidying = asyncio.create_task(_keep_tidy(app.uploads))
        yield
        tidying.cancel()

    try:
        with redirect_stdout(io.StringIO()):  # Gradio prints its MCP address even when quiet
            app.launch(
                server_name=settings.host or ("0.0.0.0" if on_spaces() else "127.0.0.1"),
                server_port=settings.port,
                root_path=settings.root_path.rstrip("/"),
                auth=list(settings.login.items()) or None,
                max_file_size=int(decoder.limits.megabytes * 10**6),
                max_threads=settings.concurrency + _QUICK_CALLS * len(app.fns),
                state_session_capacity=settings.concurrency,  # a session holds nothing of ours
                app_kwargs={
                    # These come before Gradio's own.
                    "routes": [health_route(decoder), *page_routes(decoder, calls)],
                    "middleware": [Middleware(Gate)],
                    "lifespan": lifespan,
                },
                mcp_server=True,
                share=False,
                run_history=False,
                ssr_mode=False,
                num_workers=0,
                quiet=True,
                prevent_thread_lock=True,
            )
    except OSError as error:
        app.close()
        port = settings.port
        cause = f"port {port} is in use or not allowed" if port else short_cause(error)
        raise Refusal(f"The server cannot start: {cause}.") from error
    return app


def serve(decoder: Decoder, settings: ServerSettings) -> None:
    """Until Ctrl-C or SIGTERM."""
    decoder.describe()
    preload = on_spaces() or bool(settings.vllm) if settings.preload is None else settings.preload
    if preload or on_zero_gpu():  # ZeroGPU takes the weights over at launch
        print(f"* Loading {', '.join(decoder.models)} on the {decoder.backend} backend", flush=True)
        decoder.load()
    app = launch(decoder, settings)
    gc.freeze()  # or each collection would walk the libraries, and stall every request
    url = app.local_url.rstrip("/")
    print(f"* Running on local URL: {url}\n* MCP: {url}/gradio_api/mcp/", flush=True)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    app.close()


async def _keep_tidy(uploads: Uploads) -> None:
    while True:
        await asyncio.to_thread(uploads.delete_expired)
        # A refusal or a cancel leaves its media in a cycle, and full collections are rare.
        await asyncio.to_thread(gc.collect)
        await asyncio.to_thread(return_freed_memory)
        await asyncio.sleep(uploads.sweep_seconds)
