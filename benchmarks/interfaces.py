"""What each interface adds to a request, on small and large inputs."""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import inputs
from benchmarks.harness import Table, isolated, timed
from engine import Decoder, Result, Step

_COMMAND = [sys.executable, "-c", "import sys, mmbeam_ui.cli as cli; sys.exit(cli.main())"]
_RUN_TO_THE_END = """() => new Promise(done => {
    const stop = document.querySelector("#stop");
    new MutationObserver(() => stop.disabled && done()).observe(stop, {attributes: true});
    document.querySelector("#run").click();
})"""


class _Watched(Decoder):
    """Keeps the engine's own seconds, which the page shows only rounded."""

    def __init__(self) -> None:
        super().__init__()
        self.totals: list[float] = []

    async def _run(self, *request: Any) -> Result:
        result = await super()._run(*request)
        self.totals.append(result.timing.total)
        return result


def _python(decoder: Decoder, file: Path, streamed: bool) -> tuple[dict[str, float], float]:
    """The request's timing, and the longest that the event loop was kept from other work."""

    async def request() -> Any:
        if not streamed:
            return await decoder.decode(file)
        async for event in decoder.stream(file):
            if isinstance(event, Step):
                event.drafts(8)
        return event

    async def watched() -> tuple[dict[str, float], float]:
        task, stall = asyncio.create_task(request()), 0.0
        while not task.done():
            before = time.perf_counter()
            await asyncio.wait([task], timeout=0.05)
            stall = max(stall, time.perf_counter() - before - 0.05)
        return task.result().timing.model_dump(), stall

    return asyncio.run(watched())


def _added(request: Callable[[], float], repeats: int) -> str:
    """`request` returns the engine's own seconds; the rest of its time is the interface's."""
    extra = []
    for _ in range(repeats):
        started = time.perf_counter()
        inside = request()
        extra.append(time.perf_counter() - started - inside)
    return f"{1000 * statistics.median(extra):.0f} ms"


def _served(files: dict[str, Path], repeats: int) -> list[list[str]]:
    from gradio_client import Client, handle_file
    from playwright.sync_api import sync_playwright

    from mmbeam_ui.server import launch
    from mmbeam_ui.settings import ServerSettings

    def by_client(file: Path) -> float:
        return float(client.predict([handle_file(file)], api_name="/decode")["timing"]["total"])

    def by_page() -> float:
        page.evaluate(_RUN_TO_THE_END)
        return decoder.totals.pop()

    rows = []
    with _Watched() as decoder:
        app = launch(decoder, ServerSettings())
        client = Client(app.local_url, verbose=False, analytics_enabled=False)
        for name, file in files.items():
            _python(decoder, file, False)
            pairs = [
                [_python(decoder, file, mode) for mode in (False, True)] for _ in range(repeats)
            ]
            plain, streamed = ([run[0] for run in runs] for runs in zip(*pairs, strict=True))
            total, reading = (
                statistics.median(run[k] for run in plain) for k in ("total", "prepare")
            )
            slowdown = statistics.median(run["total"] for run in streamed) / total
            stall = max(pair[0][1] for pair in pairs)
            row = [name, f"{total:.2f} s", f"{reading:.2f} s", f"{1000 * stall:.0f} ms"]
            rows.append([*row, f"{slowdown:.2f}", _added(partial(by_client, file), repeats)])
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            for row, file in zip(rows, files.values(), strict=True):
                page.goto(app.local_url)
                page.locator("#media input[type=file]").set_input_files(file)
                by_page()  # waits for the upload
                row.append(_added(by_page, repeats))
        client.close()
        app.close(verbose=False)
    return rows


def _by_command(file: Path) -> float:
    run = subprocess.run([*_COMMAND, "decode", file, "--json"], capture_output=True, check=True)
    timing = json.loads(run.stdout)["timing"]
    return float(timing["total"] - timing["load"])


def run(scratch: Path, repeats: int) -> list[Table]:
    files = {
        "Example speech": inputs.SPEECH,
        "Example image": inputs.IMAGE,
        "Example video": inputs.VIDEO,
        "48-megapixel photo": inputs.photo(scratch / "photo.jpg", (8000, 6000)),
        "Ten-minute 1080p video": inputs.video(scratch / "long.mp4", (1920, 1080), 600),
    }
    files = {f"{name} ({file.stat().st_size / 1e6:.2g} MB)": file for name, file in files.items()}
    rows = isolated(_served, files, repeats)
    for row, file in zip(rows, files.values(), strict=True):
        row.append(_added(partial(_by_command, file), 1))
    show_help = timed(lambda: len(subprocess.check_output([*_COMMAND, "--help"])), 5)
    header = ["Input", "Python", "Of that, reading", "Longest loop stall", "Streamed, times plain"]
    header += ["Client adds", "Page adds", "Command adds"]
    title = f"Interfaces, default settings (`mmbeam --help`: {show_help.seconds:.2f} s)"
    return [Table(title, header, rows)]
