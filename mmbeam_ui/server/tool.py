"""The search as a tool of Gradio's MCP server."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, NoReturn
from urllib.parse import unquote

from gradio_client.utils import traverse
from mcp.types import TextContent

from engine import Decoder, Refusal, Result
from engine.threads import off_loop
from mmbeam_ui.api import (
    NOTE_SECONDS,
    add_search,
    as_gradio_errors,
    is_upload,
    merged_options,
    replies,
)
from mmbeam_ui.server.uploads import Uploads

_TOOLS = ("/beam_search", "/models")
_UPLOAD_URL = "/gradio_api/file="  # how `gradio upload-mcp` names an upload
_FOR_EACH_TOKEN = {"token_ids", "token_texts", "token_logprobs"}


def add_tool(decoder: Decoder, uploads: Uploads) -> None:
    def paths(files: object) -> list[str]:
        if not isinstance(files, list) or not all(isinstance(file, str) for file in files):
            raise Refusal("files must be a list of data URIs or of uploads' paths.")
        return list(map(path, files))

    def path(file: str) -> str:
        if file.startswith("data:"):
            return uploads.save(file)
        _, is_url, encoded = file.partition(_UPLOAD_URL)
        return uploads.find(unquote(encoded) if is_url else file)

    async def beam_search(
        files: list[str] | None = None,
        prompt: str = "",
        widths: str | list[int] | None = None,
        options: dict[str, Any] | None = None,
    ) -> AsyncIterator[dict[str, Any]]:
        """Transcribe speech, or ask about images and video, and get the likeliest answers, ranked.

        Args:
            files: Each a base64 data URI, or what upload_file_to_gradio returned. No URL is read.
            prompt: What to ask about the files. Leave it empty to transcribe.
            widths: Beams kept after each token, such as 4 or 4,8,16. The last one repeats.
            options: Further options. choices ranks given answers by their exact probability.
        """
        with as_gradio_errors():
            chosen = merged_options(prompt, widths, options)
            events = decoder.stream(await off_loop(paths, files or []), **chosen)
            async with aclosing(replies(events, NOTE_SECONDS, drafts=0, final=_brief)) as updates:
                async for update in updates:
                    yield update

    add_search(beam_search, returns={"type": "object"})


def confine(server: Any) -> None:
    """Gradio's MCP server calls the API through a client, which would upload any file of the
    server's that the arguments name. It would also answer in Python's notation."""

    def refuse(_: object) -> NoReturn:
        raise Refusal("Give each file in files, as a data URI or an upload's path.")

    # The gate bounds calls. The library's own bound, 4 MiB, would turn a phone's photo away.
    server.manager.asgi_app.max_body_size = sys.maxsize
    named = server.tool_to_endpoint.items()
    server.tool_to_endpoint = {tool: endpoint for tool, endpoint in named if endpoint in _TOOLS}
    server.convert_strings_to_filedata = lambda value, _: traverse(value, refuse, is_upload)
    server.postprocess_output_data = lambda outputs, _: [
        TextContent(type="text", text=json.dumps(output, ensure_ascii=False)) for output in outputs
    ]


def _brief(result: Result) -> dict[str, Any]:
    """The lists for each token would fill an assistant's context."""
    ranking = {"beams": {"__all__": _FOR_EACH_TOKEN}, "greedy": _FOR_EACH_TOKEN}
    left_out: Any = {**ranking, "segments": {"__all__": ranking}}
    return result.model_dump(mode="json", by_alias=True, exclude=left_out)
