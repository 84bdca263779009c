"""The page's addresses: the document, its files, and the questions that need no model."""

from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from engine import Decoder, Refusal
from engine.options import MAX_CHOICE_WIDTH, show_default
from engine.search.schedule import parse_widths
from engine.threads import off_loop
from mmbeam_ui.page.controls import groups
from mmbeam_ui.page.examples import ASSETS, EXAMPLES, PRESETS
from mmbeam_ui.page.exports import FORMATS
from mmbeam_ui.page.saved import Saved, read_saved
from mmbeam_ui.page.view import view
from mmbeam_ui.text import DOUBTFUL_BELOW

STATIC = Path(__file__).parent / "static"
MAX_SAVED_MEGABYTES = 200
_MAX_SCHEDULE_MEGABYTES = 1

_TEMPLATES = Environment(
    loader=PackageLoader("mmbeam_ui.page"), autoescape=True, undefined=StrictUndefined
)
_POLICY = "img-src 'self' data: blob:; media-src blob:; connect-src 'self'; frame-src 'none'"
_HUB = "https://huggingface.co"  # which shows a Space in a frame

_arriving: dict[int, bytearray] = {}  # the saved searches that are being read, by request

Endpoint = Callable[[Request], Awaitable[Response]]


def page_routes(decoder: Decoder, calls: dict[str, int]) -> list[BaseRoute]:
    def document(request: Request) -> Response:
        setup = {
            "calls": calls,
            "models": [model.model_dump() for model in decoder.describe()],
            "megabytes": {"upload": decoder.limits.megabytes, "saved": MAX_SAVED_MEGABYTES},
            "examples": EXAMPLES,
            "hub": _HUB,
            "doubtfulBelow": DOUBTFUL_BELOW,
            "choiceWidth": MAX_CHOICE_WIDTH,
        }
        text = _TEMPLATES.get_template("index.html").render(
            setup=setup,
            groups=groups(),
            presets=PRESETS,
            widths=show_default("widths"),
            scripts=[path.relative_to(STATIC).as_posix() for path in STATIC.rglob("*.js")],
        )
        return HTMLResponse(text, headers={"Content-Security-Policy": _POLICY})

    return [
        Route("/", document),
        Route("/page/schedule", _schedule, methods=["POST"]),
        Route("/page/open", _open, methods=["POST"]),
        Route("/page/export/{format}", _export, methods=["POST"]),
        Mount("/page/examples", StaticFiles(directory=ASSETS)),
        Mount("/page/static", _Revalidated(directory=STATIC)),
    ]


class _Revalidated(StaticFiles):
    """Left to guess how long to keep them, a browser would mix two releases' scripts."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _refusing(endpoint: Endpoint) -> Endpoint:
    @wraps(endpoint)
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except Refusal as error:
            return JSONResponse({"error": str(error)})

    return answer


@_refusing
async def _schedule(request: Request) -> Response:
    typed = bytearray()
    async for chunk in request.stream():
        _extend(typed, chunk, _MAX_SCHEDULE_MEGABYTES)
    text = typed.decode(errors="replace")
    return await off_loop(lambda: JSONResponse({"widths": parse_widths(text)}))


@_refusing
async def _open(request: Request) -> Response:
    return await _from_saved(request, view)


@_refusing
async def _export(request: Request) -> Response:
    if (write := FORMATS.get(request.path_params["format"])) is None:
        return PlainTextResponse("Not Found", status_code=404)
    return await _from_saved(request, lambda saved: {"text": write(saved)})


async def _from_saved(request: Request, answer: Callable[[Saved], Any]) -> Response:
    """Parsed, a file takes many times its size, so all that are in hand share the limit."""
    content = _arriving[id(request)] = bytearray()
    try:
        async for chunk in request.stream():
            _extend(content, chunk, MAX_SAVED_MEGABYTES)
            if sum(map(len, _arriving.values())) > MAX_SAVED_MEGABYTES * 10**6:
                raise Refusal("The server is busy with other saved results; try again in a moment.")
        return await off_loop(lambda: JSONResponse(answer(read_saved(bytes(content)))))
    finally:
        del _arriving[id(request)]


def _extend(content: bytearray, chunk: bytes, megabytes: int) -> None:
    content += chunk
    if len(content) > megabytes * 10**6:
        raise Refusal(f"That is over the limit of {megabytes} MB.")
