"""What reading a file costs at a usual size and at ten times that: `python -m benchmarks.media`."""

import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from engine.media.audio import read_audio
from engine.media.image import read_image
from engine.media.upload import identify
from engine.media.video import read_video

_LOOP_SECONDS = 12


def write_audio(codec: str, path: Path, minutes: int) -> None:
    noise = np.random.default_rng(0).normal(0, 0.1, (2, _LOOP_SECONDS * 48000)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(noise, "fltp", "stereo")
    frame.sample_rate, frame.pts = 48000, 0
    with av.open(path, "w") as container:
        stream: Any = container.add_stream(codec, 48000, bit_rate=96_000)
        _loop(container, stream.encode(frame), minutes)


def write_video(codec: str, options: dict[str, str], path: Path, minutes: int) -> None:
    picture = np.asarray(Image.effect_mandelbrot((640, 360), (-2, -1, 1, 1), 100))
    with av.open(path, "w", options=options) as container:
        stream: Any = container.add_stream(codec, 30, {"g": "120"}, bit_rate=500_000)
        stream.cctx.width, stream.cctx.height, packets = 640, 360, []
        for index in range(_LOOP_SECONDS * 30):
            frame = av.VideoFrame.from_ndarray(np.roll(picture, index, 1), "gray")
            frame.pts = index
            packets += stream.encode(frame)
        _loop(container, [*packets, *stream.encode()], minutes)


def write_image(mode: str, path: Path, megapixels: int) -> None:
    side = int((megapixels * 1e6) ** 0.5)
    Image.effect_noise((256, 256), 40).convert(mode).resize((side, side)).save(path)


def _loop(container: Any, packets: list[Any], minutes: int) -> None:
    for _ in range(minutes * 60 // _LOOP_SECONDS):
        for packet in packets:
            container.mux(packet)
            loop = round(_LOOP_SECONDS / packet.time_base)
            packet.pts, packet.dts = packet.pts + loop, packet.dts + loop


def read(path: Path) -> str:
    before, started = _peak_megabytes(), time.process_time()
    upload = identify(path)
    if upload.modality == "audio":
        read_audio(upload, 16000)
    elif upload.modality == "video":
        read_video(upload, 8)
    else:
        read_image(upload)
    return f"{time.process_time() - started:.1f} s, {_peak_megabytes() - before:.0f} MB"


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts KiB


_CASES: list[tuple[str, str, Callable[[Path, int], None], int, str]] = [
    ("AAC", "m4a", partial(write_audio, "aac"), 12, "min"),
    ("Opus", "webm", partial(write_audio, "libopus"), 12, "min"),
    ("H.264", "mp4", partial(write_video, "libx264", {}), 12, "min"),
    ("VP8, no index", "webm", partial(write_video, "libvpx", {"live": "1"}), 12, "min"),
    ("JPEG", "jpg", partial(write_image, "RGB"), 10, "MP"),
    ("PNG with alpha", "png", partial(write_image, "RGBA"), 10, "MP"),
]


def main() -> None:
    print("| File | Usual size | Cost | At ten times the size |\n|---|---|---|---|")
    # A process for each step, so that each has its own peak.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, suffix, write, size, unit in _CASES:
            costs = []
            for scale in (1, 10):
                with tempfile.TemporaryDirectory() as folder:
                    pool.submit(write, path := Path(folder, f"a.{suffix}"), size * scale).result()
                    costs.append(pool.submit(read, path).result())
            print(f"| {name} | {size} {unit} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    main()
