"""The serving suite's rows, and its tables. Quick to import, since it needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from benchmarks.harness import Table, Timed, ratio, seconds

# Most important first, since a run may be cut off.
GPU_SHAPES = ("qwen-2b", "whisper-turbo", "whisper-large", "vlm-256m", "vlm-8b")
CPU_SHAPES = ("qwen-toy", "whisper-toy", "vlm-toy")

PEERS = ("vLLM", "transformers", "faster-whisper")
CHOICES, CHOICE_LETTERS = 100_000, 19  # the options' limit is two million characters

Times = Mapping[tuple[str, str], Timed]  # by work and contender


@dataclass(frozen=True)
class Work:
    name: str
    schedules: tuple[tuple[int, ...], ...]  # one for each request
    tokens: int
    frames: int = 0  # of a video; with none, the input is a photo or a recording
    detects_language: bool = False
    steering: Literal["distinct", "choices"] | None = None
    with_peers: bool = False
    is_headline: bool = True  # it has a target in docs/performance.md

    @property
    def widths(self) -> list[int]:
        """Peers have no schedules, so they run at the widest entry."""
        return [max(schedule) for schedule in self.schedules]


def _tokens(gpu: bool) -> int:
    """Without a GPU this suite is a rehearsal, and vLLM's own beam search would take an hour."""
    return 64 if gpu else 4


def video_frames(gpu: bool) -> int:
    """Qwen3-VL makes about 8,000 tokens of 60 square frames."""
    return 60 if gpu else 4


def works_of(shape: str, gpu: bool) -> list[Work]:
    tokens = _tokens(gpu)
    if shape.startswith("whisper"):
        return [
            *(Work(f"width {width}", ((width,),), tokens, with_peers=True) for width in (5, 16)),
            Work("width 16, language detected", ((16,),), tokens, detects_language=True),
        ]
    if shape.startswith("qwen"):
        length = CHOICE_LETTERS + 1  # a letter is a token, and a stop token follows
        return [
            Work("8,000-token video, `20,40,60`", ((20, 40, 60),), tokens, video_frames(gpu)),
            Work("`distinct`, width 60", ((60,),), tokens, steering="distinct"),
            Work(f"{CHOICES:,} choices, width 60", ((60,),), length, steering="choices"),
        ]
    mixed, lengths = ((4,), (8,), (16,), (32,)) * 4, (4 * tokens, 8 * tokens)
    return [
        *(Work(f"width {width}", ((width,),), tokens, with_peers=True) for width in (4, 16)),
        Work("`20,40,60`", ((20, 40, 60),), tokens, with_peers=True),
        Work("16 requests, widths 4 to 32", mixed, tokens, with_peers=True),
        *(Work(f"width {w}, 3 tokens", ((w,),), 3, is_headline=False) for w in (256, 1024)),
        *(Work(f"width 16, {n} tokens", ((16,),), n, is_headline=False) for n in lengths),
        Work("8,000-token video, width 60", ((60,),), tokens, frames=92, is_headline=False),
    ]


def table(shape: str, gpu: bool, times: Times) -> Table:
    """Of whatever has been timed so far."""
    timed = {contender for _, contender in times}
    titles = {"greedy": "vLLM greedy", "sampling": "sampling", "unsteered": "unsteered"}
    baselines = [name for name in titles if name in timed]
    peers = [name for name in PEERS if name in timed]
    rows = []
    for work in works_of(shape, gpu):
        if not (runs := {who: run for (name, who), run in times.items() if name == work.name}):
            continue
        ours = runs.get("mmbeam")
        row = [work.name, seconds(ours), *(ratio(ours, runs.get(name)) for name in baselines)]
        if peers:
            # Until both of these are in, the ratio would flatter us.
            complete = {"vLLM", "transformers"} <= runs.keys()
            rivals = (runs[name] for name in peers if complete and name in runs)
            row.append(ratio(min(rivals, key=lambda run: run.seconds, default=None), ours))
        rows.append([*row, *(seconds(runs.get(name)) for name in peers)])
    header = ["Work", "mmbeam", *(f"Times {titles[name]}" for name in baselines)]
    header += ["Times faster than peers", *peers] if peers else []
    return Table(f"vLLM backend: {shape}, {_tokens(gpu)} tokens", header, rows)
