"""Tests and times mmbeam on this machine's GPU, with no network. Run it again to resume."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.gpu_check.journal import END, ROOT, Entry, fingerprint
from benchmarks.gpu_check.report import headline, report
from benchmarks.gpu_check.steps import STEPS, Task
from benchmarks.gpu_check.supervisor import supervise

FAILED, UNFINISHED = 1, 3

_CLOSING_SECONDS = 10  # kept back from the time limit, to stop the engines and write the report
_START_SECONDS = 100  # about what an engine takes to start on a GPU; with less left, none is begun
_PATIENCE_SECONDS = 360  # without a result, after which a step has hung
_LOG_LINES = 40

_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "TRANSFORMERS_VERBOSITY": "error",
    "PYTHONUNBUFFERED": "1",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--minutes", type=float, default=9, help="The time limit. Default: 9.")
    parser.add_argument("--retry", action="store_true", help="Run again whatever failed.")
    parser.add_argument("--rehearse", action="store_true", help="Run toy shapes on the CPU.")
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / "build" / "gpu-check",
        help="Where results are kept and resumed from. $OUT gets a copy. Default: build/gpu-check.",
    )
    parser.add_argument(
        "--models",
        nargs=2,
        metavar=("SPEECH", "VISION"),
        help="For the server. Default: downloaded default models, or else random weights.",
    )
    parser.add_argument("-k", dest="tests", default="", help="Only these tests, as in pytest.")
    return parser


class Check:
    def __init__(self, task: Task, steps: list[str]) -> None:
        self.task, self.steps, self.journal = task, steps, task.journal
        self.folder = Path(task.folder)
        self.log = self.folder / "log.txt"
        self._shown: list[Entry] = self.journal.entries()

    def run(self, deadline: float) -> None:
        pending = [step for step in self.steps if END not in self.journal.results(step)]
        for step in pending:
            needed = _START_SECONDS if self.task.gpu and step != pending[0] else 0
            if time.monotonic() + needed > deadline:
                return
            print(f"running {step}", flush=True)
            command = [sys.executable, "-m", "benchmarks.gpu_check.steps", step, self.task.json()]
            ending = supervise(command, self.log, self.publish, deadline, _PATIENCE_SECONDS)
            if ending == "cut off":
                return
            self._end(step, ending)
            self.publish()

    def _end(self, step: str, ending: int | str) -> None:
        if ending == 0:
            self.journal.add(step, END, "passed")
            return
        tail = self.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        why = f"It exited with {ending}."
        if ending == "stalled":
            why = f"It gave no result for {_PATIENCE_SECONDS} s."
        self.journal.add(step, END, "failed", "\n".join([*tail, why]))

    def publish(self) -> bool:
        """Print and save what is new, and say whether there was any."""
        entries = self.journal.entries()
        news = [entry for entry in entries if entry not in self._shown]
        self._shown = entries
        for entry in news:
            print(headline(entry), flush=True)
        if news:
            self.save()
        return bool(news)

    def save(self) -> str:
        page = self.folder / "report.md"
        page.write_text(text := report(self.journal, list(STEPS), self.task.gpu))
        if (out := os.environ.get("OUT")) and Path(out).resolve() != self.folder:
            Path(out).mkdir(parents=True, exist_ok=True)
            for file in filter(Path.exists, (self.journal.path, page, self.log)):
                shutil.copyfile(file, Path(out) / file.name)
        return text

    def status(self) -> int:
        results = [self.journal.results(step) for step in self.steps]
        if any(entry.status == "failed" for each in results for entry in each.values()):
            return FAILED
        return 0 if all(END in each for each in results) else UNFINISHED


def _host() -> dict[str, str]:
    """From another process, so that this one holds none of the card."""
    command = [sys.executable, "-m", "benchmarks.gpu_check.host"]
    asked = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, timeout=120, check=False)
    if asked.returncode:
        raise SystemExit(FAILED)
    return json.loads(asked.stdout)


def main() -> int:
    arguments = _parser().parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes - _CLOSING_SECONDS
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.update(_ENVIRONMENT | ({"CUDA_VISIBLE_DEVICES": ""} if arguments.rehearse else {}))
    host = _host()
    if not (arguments.rehearse or host["gpu"]):
        driver = f"driver {host['driver']}" if host["driver"] else "no NVIDIA driver"
        raise SystemExit(
            f"torch {host['torch']} finds no GPU, with {driver}; "
            "add --rehearse to try the check itself on the CPU."
        )

    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    models = [str(p.resolve()) if (p := Path(m)).is_dir() else m for m in arguments.models or ()]
    setup = fingerprint(host, models, arguments.tests)
    task = Task(str(folder), setup, not arguments.rehearse, models, arguments.tests)
    steps = [step for step in STEPS if step in arguments.steps]
    if arguments.retry:
        for step in steps:
            task.journal.forget_failures(step)
    check = Check(task, steps)
    if not task.journal.results("host"):
        about = ", ".join(f"{name} {value}" for name, value in host.items() if value)
        task.journal.add("host", "machine", "passed", about, **host)
    try:
        check.run(deadline)
    except KeyboardInterrupt:
        print("interrupted")
    finally:
        check.publish()
        print(f"\n{check.save()}")
        shutil.rmtree(task.scratch, ignore_errors=True)
    if not all(END in task.journal.results(step) for step in steps):
        print("The check is unfinished. Run the same command again to resume it.")
    return check.status()


if __name__ == "__main__":
    sys.exit(main())
