"""Media made on the spot, and the prompts that mmbeam builds from it."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import av
import numpy as np
from PIL import Image

from engine import Options
from engine.backends.base import Backend
from engine.media.upload import identify
from engine.models import open_family
from engine.models.base import Family
from engine.models.checkpoint import Checkpoint
from engine.models.prompt import Prompt
from engine.search.spec import Rules, SearchSpec
from engine.search.tree import Tree

ASSETS = Path(__file__).parents[1] / "assets"
SPEECH, IMAGE, VIDEO = (ASSETS / name for name in ("speech.flac", "house.png", "ball.mp4"))


def photo(path: Path, size: tuple[int, int], seed: int = 0) -> Path:
    """The example picture under a camera's noise, so that it is as hard to decode as a photo."""
    pixels = np.asarray(Image.open(IMAGE).resize(size), np.int16)
    noise = np.random.default_rng(seed).integers(-8, 9, (*pixels.shape[:2], 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return path


def video(path: Path, size: tuple[int, int], seconds: int) -> Path:
    """A pan over the picture at 30 frames a second. Ten seconds are encoded, then repeated."""
    width, height = size
    pixels = np.asarray(Image.open(photo(path.with_suffix(".jpg"), (width + 300, height))))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "g": "150"})
        stream.cctx.width, stream.cctx.height = size
        packets = []
        for index in range(300):
            window = np.ascontiguousarray(pixels[:, index : index + width])
            packets += stream.encode(av.VideoFrame.from_ndarray(window, "rgb24"))
        packets += stream.encode()
        for start in range(0, 30 * seconds, 300):
            for original in packets:
                assert original.pts is not None and original.dts is not None
                packet = av.Packet(bytes(original))
                packet.pts, packet.dts = original.pts + start, original.dts + start
                packet.stream, packet.time_base = stream, original.time_base
                packet.is_keyframe = original.is_keyframe
                container.mux(packet)
    return path


def family_of(model_id: str) -> Family:
    return open_family(Checkpoint(model_id))


class _Captured(Exception):  # noqa: N818
    pass


def prompt_for(family: Family, files: list[Path], **options: Any) -> Prompt:
    """The first prompt that a request would send to its backend."""

    async def capture(prompt: Prompt, *_: Any, **__: Any) -> NoReturn:
        raise _Captured(prompt)

    async def run() -> None:
        job = family.prepare(list(map(identify, files)), Options(**options | {"plain": True}))
        await job.run(capture, capture)

    try:
        asyncio.run(run())
    except _Captured as captured:
        prompt: Prompt = captured.args[0]
        return prompt
    raise ValueError("The request needed no search.")


def searches_of(
    backend: Backend, family: Family, files: list[Path], **options: Any
) -> list[tuple[Prompt, SearchSpec]]:
    """Runs a request, and gives every search that it made, in order."""
    made = []

    async def search(prompt: Prompt, spec: SearchSpec, segment: int | None) -> Tree:
        made.append((prompt, spec))
        return await _grow(backend, prompt, spec)

    async def run() -> None:
        job = family.prepare(list(map(identify, files)), Options(**options))
        await job.run(search, lambda *probe: asyncio.wrap_future(backend.attend(*probe)))

    asyncio.run(run())
    return made


def ban_stops(family: Family) -> None:
    """From now on the family's searches run to `max_tokens`, so that every run is as long."""
    family.rules, family.first_rules = map(_endless, (family.rules, family.first_rules))


def _endless(rules: Rules) -> Rules:
    return replace(rules, banned=rules.banned | rules.stop_tokens)


def never_stopping(family: Family, widths: tuple[int, ...], tokens: int) -> SearchSpec:
    """The real step, stop tokens and all, but with those banned so that every run is as long."""
    return SearchSpec(widths, tokens, _endless(family.rules))


async def _grow(backend: Backend, prompt: Prompt, spec: SearchSpec) -> Tree:
    tree = Tree(spec)
    async for record in backend.search(prompt, spec):
        tree.add(record)
    return tree


def run_searches(backend: Backend, searches: list[tuple[Prompt, SearchSpec]]) -> list[Tree]:
    """All at once, straight on a backend, reading each step as it streams in."""

    async def run() -> list[Tree]:
        return await asyncio.gather(*(_grow(backend, *search) for search in searches))

    return asyncio.run(run())


def tokens_generated(backend: Backend, searches: list[tuple[Prompt, SearchSpec]]) -> int:
    return sum(len(tree.beams()[0].token_ids) for tree in run_searches(backend, searches))
