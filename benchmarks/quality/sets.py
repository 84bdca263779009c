"""The recordings of a run: a manifest's clips, the same clips joined, and sounds with no voice."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from engine.media.audio import Samples, read_audio
from engine.media.upload import identify

RATE = 16_000
WINDOW = 30  # seconds


@dataclass(frozen=True)
class Item:
    path: Path
    reference: str = ""
    language: str = "en"
    speaker: str = ""
    parts: tuple[tuple[float, "Item"], ...] = ()  # the clips that it joins, and when each starts

    def samples(self) -> Samples:
        return read_audio(identify(self.path), RATE).samples


def make_sets(manifest: Path, folder: Path) -> dict[str, list[Item]]:
    """A row with an empty reference is a sound without a voice."""
    rows = map(json.loads, manifest.read_text().splitlines())
    items = [
        Item(manifest.parent / row["media"], row["reference"], row["language"], row["speaker"])
        for row in rows
    ]
    seconds = {item: len(item.samples()) / RATE for item in items if item.reference}
    clips = [item for item in seconds if seconds[item] < WINDOW]
    english = [clip for clip in clips if clip.language == "en"]
    random = np.random.default_rng(0)

    def shuffled() -> list[Item]:
        return [english[index] for index in random.permutation(len(english))]

    conversations = []
    for number in range(len(english) // 3):
        turns: list[Item] = []
        for clip in shuffled():
            fits = sum(seconds[turn] + 0.3 for turn in (*turns, clip)) <= WINDOW
            if fits and not (turns and turns[-1].speaker == clip.speaker):
                turns.append(clip)
        conversations.append(_joined(folder / f"turns-{number}.wav", turns, [0.3] * len(turns)))
    pauses = random.choice([0.2, 0.5, 1, 2.5], len(english)).tolist()
    whole = _joined(folder / "all-clips.wav", shuffled(), pauses)
    made = [Item(_written(folder / f"{name}.wav", sound)) for name, sound in noises()]
    return {
        "clips": clips,
        "joined": conversations,
        "long": [whole, *(item for item in seconds if seconds[item] >= WINDOW)],
        "noise": [*made, *(item for item in items if not item.reference)],
    }


def noises(seconds: int = 8) -> Iterator[tuple[str, NDArray[np.floating]]]:
    random, time = np.random.default_rng(1), np.arange(seconds * RATE) / RATE

    def tone(*hertz: float) -> Samples:
        return np.mean([np.sin(2 * np.pi * each * time) for each in hertz], axis=0)

    hiss = random.normal(0, 0.02, len(time))
    notes = np.repeat(196 * 2 ** (random.choice([0, 2, 4, 7, 9, 12], 4 * seconds) / 12), RATE // 4)
    phase = 2 * np.pi * np.cumsum(notes) / RATE
    melody = np.sum([np.sin(k * phase) / k for k in range(1, 7)], axis=0) * np.exp(
        -8 * (time % 0.25)
    )
    yield "tone", 0.3 * tone(1000)
    yield "ring", 0.3 * tone(440, 480) * (time % 3 < 1.5)
    yield "clicks", 20 * hiss * (time % 0.7 < 0.003)
    yield "hiss", hiss * (time > 1)
    yield "music", 0.15 * melody + 0.2 * tone(98, 147, 247)


def _joined(path: Path, clips: Sequence[Item], pauses: Sequence[float]) -> Item:
    pieces = [np.pad(c.samples(), (0, int(p * RATE))) for c, p in zip(clips, pauses, strict=True)]
    starts = np.cumsum([0, *map(len, pieces[:-1])]) / RATE
    reference = " ".join(clip.reference for clip in clips)
    parts = tuple(zip(starts.tolist(), clips, strict=True))
    return Item(_written(path, np.concatenate(pieces)), reference, parts=parts)


def _written(path: Path, samples: NDArray[np.floating]) -> Path:
    if not path.exists():  # the kept answers are for the file that is there
        soundfile.write(path, samples, RATE, "FLOAT")
    return path
