"""Draws and synthesises the files in assets/. Needs espeak-ng."""

import io
import math
import subprocess
from pathlib import Path
from typing import Any

import av
import soundfile
from PIL import Image, ImageDraw

ASSETS = Path(__file__).parent.parent / "assets"
SENTENCE = "The weather today is warm and sunny, so we will walk to the beach after lunch."
TRAIN = "The last train leaves the city just before midnight."
STORY = (
    "Our train was late, so we missed the last boat to the island. "
    "We found a small hotel near the station, and asked for a room with a view of the sea. "
    "In the morning the sky was clear, and the water was perfectly still. "
    "We bought bread, cheese and apples at the market, and walked down to the harbour. "
    "The captain told us that the crossing would take about an hour. "
    "Half way there, a group of dolphins came up beside the boat, and everyone ran to look. "
    "By the time we arrived, we had forgotten all about the train."
)


def speech(name: str, text: str, pace: int = 150, **encoding: Any) -> None:
    command = ["espeak-ng", "-v", "en-us", "-s", str(pace), "--stdout", text]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    soundfile.write(ASSETS / name, *soundfile.read(io.BytesIO(wav)), **encoding)


def landscape(size: tuple[int, int]) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", size, "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, size[1] * 0.75, *size), fill="forestgreen")
    return image, draw


def house() -> None:
    image, draw = landscape((1280, 960))
    draw.circle((1080, 170), 100, fill="gold")
    draw.rectangle((260, 440, 700, 800), fill="firebrick")
    draw.polygon([(210, 440), (480, 220), (750, 440)], fill="dimgray")
    draw.rectangle((435, 610, 525, 800), fill="saddlebrown")
    for left in (305, 565):
        draw.rectangle((left, 510, left + 90, 600), fill="lightyellow", outline="white", width=8)
    draw.rectangle((930, 580, 980, 800), fill="saddlebrown")
    draw.circle((955, 510), 130, fill="darkgreen")
    image.reduce(2).save(ASSETS / "house.png", optimize=True)


def ball(seconds: int = 4, rate: int = 15) -> None:
    with av.open(ASSETS / "ball.mp4", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", rate)
        stream.cctx.width, stream.cctx.height = 480, 360
        for index in range(seconds * rate):
            progress = index / (seconds * rate - 1)
            image, draw = landscape((960, 720))
            height = 380 * abs(math.cos(progress * 2.5 * math.pi))
            draw.circle((110 + 740 * progress, 520 - height), 80, fill="red")
            container.mux(stream.encode(av.VideoFrame.from_image(image.reduce(2))))
        container.mux(stream.encode())


if __name__ == "__main__":
    speech("speech.flac", SENTENCE, pace=145)
    speech("train.flac", TRAIN)
    speech("story.ogg", STORY, pace=140, compression_level=0.9)
    house()
    ball()
