"""The steps, most important first. Each runs in its own process, and skips what it has done.

They import what they need as they start, so that one's missing library does not stop the others.
"""

import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.gpu_check.journal import Journal
from benchmarks.works import CPU_SHAPES, GPU_SHAPES

_LANE_GIB = 5  # for one test's engine: a CUDA context, graphs and a small cache
_TEST_SECONDS = 330
_REPEATS = 3


@dataclass(frozen=True)
class Task:
    folder: str
    setup: str
    gpu: bool
    models: list[str]  # for the server; none leaves the choice to it
    tests: str  # pytest's -k

    @property
    def journal(self) -> Journal:
        return Journal(Path(self.folder) / "results.jsonl", self.setup)

    @property
    def scratch(self) -> Path:
        """The same in every run, because vLLM files what it has compiled by the model's path."""
        return Path(self.folder) / "scratch"

    def json(self) -> str:
        return json.dumps(asdict(self))


def tests(task: Task) -> None:
    """Every test with the `gpu` marker. A rehearsal runs the twins that some have on the CPU."""
    import pytest

    from benchmarks.gpu_check import pytest_plugin
    from benchmarks.harness import free_gpu_gib, isolated

    marker, wanted, lanes = "slow", f"test_gpu.py and ({task.tests or 'cpu'})", 1
    if task.gpu:
        # Nearly all the time goes into starting engines, each on about one core.
        most = min((os.cpu_count() or 1) - 2, int(isolated(free_gpu_gib)) // _LANE_GIB)
        marker, wanted, lanes = "gpu", task.tests, max(most, 1)
    os.environ[pytest_plugin.TASK] = task.json()
    status = pytest.main(
        [
            *("-m", marker, "-k", wanted, "-p", pytest_plugin.__name__, "-p", "no:cacheprovider"),
            *(f"--numprocesses={lanes}", "--dist=loadgroup", "--no-loadscope-reorder"),
            f"--timeout={_TEST_SECONDS}",
            "--ignore=tests/ui/page",  # these need a browser, and no GPU
            "--continue-on-collection-errors",
            "--tb=short",
        ]
    )
    codes = pytest.ExitCode
    nothing_left = status == codes.NO_TESTS_COLLECTED and task.journal.results("tests")
    if status not in (codes.OK, codes.TESTS_FAILED) and not nothing_left:
        raise SystemExit(status)


def server(task: Task) -> None:
    from benchmarks.gpu_check.main_job import MainJob

    MainJob(task).run()


def step(task: Task) -> None:
    from benchmarks.step import measure

    task.scratch.mkdir(exist_ok=True)
    counts = measure(task.scratch)
    note = f"{counts['launches']} launches, and {counts['prompt_reads']} reads of the prompt."
    task.journal.add("step", "counts", "passed", note, **counts)


def benchmark(task: Task) -> None:
    from benchmarks import serving

    journal, done = task.journal, task.journal.results("benchmark")
    trials = serving.trials_of(GPU_SHAPES if task.gpu else CPU_SHAPES, task.gpu)
    trials = [trial for trial in trials if trial.work.is_headline and str(trial) not in done]
    for trial, result in serving.measure(task.scratch, trials, _REPEATS if task.gpu else 1):
        if isinstance(result, Exception):
            note = "".join(traceback.format_exception(result))
            journal.add("benchmark", str(trial), "failed", note)
            continue
        place = {"shape": trial.shape, "work": trial.work.name, "contender": trial.contender}
        note = f"{result.seconds:.3f} s"
        journal.add("benchmark", str(trial), "passed", note, **place, **asdict(result))


STEPS: dict[str, Callable[[Task], None]] = {
    "tests": tests,
    "server": server,
    "benchmark": benchmark,
    "step": step,
}

if __name__ == "__main__":
    STEPS[sys.argv[1]](Task(**json.loads(sys.argv[2])))
