"""The endpoints `/decode`, `/stream` and `/models`, and the health check."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, Literal

import gradio as gr
from gradio import FileData
from gradio.context import Context
from gradio_client.utils import is_file_obj, is_file_obj_with_meta
from pydantic import BaseModel, TypeAdapter
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from engine import (
    Decoder,
    EngineError,
    Loading,
    Options,
    Prepared,
    Refusal,
    Result,
    Step,
    TunedPath,
)
from engine.events import Progress
from engine.limits import Limits
from engine.options import WIDTH_ALIASES
from engine.received import ModelInfo
from engine.search.schedule import MAX_STEPS, parse_widths
from engine.stages import Stage
from engine.threads import off_loop
from mmbeam_ui.pacing import Event, paced

SEARCHES = "searches"  # the one queue that every kind of search waits in
NOTE_SECONDS = 0.5
_DRAFT_SECONDS, _DRAFTS = 0.1, 8
_STAGES = TypeAdapter(dict[str, Stage])
_TUNED = TypeAdapter(dict[str, dict[str, TunedPath]])

Json = dict[str, Any]


class Text(BaseModel):
    text: str
    score: float


class Note(BaseModel):
    """How far a request has come."""

    status: Literal["reading", "loading", "waiting", "searching"]
    stage: Stage | None = None
    segment: int | None = None
    tokens: int | None = None
    beams: list[Text] | None = None
    greedy: Text | None = None


class Model(ModelInfo):
    modalities: list[str]


class Served(BaseModel):
    backend: str
    models: list[Model]
    limits: Limits
    max_width: int
    max_schedule_length: int = MAX_STEPS


def add_api(decoder: Decoder) -> None:
    def add(name: str, about: str, seconds: float, drafts: int, returns: Any) -> None:
        async def search(
            media: list[FileData] | None = None,
            prompt: str = "",
            widths: str | list[int] | None = None,
            options: Json | None = None,
        ) -> AsyncIterator[Json]:
            with as_gradio_errors():
                events = decoder.stream(
                    upload_paths(media), **merged_options(prompt, widths, options)
                )
                async with aclosing(replies(events, seconds, drafts)) as updates:
                    async for update in updates:
                        yield update

        search.__name__, search.__doc__ = name, about
        add_search(search, _schema(returns))

    def models() -> Json:
        """The served models, what files each takes, and the limits of one request."""
        return Served(
            backend=decoder.backend,
            models=[
                Model(**dict(info), modalities=[name for name, n in info.limits.items() if n])
                for info in decoder.describe()
            ],
            limits=decoder.limits,
            max_width=decoder.max_width,
        ).model_dump(mode="json")

    about = "Beam search over uploaded files. Returns the ranked beams and the greedy output."
    add("decode", about, NOTE_SECONDS, 0, Result)
    about = "As /decode, with the best beams so far on the way to the result."
    add("stream", about, _DRAFT_SECONDS, _DRAFTS, Note | Result)
    _endpoint(models, _schema(Served))


def add_search(handler: Callable[..., Any], returns: Json) -> None:
    endpoint = _endpoint(handler, returns, concurrency_id=SEARCHES)
    options = _schema(Options)
    options["properties"]["widths"] = endpoint.inputs[2]._api_info
    endpoint.inputs[3]._api_info = {"anyOf": [options, {"type": "null"}]}


def health_route(decoder: Decoder) -> Route:
    async def health(request: Request) -> Response:
        states = await off_loop(decoder.health)
        down = "down" in states.values()
        answer: Json = {"status": "down" if down else "ok"}
        if await request.app.is_authenticated(request):
            answer["models"] = states
            if stages := decoder.stages():
                answer["stages"] = _STAGES.dump_python(stages, exclude_none=True)
            if tuned := decoder.tuned():
                answer["tuned"] = _TUNED.dump_python(tuned)
        return JSONResponse(answer, 503 if down else 200)

    return Route("/health", health)


async def replies(
    events: AsyncGenerator[Event],
    seconds: float,
    drafts: int,
    final: Callable[[Result], Json] = Result.to_dict,
) -> AsyncGenerator[Json]:
    """A note every so many `seconds`, then the result."""
    async with aclosing(paced(events, seconds)) as updates:
        async for event in updates:
            if isinstance(event, Result):
                yield await off_loop(final, event)
            else:
                yield _note(event, drafts).model_dump(exclude_none=True)


@contextmanager
def as_gradio_errors() -> Iterator[None]:
    try:
        yield
    except (Refusal, EngineError) as error:
        raise gr.Error(str(error), print_exception=isinstance(error, EngineError)) from error


def merged_options(prompt: object, widths: Any, options: object) -> Json:
    if not isinstance(options, dict | None):
        raise Refusal("options must be a dictionary, such as {'max_tokens': 64}.")
    merged = dict(options or {})
    if prompt not in (None, "") and merged.setdefault("prompt", prompt) != prompt:
        raise Refusal("prompt is given twice, as an argument and in options.")
    named = [name for name in ("widths", *WIDTH_ALIASES) if merged.get(name) is not None]
    if not named:
        return merged | {"widths": None if widths == "" else widths}
    if widths not in (None, "") and parse_widths(widths) != parse_widths(merged[named[0]]):
        raise Refusal(f"The widths are given twice, as an argument and as {named[0]} in options.")
    return merged


def is_upload(value: Any) -> bool:
    return (
        is_file_obj(value) and isinstance(value.get("meta"), dict) and is_file_obj_with_meta(value)
    )


def upload_paths(media: object) -> list[str]:
    """Gradio checks no types here. The app has vetted only what is marked as a file."""
    files: list[Any] = [] if media is None else media if isinstance(media, list) else [media]
    if not all(map(is_upload, files)):
        raise Refusal("media must be a list of uploads; wrap each path in handle_file().")
    return [file["path"] for file in files]


def _note(event: Progress | None, drafts: int) -> Note:
    if isinstance(event, Step):
        note = Note(status="searching", segment=event.segment, tokens=event.index + 1)
        if drafts:
            note.beams = [Text(**draft._asdict()) for draft in event.drafts(drafts)]
            note.greedy = Text(**event.greedy_draft()._asdict())
        return note
    if isinstance(event, Loading) and not event.done:
        return Note(status="loading", stage=event.stage)
    return Note(status="waiting" if isinstance(event, Prepared | Loading) else "reading")


def _endpoint(handler: Callable[..., Any], returns: Json, **queueing: Any) -> Any:
    """Gradio's own reading of type hints knows neither pydantic's models nor generators."""
    endpoint = Context.root_block.fns[gr.api(handler, **queueing)["id"]]
    endpoint.outputs[0]._api_info = returns
    return endpoint


def _schema(kind: Any) -> Json:
    schema: Json = TypeAdapter(kind).json_schema()
    for part in (schema, *schema.get("$defs", {}).values()):
        if part.get("additionalProperties") is False:  # which Gradio cannot read
            del part["additionalProperties"]
    return schema
