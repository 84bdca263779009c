"""The page's controls, and what they do."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import Any

import gradio as gr

from engine import Decoder, EngineError, Options, Refusal, Result
from engine.options import show_default
from engine.threads import off_loop
from mmbeam_ui import views
from mmbeam_ui.pacing import paced

_HERE = Path(__file__).parent
STYLE = _HERE / "static" / "style.css"
# A wheel carries the examples inside this package.
ASSETS = _HERE / "assets" if (_HERE / "assets").is_dir() else _HERE.parent / "assets"

EXAMPLES = {"Speech": "speech.flac", "Image": "house.png", "Video": "ball.mp4"}

_REFRESH_SECONDS = 0.3


def add_page(decoder: Decoder) -> None:
    gr.HTML(
        "<h1>mmbeam</h1><p>Beam search over audio, images and video, "
        f"on the <b>{decoder.backend}</b> backend.</p>",
        elem_id="title",
    )
    with gr.Row():
        with gr.Column(scale=1, min_width=320):
            files = gr.File(
                label="A recording, or images and videos",
                file_count="multiple",
                height=150,
                elem_id="media",
            )
            preview = gr.HTML(padding=False)
            controls = {
                "prompt": gr.Textbox(**_about("prompt", "Prompt"), max_lines=8),
                "widths": gr.Textbox(
                    show_default("widths"), **_about("widths", "Beam widths"), elem_id="widths"
                ),
            }
            with gr.Row():
                start = gr.Button("Decode", variant="primary", min_width=100, elem_id="run")
                stop = gr.Button("Stop", min_width=100, elem_id="stop")
            gr.Examples(
                [[[str(ASSETS / name)]] for name in EXAMPLES.values()],
                [files],
                example_labels=list(EXAMPLES),
                cache_examples=False,
                api_visibility="private",
            )
            with gr.Accordion("More options", open=False):
                controls |= _more_options(decoder)
        with gr.Column(scale=2, min_width=320):
            output = gr.HTML(views.EMPTY, elem_id="output", padding=False)

    async def run(paths: list[str] | None, *values: Any) -> AsyncIterator[str]:
        # An empty box means the default, except that a schedule is always spelt out.
        pairs = zip(controls, values, strict=True)
        options = {name: value for name, value in pairs if value != "" or name == "widths"}
        started = time.monotonic()
        try:
            yield views.progress(None, 0)
            async with aclosing(
                paced(decoder.stream(paths, **options), _REFRESH_SECONDS)
            ) as events:
                async for event in events:
                    if isinstance(event, Result):
                        yield await off_loop(views.result, event)
                    else:
                        yield views.progress(event, time.monotonic() - started)
        except (Refusal, EngineError) as error:
            yield views.notice(str(error))
        except Exception:
            yield views.notice("Something went wrong; the server's log has the details.")
            raise

    quiet = {"api_visibility": "private", "show_progress": "hidden"}
    triggers = [start.click, controls["prompt"].submit, controls["widths"].submit]
    running = gr.on(triggers, run, [files, *controls.values()], output, **quiet)
    stop.click(views.stopped, output, output, cancels=[running], queue=False, **quiet)
    files.change(views.preview, files, preview, queue=False, **quiet)


def _more_options(decoder: Decoder) -> dict[str, Any]:
    """Numbers are typed as text, so that a bad one gets the same message as anywhere else."""
    models = [("By the upload", ""), *((model, model) for model in decoder.models)]
    return {
        "max_tokens": gr.Textbox(**_about("max_tokens", "Max tokens")),
        "length_penalty": gr.Textbox(
            show_default("length_penalty"), **_about("length_penalty", "Length penalty")
        ),
        "early_stopping": gr.Radio(
            ["false", "true", "never"],
            value=show_default("early_stopping"),
            **_about("early_stopping", "Early stopping"),
        ),
        "language": gr.Textbox(**_about("language", "Language")),
        "detail": gr.Radio(
            ["low", "high"], value=show_default("detail"), **_about("detail", "Image detail")
        ),
        "frames": gr.Textbox(**_about("frames", "Video frames")),
        "model": gr.Dropdown(models, value="", **_about("model", "Model")),
    }


def _about(name: str, label: str) -> dict[str, str | None]:
    return {"label": label, "info": Options.model_fields[name].description}
