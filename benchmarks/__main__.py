"""Times mmbeam and its peers on the same inputs, and prints tables of ratios."""

import argparse
import json
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

# Idle BLAS threads spin, which slows faster-whisper on a small machine. Read when NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import torch

from benchmarks import interfaces, options, serving, speech, step, vision
from benchmarks.harness import Table, isolated
from benchmarks.shapes import SHAPES

SUITES = ("serving", "step", "speech", "vision", "options", "interfaces")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="for serving")
    parser.add_argument(
        "--clips",
        type=Path,
        help="for speech: JSON lines with media, reference and seconds, of LibriSpeech clips",
    )
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="for serving")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="for step alone: print its counts")
    arguments = parser.parse_args()
    if arguments.json:
        if list(arguments.suites) != ["step"]:
            parser.error("--json goes with --suites step")
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(isolated(step.measure, Path(folder))))
        return

    gpu = isolated(torch.cuda.get_device_name, 0) if torch.cuda.is_available() else "no GPU"
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"{os.cpu_count()} {platform.machine()} cores ({vectors}), {gpu}\n")
    with tempfile.TemporaryDirectory() as folder:
        scratch, repeats = Path(folder), arguments.repeats
        suites: dict[str, Callable[[], list[Table]]] = {
            "serving": lambda: serving.run(scratch, arguments.shapes, repeats, arguments.peers),
            "step": lambda: [step.table(isolated(step.measure, scratch))],
            "speech": lambda: speech.run(scratch, arguments.clips),
            "vision": lambda: vision.run(repeats),
            "options": lambda: options.run(repeats),
            "interfaces": lambda: interfaces.run(scratch, repeats),
        }
        for name in arguments.suites:
            print(*suites[name](), sep="\n", flush=True)


if __name__ == "__main__":
    main()
