"""What each search option adds to a step of whisper-tiny at width 16."""

import random
import statistics
import string
import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import torch

from benchmarks.harness import Table, isolated
from benchmarks.inputs import SPEECH, prompt_for
from engine import Options
from engine.backends.base import Backend
from engine.media.upload import identify
from engine.models.prompt import Prompt
from engine.models.spec import search_spec
from engine.options import BackendName
from engine.pool import ModelPool
from engine.search.record import Record
from engine.search.spec import SearchSpec
from engine.settings import Settings

WIDTH, STEPS = 16, 16
_WARM_STEPS = 2  # the prefill, and the first pass that is full

Clock = Callable[[], float]


def cases() -> dict[str, dict[str, Any]]:
    """Each keeps every beam alive, so that all feed the model the same rows."""
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=7)) for _ in range(1000)]
    choices = [" ".join(draw.choices(words, k=STEPS // 2)) for _ in range(10_000)]
    return {
        "None": {},
        "`min_tokens`": {"min_tokens": STEPS},
        "`margin`, too wide to drop a beam": {"margin": 1000},
        "`diversity_rate`": {"diversity_rate": 0.1},
        "`no_repeat_ngram_size`": {"no_repeat_ngram_size": 3},
        "`stop`, 10": {"stop": words[:10]},
        "`distinct`": {"distinct": True},
        "`banned_words`, 1,000": {"banned_words": words},
        "`hotwords`, 10": {"hotwords": words[:10]},
        "`hotwords`, 1,000": {"hotwords": words},
        "`choices`, 10,000": {"choices": choices},
        "`regex`": {"regex": "[A-Za-z ,.']+"},
        "`json_schema`": {"json_schema": {"type": "string", "minLength": 200}},
        "`prefix`, while it is forced": {"prefix": choices[0]},
    }


def run(repeats: int) -> list[Table]:
    backends: list[BackendName] = ["torch", "vllm"] if find_spec("vllm") else ["torch"]
    columns: dict[str, dict[str, str]] = {b: isolated(measure, b, repeats) for b in backends}
    if not torch.cuda.is_available():
        columns["torch, CPU time on one thread"] = isolated(measure_cpu_time, repeats)
    rows = [[name, *(column[name] for column in columns.values())] for name in cases()]
    return [Table(f"A step at width {WIDTH}, against a plain one", ["Option", *columns], rows)]


def measure_cpu_time(repeats: int) -> dict[str, str]:
    """Unlike the wall clock, this holds steady on a busy machine."""
    torch.set_num_threads(1)
    return measure("torch", repeats, time.process_time)


def measure(name: BackendName, repeats: int, clock: Clock = time.perf_counter) -> dict[str, str]:
    pool = ModelPool(Settings(("openai/whisper-tiny",), name))
    try:
        family = pool.pick([identify(SPEECH)], Options())
        backend, prompt = pool.load(family), prompt_for(family, [SPEECH], language="en")
        specs = {
            case: search_spec(family, Options.parse({"widths": WIDTH, **options}), 4, 100)
            for case, options in cases().items()
        }
        times: dict[str, list[float]] = {case: [] for case in specs}
        for _ in range(repeats):  # interleaved, so that a change in the machine's load hits all
            for case, spec in specs.items():
                times[case] += step_times(backend, prompt, spec, clock)
    finally:
        pool.close()
    medians = {case: statistics.median(seconds) for case, seconds in times.items()}
    plain = medians["None"]
    ratios = {case: f"{median / plain - 1:+.0%}" for case, median in medians.items()}
    return ratios | {"None": f"{1000 * plain:.1f} ms"}


def step_times(backend: Backend, prompt: Prompt, spec: SearchSpec, clock: Clock) -> list[float]:
    """The seconds between one record and the next."""
    arrivals: list[float] = []
    enough = threading.Event()

    def emit(message: Record | Exception | None) -> None:
        if isinstance(message, Record):
            arrivals.append(clock())
        if not isinstance(message, Record) or len(arrivals) == STEPS:
            enough.set()

    abort = backend.submit(prompt, spec, emit)
    enough.wait()
    abort()
    if len(arrivals) < STEPS:
        raise RuntimeError(f"A search ended after {len(arrivals)} of {STEPS} steps.")
    return [after - before for before, after in pairwise(arrivals[_WARM_STEPS:STEPS])]
