"""The Gradio app, with limits where Gradio's own defaults have none."""

from typing import Any

import gradio as gr
from gradio_client.utils import is_file_obj, is_http_url_like, traverse

from engine import Decoder, Refusal
from engine.errors import first_line
from mmbeam_ui.api import add_api
from mmbeam_ui.page.calls import add_calls
from mmbeam_ui.page.routes import page_routes

REQUESTS_AT_ONCE = 32  # with Gradio's default of 1, users would never share a batch
QUEUE_LENGTH = 256
UPLOAD_LIFETIME_SECONDS = 6 * 3600


class _UploadsOnly(gr.Blocks):
    """Gradio would download a file given as a URL, whatever its size."""

    async def preprocess_data(self, function: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        def check(file: dict[str, Any]) -> None:
            if is_http_url_like(file["path"]):
                raise gr.Error("URLs are not fetched; upload the file.", print_exception=False)

        traverse(inputs, check, is_file_obj)
        return await super().preprocess_data(function, inputs, *args, **kwargs)


def launch(decoder: Decoder, host: str | None, port: int | None, quiet: bool = False) -> gr.Blocks:
    """Start serving, in the background."""
    app = _UploadsOnly(
        title="mmbeam", analytics_enabled=False, delete_cache=(600, UPLOAD_LIFETIME_SECONDS)
    )
    with app:
        add_api(decoder)
        calls = add_calls(decoder)
    app.queue(max_size=QUEUE_LENGTH, default_concurrency_limit=REQUESTS_AT_ONCE)
    try:
        app.launch(
            server_name=host,
            server_port=port,
            max_file_size=int(decoder.limits.megabytes * 10**6),
            app_kwargs={"routes": page_routes(decoder, calls)},  # these come before Gradio's own
            ssr_mode=False,
            quiet=quiet,
            prevent_thread_lock=True,
        )
    except (OSError, OverflowError) as error:
        cause = f"port {port} is in use or not allowed" if port else first_line(error)
        raise Refusal(f"The server cannot start: {cause}.") from error
    return app


def serve(decoder: Decoder, host: str | None, port: int | None) -> None:
    decoder.describe()
    launch(decoder, host, port).block_thread()
