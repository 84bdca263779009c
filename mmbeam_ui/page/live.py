"""One search for the page, as a stream of messages that each hold only what is new."""

import asyncio
import base64
import io
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import pairwise
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from engine import Decoder, Loading, Options, Prepared, Result, Step
from engine.threads import off_loop
from mmbeam_ui.pacing import Event, paced
from mmbeam_ui.page.growth import Growth
from mmbeam_ui.page.saved import Extras, Finished, Saved, Stopped
from mmbeam_ui.page.view import view

_REFRESH_SECONDS = 0.15
_THUMBNAIL = (320, 320)

Message = dict[str, Any]


class LiveSearch:
    def __init__(self, decoder: Decoder, files: Sequence[str], options: dict[str, Any]) -> None:
        self.stop = asyncio.Event()
        self._decoder, self._files, self._options = decoder, files, options
        self._status = "Reading the input"
        self._prepared: Prepared | None = None
        self._unsent: list[Step] = []
        self._latest: dict[int, Step] = {}  # by segment
        self._growths: dict[int, Growth] = {}

    async def messages(self) -> AsyncGenerator[Message]:
        """`status` and the trees' new `levels`; last, the `view` of whatever was found."""
        result = None
        async with aclosing(paced(self._events(), _REFRESH_SECONDS)) as ticks:
            async for event in ticks:
                if isinstance(event, Result):
                    result = event
                if result or self.stop.is_set():
                    break
                yield {"status": self._status, "levels": await self._levels()}
        levels = await self._levels()
        if result or self._latest:
            yield {"levels": levels, "view": await off_loop(lambda: view(self._saved(result)))}

    async def _events(self) -> AsyncGenerator[Event]:
        async with aclosing(self._decoder.stream(self._files, **self._options)) as events:
            async for event in events:
                if isinstance(event, Step):
                    self._unsent.append(event)
                    self._latest[event.segment] = event
                    self._status = "Searching"
                elif isinstance(event, Loading) and not event.done:
                    self._status = f"Loading {event.model}: {event.stage}"
                else:
                    self._status = "The model is taking in the input"
                if isinstance(event, Prepared):
                    self._prepared = event
                yield event

    async def _levels(self) -> dict[int, list[dict[str, Any]]]:
        steps, self._unsent = self._unsent, []

        def spell() -> dict[int, list[dict[str, Any]]]:
            levels: dict[int, list[dict[str, Any]]] = {}
            for step in steps:
                growth = self._growths.setdefault(step.segment, Growth())
                levels.setdefault(step.segment, []).append(dict(growth.level(step)))
            return levels

        return await off_loop(spell) if steps else {}

    def _saved(self, result: Result | None) -> Saved:
        """Without the trees, which the page already has."""
        assert self._prepared is not None
        page = Extras(thumbnails=[list(map(_picture, each)) for each in self._prepared.thumbnails])
        if result:
            return Finished(**dict(result), page=page)
        options = Options.parse(self._options)
        return Stopped(
            stopped={index: step.so_far(options) for index, step in enumerate(self._standing())},
            model=self._prepared.model,
            widths=list(options.widths),
            options=options.model_dump(mode="json", exclude_defaults=True),
            files=[Path(file).name for file in self._files],
            page=page,
        )

    def _standing(self) -> list[Step]:
        """In the recording's order, without the searches that a later one replaced."""
        steps = sorted(self._latest.values(), key=lambda step: (step.span[0], step.segment))
        # Parts and second tries lie within what they replace, so they sort right after it.
        replaced = {
            step.segment
            for step, after in pairwise(steps)
            if after.span[0] < step.span[1] or after.span == step.span
        }
        return [step for step in steps if step.segment not in replaced]


def _picture(image: Image.Image) -> str:
    file = io.BytesIO()
    ImageOps.contain(image.convert("RGB"), _THUMBNAIL).save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
