"""The vLLM backend against plain vLLM, transformers and faster-whisper, with dummy weights.

Media preprocessing is not timed. The prefix and encoder caches are emptied before every run.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.harness import Remote, Table, Timed, free_gpu_gib, isolated
from benchmarks.peers import check_beams
from benchmarks.shapes import WHISPER, make_checkpoint
from benchmarks.works import CPU_SHAPES, GPU_SHAPES, PEERS, Work, table, works_of
from engine.backends.select import has_gpu

_RUNNERS: dict[str, type[contenders.Runner]] = {
    "mmbeam": contenders.Ours,
    "unsteered": contenders.Ours,
    "greedy": contenders.PlainVllm,
    "sampling": contenders.PlainVllm,
    "vLLM": contenders.PlainVllm,
    "transformers": contenders.TransformersGenerate,
    "faster-whisper": contenders.FasterWhisper,
}
_ENGINES = (contenders.Ours, contenders.PlainVllm)


class Trial(NamedTuple):
    shape: str
    work: Work
    contender: str

    @property
    def process(self) -> tuple[str, type[contenders.Runner]]:
        return self.shape, _RUNNERS[self.contender]

    def __str__(self) -> str:
        return f"{self.shape}, {self.work.name}, {self.contender}"


def trials_of(shapes: Sequence[str], gpu: bool) -> list[Trial]:
    trials = []
    for shape in shapes:
        for work in works_of(shape, gpu):
            names = ["mmbeam", "greedy", *(["unsteered"] if work.steering else [])]
            if work.with_peers:
                names += ["sampling", "vLLM"]
                # It encodes the image once for each beam, which a CPU has no memory for.
                if gpu or max(work.widths) <= 16:
                    names.append("transformers")
                if shape in WHISPER and find_spec("faster_whisper"):
                    names.append("faster-whisper")
            trials += [Trial(shape, work, name) for name in names]
    return trials


def in_rounds(trials: Sequence[Trial], card_gib: float) -> list[list[Trial]]:
    """Engines are slow to start, so as many as the card holds start together.

    A library's memory has no bound, so it has the card to itself. In a round the slow peers wait.
    """
    rounds: list[list[Trial]] = []
    free = 0.0
    processes = dict.fromkeys(trial.process for trial in trials)
    for process in sorted(processes, key=lambda process: process[1] not in _ENGINES):
        shape, runner = process
        needed = contenders.engine_gib(shape) if runner in _ENGINES else float("inf")
        if needed > free:
            rounds.append([])
            free = card_gib
        rounds[-1] += [trial for trial in trials if trial.process == process]
        free -= needed
    return [sorted(each, key=lambda t: (t.contender in PEERS, trials.index(t))) for each in rounds]


def measure(
    scratch: Path, trials: Sequence[Trial], repeats: int
) -> Iterator[tuple[Trial, Timed | Exception]]:
    """Each result as it comes. A trial runs alone, and its failure does not end the others."""
    shapes = {trial.shape for trial in trials}
    models = {shape: make_checkpoint(shape, scratch, weights=False) for shape in shapes}
    for together in in_rounds(trials, isolated(free_gpu_gib) if has_gpu() else 0):
        remotes = {
            (shape, runner): Remote(partial(runner, models[shape]))
            for shape, runner in {trial.process for trial in together}
        }
        try:
            wait([remote.built for remote in remotes.values()])
            for trial in together:
                yield trial, _time(remotes[trial.process], trial, repeats)
        finally:
            with ThreadPoolExecutor(len(remotes)) as threads:
                threads.map(Remote.close, remotes.values())


def _time(remote: Remote, trial: Trial, repeats: int) -> Timed | Exception:
    try:
        result: Timed = remote.call("time", trial.contender, trial.work, repeats)
    except Exception as error:
        return error
    if result.tokens != (expected := trial.work.tokens * len(trial.work.schedules)):
        return RuntimeError(f"{trial} generated {result.tokens} tokens, not {expected}.")
    return result


def _check(scratch: Path, toy: str) -> None:
    model = make_checkpoint(toy, scratch / "check", weights=True)
    check_beams(model, "vllm", **contenders.cache_settings(toy))


def run(scratch: Path, shapes: list[str] | None, repeats: int, peers: bool) -> list[Table]:
    gpu = has_gpu()
    shapes = shapes or list(GPU_SHAPES if gpu else CPU_SHAPES)
    for toy in {"whisper-toy" if shape in WHISPER else "vlm-toy" for shape in shapes}:
        isolated(_check, scratch, toy)
    trials = [trial for trial in trials_of(shapes, gpu) if peers or trial.contender not in PEERS]
    times: dict[str, dict[tuple[str, str], Timed]] = defaultdict(dict)
    for trial, result in measure(scratch, trials, repeats):
        if isinstance(result, Exception):
            raise result
        print(f"{trial}: {result}", file=sys.stderr)
        times[trial.shape][trial.work.name, trial.contender] = result
    return [table(shape, gpu, times[shape]) for shape in shapes]
